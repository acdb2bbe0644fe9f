"""Compression of whole files: recognised by content, and undone as a stream."""

from __future__ import annotations

import bz2
import codecs
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from feedline.core.sizes import KIB, MIB

HEAD_SIZE = KIB
"""The first bytes of each file, which are kept once read."""

READABLE = ("gzip", "bz2", "zstd", "xz", "zlib")

_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)|"
    rb"(?P<xz>\xfd7zXZ\x00)|(?P<lz4>\x04\x22\x4d\x18)|(?P<snappy>\xff\x06\x00\x00sNaPpY|\x82SNAPPY\x00)|"
    rb"(?P<zip>PK\x03\x04)|(?P<lzo>\x89LZO\x00)|(?P<compress>\x1f\x9d\x90)|(?P<sevenzip>7z\xbc\xaf\x27\x1c)|"
    rb"(?P<rar>Rar!\x1a\x07)"
)
# Hadoop's block codecs and Brotli have no magic number, so only the name tells.
_SUFFIXES = {"snappy": "snappy", "lz4": "lz4", "lzo_deflate": "lzo", "br": "brotli"}
_SELF_COMPRESSING = (b"PAR1", b"Obj\x01")
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": partial(zlib.decompressobj, wbits=31),
    "zlib": zlib.decompressobj,
    "bz2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
}


class CodecError(Exception):
    """Compressed bytes are cut short or damaged."""


def recognise(name: str, head: bytes) -> str | None:
    """The codec of a file that starts with `head`, whether or not it is READABLE."""
    suffix = name.rpartition(".")[2].lower()
    if match := _MAGIC.match(head):
        return match.lastgroup
    if head[:2] in (b"x\x01", b"x^", b"x\x9c", b"x\xda") and (suffix in ("deflate", "zlib", "zz") or _inflates(head)):
        return "zlib"
    return _SUFFIXES.get(suffix) if head and not head.startswith(_SELF_COMPRESSING) else None


def _inflates(head: bytes) -> bool:
    """zlib's two-byte header is also the start of some text and some TFRecord files, so the rest must agree."""
    trial = zlib.decompressobj()
    try:
        trial.decompress(head)
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except zlib.error:
        return False
    except UnicodeDecodeError:
        return True
    return trial.eof


def decompress(pieces: Iterable[Any], codec: str, limit: int) -> Iterator[bytes]:
    """The bytes of all the members that `pieces` hold, at most `limit` at a time."""
    return _unzstd(pieces, limit) if codec == "zstd" else _members(pieces, _DECOMPRESSORS[codec], limit)


def _members(pieces: Iterable[Any], start_member: Callable[[], Any], limit: int) -> Iterator[bytes]:
    member = None
    for data in pieces:
        full = False
        while len(data) or full:
            if member is None:
                if not data[0] and not (data := bytes(data).lstrip(b"\0")):  # padding after a member
                    break
                member = start_member()
            try:
                chunk = member.decompress(data, limit)
            except (zlib.error, lzma.LZMAError, OSError) as error:
                raise CodecError(str(error)) from None
            # zlib hands back the input that it has not used; the others keep it.
            data, full = getattr(member, "unconsumed_tail", b""), len(chunk) == limit
            if member.eof:
                data, full, member = member.unused_data, False, None
            yield chunk
    if member is not None:
        raise CodecError("it ends too early")


def _unzstd(pieces: Iterable[Any], limit: int) -> Iterator[bytes]:
    # Buffered, because Arrow would otherwise take the GIL for every 64 KiB.
    source = pa.BufferedInputStream(pa.PythonFile(_Pieces(pieces), "r"), MIB // 4)
    with pa.CompressedInputStream(source, "zstd") as stream:
        try:
            while chunk := stream.read(limit):
                yield chunk
        except OSError as error:
            raise CodecError(str(error)) from None


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: Iterable[Any]) -> None:
        self._pieces, self._rest = iter(pieces), memoryview(b"")

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        data, self._rest = self._rest[:size], self._rest[size:]
        return bytes(data)


def rechunk(pieces: Iterable[Any], size: int) -> Iterator[bytes]:
    """The same bytes in chunks of exactly `size`, but for the last."""
    held: list[Any] = []
    room = size
    for piece in pieces:
        rest = memoryview(piece)
        while len(rest) >= room:
            yield piece if isinstance(piece, bytes) and len(piece) == room == size else b"".join([*held, rest[:room]])
            held, rest, room = [], rest[room:], size
        if rest:
            held.append(rest)
            room -= len(rest)
    if held:
        yield b"".join(held)
