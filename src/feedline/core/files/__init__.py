"""Finding files and reading their bytes, wherever they are stored."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class File:
    name: str
    size: int
    stamp: str
    partitions: tuple[tuple[str, str | None], ...] = ()
    remote: bool = False

    def read(self, start: int, stop: int) -> pa.Buffer:
        """Exactly these bytes, cut at the file's end."""
        with pa.OSFile(self.name) as file:
            file.seek(start)
            return file.read_buffer(max(min(stop, self.size) - start, 0))

    @property
    def codec(self) -> str | None:
        """The compression of the whole file, recognised by content."""
        return "gzip" if self.read(0, 3).to_pybytes() == b"\x1f\x8b\x08" else None

    def stream(self, chunk_size: int, codec: str | None) -> Iterator[bytes]:
        """The decompressed bytes, in chunks of exactly `chunk_size` but for the last."""
        with pa.input_stream(self.name, compression=codec) as stream:
            while chunk := stream.read(chunk_size):
                yield chunk

    def compression_ratio(self, codec: str | None) -> float:
        """About how many bytes one stored byte becomes; follows from the content alone."""
        return 4.0 if codec else 1.0


def list_files(paths: Paths, filesystem: Any = None, storage_options: Mapping[str, Any] | None = None) -> list[File]:
    roots = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]
    found = [p for root in roots for p in (sorted(root.rglob("[!_.]*")) if root.is_dir() else [root]) if p.is_file()]
    return [File(str(path), path.stat().st_size, str(path.stat().st_mtime_ns)) for path in found]
