"""What a file's name says of its text. A name outweighs the look of the lines: `1 10:30` may be LibSVM or TSV."""

from __future__ import annotations

_COMPRESSED = {"gz", "gzip", "bz2", "zst", "zstd", "xz", "lz4", "deflate", "zlib", "zz"}
_FORMATS = {
    "csv": ("csv", "tsv", "psv", "tab"),
    "jsonl": ("jsonl", "ndjson", "json"),
    "text": ("txt", "text", "log"),
}


def named_format(name: str) -> str | None:
    """The format that the last ending names, passing over those of compression and of numbered parts."""
    endings = name.rpartition("/")[2].lower().split(".")[1:]
    last = next((ending for ending in reversed(endings) if ending not in _COMPRESSED and not ending.isdigit()), None)
    return next((format for format, own in _FORMATS.items() if last in own), None)
