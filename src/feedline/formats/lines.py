"""Files with one record per line. A line end can be found from any offset, so they are cut without an index."""

from __future__ import annotations

import codecs
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Unpack

import pyarrow as pa

from feedline._native import Damage, lines
from feedline.core.columns.types import spell_type
from feedline.core.errors import DataError, SchemaError
from feedline.core.files import File, Paths
from feedline.core.once import once
from feedline.core.parallel import parallel_map
from feedline.core.sizes import GIB, KIB, MIB, format_size, parse_size
from feedline.core.source import Skipped
from feedline.formats.base import ReadOptions
from feedline.formats.probe import spread
from feedline.formats.records import MAX_RECORD_SIZE, SAMPLE_SIZE, SPLIT_SIZE, RecordSource
from feedline.formats.transcoding import as_utf8

SAMPLE_FILES = 16
NOT_UTF8 = "the text is not UTF-8; if it has another encoding, pass encoding="

_PROBE_SIZE = 4 * KIB
_NUMBERED_SIZE = 256 * MIB  # further in, an error gives only the byte: finding the line means reading up to it
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class LineOptions(ReadOptions, total=False):
    """The options that every reader of lines takes."""

    encoding: str
    max_record_size: int | str


class LineSource(RecordSource):
    """A format says what some lines hold (`decode_lines`), always as UTF-8."""

    def __init__(
        self,
        paths: Paths,
        *,
        encoding: str = "utf-8",
        max_record_size: int | str = MAX_RECORD_SIZE,
        **options: Unpack[ReadOptions],
    ) -> None:
        self.encoding = codecs.lookup(encoding).name.removesuffix("-sig")
        self.max_record_size = parse_size(max_record_size, "max_record_size")
        if self.max_record_size > 2 * GIB - 16 * MIB:
            raise ValueError("max_record_size can be at most 2032MiB for lines of text.")
        super().__init__(paths, **options)
        self.files = as_utf8(self.files, self.encoding)
        self._long_lines: dict[str, range] = {}

    @abstractmethod
    def decode_lines(self, file: File, data: memoryview, offset: int) -> Iterable[pa.Table | Skipped]:
        """The rows of a block's worth of whole lines that lie at `offset` in the file."""

    def count_rows(self, data: memoryview) -> int:
        return lines.count(data, blank=False)

    def block_lines(self) -> int:
        """The most lines in one block."""
        return GIB

    def settings(self) -> dict[str, Any]:
        return {"encoding": self.encoding}

    def frame(self, file: File, data: memoryview, final: bool) -> tuple[int, int]:
        length = len(data) if final else lines.whole(data)
        return length, self.count_rows(data[:length])

    def decode_records(self, file: File, data: memoryview, offset: int) -> Iterator[pa.Table | Skipped]:
        if offset == 0:
            self.check_start(file, data)
        max_lines = self.block_lines()
        # The slack keeps the last line of a split of the usual size from becoming a block of its own.
        for piece, start in pieces(data, SPLIT_SIZE * 3 // 2, max_lines):
            try:
                yield from self.decode_lines(file, piece, offset + start)
            except Damage as damage:
                raise self.damaged(file, damage, offset + start) from None

    def check_start(self, file: File, data: memoryview) -> None:
        """Refuse a file that is of another kind altogether, where skipping its lines one by one would mislead."""
        if bytes(data[:2]) in _WIDE_MARKS:
            raise DataError(f'{file.name} is not UTF-8: it starts with the mark of UTF-16. Pass encoding="utf-16".')

    def boundary(self, file: File, offset: int) -> int:
        at, size, known = offset - 1, _PROBE_SIZE, self._long_lines.get(file.name, range(0))
        while at < file.size and at not in known:
            chunk = file.read(at, at + size + 1).to_pybytes()  # one byte more, for the LF after a CR
            if found := [place for mark in b"\r\n" if (place := chunk.find(mark, 0, size)) >= 0]:
                end = at + min(found) + 1 + chunk.startswith(b"\r\n", min(found))
                break
            at, size = at + size, min(4 * size, SPLIT_SIZE)
            if at - offset > self.max_record_size:
                raise DataError(
                    f"{file.name}, around byte {offset:,}: a line is longer than "
                    f"{format_size(self.max_record_size)}. If that is right, raise max_record_size."
                )
        else:
            end = known.stop if at in known else file.size
        if end - offset > _PROBE_SIZE:  # or each split within one huge line would read all the rest of it
            self._long_lines[file.name] = range(min(offset - 1, known.start) if end == known.stop else offset - 1, end)
        return int(end)

    def samples(self, files: int = SAMPLE_FILES) -> list[tuple[File, memoryview]]:
        """The first lines of files from across the data set, which `split_size` has no say in."""
        chosen = spread(self.files, files)
        size = SAMPLE_SIZE // max(len(chosen), 1)
        found = parallel_map(lambda file: self._first_lines(file, size), chosen, self.remote)
        if samples := [(file, data) for file, data in zip(chosen, found) if len(data)]:
            return samples
        every = ((file, self._first_lines(file, SAMPLE_SIZE)) for file in self.files if file.size)
        return list(islice(((file, data) for file, data in every if len(data)), 1))

    def head(self, file: File, size: int = SAMPLE_SIZE) -> tuple[memoryview, int]:
        return self._first_lines(file, size), 0

    def _first_lines(self, file: File, size: int) -> memoryview:
        """The lines in the first `size` bytes, or failing any row there, up to the first row."""
        data, length, enough = bytearray(), 0, size
        for chunk in file.stream(size, self.codec(file)):
            data += chunk
            if len(data) >= enough:
                self.check_start(file, memoryview(data[:size]))
                length, enough = lines.whole(memoryview(data)), 2 * len(data)
                if len(data) > self.max_record_size or self.count_rows(memoryview(data)[:length]):
                    break
        else:
            length = len(data)
        found = memoryview(bytes(data[:length]))
        self.check_start(file, found)
        return found if self.count_rows(found) else found[:0]

    @once
    def stated_types(self) -> dict[str, pa.DataType]:
        """What `schema=` says of the columns within the files."""
        partitions = {name for file in self.files for name, _ in file.partitions}
        return {name: type_ for name, type_ in self.types.items() if name not in partitions}

    def place(self, file: File, offset: int) -> str:
        """The file and line in which a byte lies, for errors."""
        number = 1
        if offset <= _NUMBERED_SIZE:
            for data, start, _ in self.runs(file, SPLIT_SIZE):
                if offset < start + len(data):
                    before = memoryview(bytes(data[: offset - start]) + b".")
                    return f"{file.name}, line {number + lines.count(before) - 1:,}"
                number += lines.count(data)
        return f"{file.name}, at byte {offset:,}"

    def damaged(self, file: File, damage: Damage, offset: int) -> DataError:
        return DataError(f'{self._describe(file, damage, offset)} Pass on_error="skip" to skip and count such lines.')

    def misjudged(self, file: File, damage: Damage, offset: int, column: str, type_: pa.DataType) -> SchemaError:
        """The error for a sound line that the sample did not foresee, which `type_` holds. It is never skipped."""
        return SchemaError(
            f"{self._describe(file, damage, offset)} "
            f"Pass schema={{{column!r}: {spell_type(type_)}}}, or choose columns= without it."
        )

    def _describe(self, file: File, damage: Damage, offset: int) -> str:
        column = f", column {damage.column!r}" if damage.column else ""
        return f"{self.place(file, offset + damage.offset)}{column}: {damage.reason}."


def pieces(data: memoryview, max_bytes: int, max_lines: int = GIB) -> Iterator[tuple[memoryview, int]]:
    """Runs of whole lines, each with its offset in `data`."""
    start = 0
    while start < len(data):
        stop = start + lines.first(data[start:], max_bytes, max_lines)
        yield data[start:stop], start
        start = stop


def split_lines(data: memoryview) -> tuple[pa.Array, memoryview]:
    """Every line as a binary value without its line end, and the offset of each."""
    offsets, values, starts = lines.split(data)
    column = pa.Array.from_buffers(pa.binary(), len(starts) // 4, [None, pa.py_buffer(offsets), pa.py_buffer(values)])
    return column, starts.data.cast("i")


def first_lines(head: bytes) -> list[bytes]:
    """The lines that are not blank in a file's first bytes, less a last one that may be cut short."""
    found = head.removeprefix(codecs.BOM_UTF8).splitlines()
    return [line.strip() for line in found[:-1] or found if line.strip()]
