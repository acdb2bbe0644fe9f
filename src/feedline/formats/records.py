"""Files that are a run of records: cut into byte ranges at record boundaries, or streamed when compressed."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa

from feedline._native import Damage
from feedline.core.columns import table_size
from feedline.core.errors import DataError
from feedline.core.files import File
from feedline.core.files.readahead import ReadAhead
from feedline.core.once import once
from feedline.core.parallel import parallel_map
from feedline.core.sizes import GIB, MIB, format_size
from feedline.core.source import Skipped, Split
from feedline.formats.base import FileSource
from feedline.formats.index import Entry, Index

SPLIT_SIZE = 4 * MIB
SAMPLE_SIZE = MIB
MAX_RECORD_SIZE = GIB


class RecordSource(FileSource):
    """A format says where records end (`frame`) and what they hold (`decode_records`); the rest is here.

    Split `k` of a plain file has the records that end in its `k`-th range of `split_size` bytes. A compressed
    file is one split. Offsets count decompressed bytes. Either method may raise `Damage`.
    """

    max_record_size = MAX_RECORD_SIZE

    def first_record(self, file: File) -> int:
        """The offset at which records start, after any header."""
        return 0

    def codec(self, file: File) -> str | None:
        return file.codec

    @abstractmethod
    def frame(self, file: File, data: memoryview, final: bool) -> tuple[int, int]:
        """The length of the whole records that `data` starts with, and the rows that they will decode to.

        `data` starts at a record boundary. If it is `final`, it ends the file and all of it must be taken.
        """

    @abstractmethod
    def decode_records(self, file: File, data: memoryview, offset: int) -> Iterable[pa.Table | Skipped]:
        """The rows of whole records that lie at `offset` in the file."""

    def boundary(self, file: File, offset: int) -> int | None:
        """The first record boundary at or after `offset`, for formats that can find one without the index.

        A format that implements this has splits that hold the records which start in their range.
        """
        return None

    def skim(self, file: File, start: int, stop: int) -> tuple[int, int, bool]:
        """What `frame` would give for the first records of a range, found with less reading, and whether it is all."""
        return 0, 0, False

    def damaged(self, file: File, damage: Damage, offset: int) -> DataError:
        """The error for damage found in bytes that lie at `offset`."""
        column = f", column {damage.column!r}" if damage.column else ""
        return DataError(
            f"{file.name}, at byte {offset + damage.offset:,}{column}: {damage.reason}. "
            'Pass on_error="skip" to skip and count damaged records.'
        )

    def runs(self, file: File, size: int) -> Iterator[tuple[memoryview, int, int]]:
        """The whole file as runs of whole records of about `size` bytes: their bytes, offset and row count."""
        offset = skip = self.first_record(file)
        held: list[bytes] = []
        held_size = enough = 0
        for chunk in file.stream(size, self.codec(file)):
            held.append(chunk[skip:])
            held_size, skip = held_size + len(held[-1]), max(skip - len(chunk), 0)
            if held_size > enough:
                data = memoryview(b"".join(held))
                length, rows = self._frame(file, data, offset, final=False)
                if length:
                    yield data[:length], offset, rows
                # Doubling keeps the search for the end of a huge record linear.
                held, held_size, offset = [bytes(data[length:])], held_size - length, offset + length
                enough = 0 if length else 2 * held_size
        if held_size:
            data = memoryview(b"".join(held))
            yield data, offset, self._frame(file, data, offset, final=True)[1]

    def head(self, file: File, size: int = SAMPLE_SIZE) -> tuple[memoryview, int]:
        """A file's first whole records and their offset: the fixed sample that types are inferred from."""
        runs = self.runs(file, size)
        data, offset, _ = next(runs, (memoryview(b""), 0, 0))
        if file.size < size and len(data) < size // 2 and (last := next(runs, None)):  # a last line with no line end
            data = memoryview(bytes(data) + bytes(last[0]))
        return data, offset

    @once
    def splits(self) -> list[Split]:
        step, (growth, _) = self.split_size or SPLIT_SIZE, self._measure()
        codecs = list(parallel_map(self.codec, self.files, self.remote))
        packed = [(file, codec) for file, codec in zip(self.files, codecs) if codec]
        largest, its_codec = max(packed, key=lambda pair: pair[0].size, default=(None, None))
        ratio = largest.compression_ratio(its_codec) if largest else 1.0
        splits = []
        for number, (file, codec) in enumerate(zip(self.files, codecs)):
            if codec:
                splits.append(Split((number, None), size=round(file.size * ratio * growth)))
                continue
            for part, start in enumerate(range(0, file.size, step)):
                splits.append(Split((number, part), size=round(min(step, file.size - start) * growth)))
        return splits

    def row_size(self) -> float:
        return self._measure()[1]

    def count(self, split: Split) -> int:
        return self._entry(split.key[0], split.key[1] or 0)[1]

    def decode(self, split: Split) -> Iterator[pa.Table | Skipped]:
        file, (number, part) = self.file_of(split), split.key
        if part is None:
            for data, offset, _ in self.runs(file, min(self.split_size or SPLIT_SIZE, SPLIT_SIZE)):
                yield from self._decode(file, data, offset)
            return
        start, stop = self._cut(number, part), self._cut(number, part + 1)
        if start < stop:
            yield from self._decode(file, self._read_ahead().read(file, start, stop), start)

    def prepare(self) -> None:
        super().prepare()
        cut = [split for split in self.splits() if split.key[1] == 1]
        list(parallel_map(self._find_cuts, [split.key[0] for split in cut], self.remote))

    def _find_cuts(self, number: int) -> None:
        parts = self._parts(self.files[number])
        self._cut(number, parts - 1)
        self._cut(number, parts)

    def _parts(self, file: File) -> int:
        return 1 if self.codec(file) else -(-file.size // (self.split_size or SPLIT_SIZE))

    def _cut(self, number: int, part: int) -> int:
        """The offset at which a plain file's split starts."""
        file = self.files[number]
        nominal, first = part * (self.split_size or SPLIT_SIZE), self.first_record(file)
        if nominal >= file.size:
            if number in self._indexes():  # only a complete index is saved
                self._entry(number, part - 1)
            return file.size
        if nominal <= first:
            return first
        found = self.boundary(file, nominal)
        return self._entry(number, part - 1)[0] if found is None else found

    def _entry(self, number: int, part: int) -> Entry:
        file, indexes = self.files[number], self._indexes()
        if number not in indexes:
            step = self.split_size or SPLIT_SIZE
            key = [file.name, file.size, file.stamp, self.format, step, self.skip, self.settings()]
            indexes.setdefault(number, Index(key, self._parts(file)))
        return indexes[number].entry(part, partial(self._scan, file))

    @once
    def _indexes(self) -> dict[int, Index]:
        return {}

    @once
    def _read_ahead(self) -> ReadAhead:
        return ReadAhead()

    def _scan(self, file: File, known: list[Entry]) -> Iterator[Entry]:
        if self.codec(file):
            yield 0, sum(rows for _, _, rows in self.runs(file, SPLIT_SIZE))
            return
        step, start = self.split_size or SPLIT_SIZE, known[-1][0] if known else self.first_record(file)
        for part in range(len(known), self._parts(file)):
            stop = min((part + 1) * step, file.size)
            length, rows, whole = self.skim(file, start, stop) if start < stop else (0, 0, False)
            start += length
            if start < stop and (not whole or stop == file.size):
                found = self.boundary(file, stop) if stop < file.size else stop
                data = self._read_ahead().scan(file, start, found or stop)
                length, more = self._frame(file, data, start, final=found is not None)
                start, rows = start + length, rows + more
            yield start, rows

    def _frame(self, file: File, data: memoryview, offset: int, final: bool) -> tuple[int, int]:
        try:
            length, rows = self.frame(file, data, final)
        except Damage as damage:
            raise self.damaged(file, damage, offset) from None
        if len(data) - length > self.max_record_size:
            raise DataError(
                f"{file.name}, at byte {offset + length:,}: a record is longer than "
                f"{format_size(self.max_record_size)}. If that is right, raise max_record_size."
            )
        return length, rows

    def _decode(self, file: File, data: memoryview, offset: int) -> Iterator[pa.Table | Skipped]:
        try:
            yield from self.decode_records(file, data, offset)
        except Damage as damage:
            raise self.damaged(file, damage, offset) from None

    @once
    def _measure(self) -> tuple[float, float]:
        """Decoded bytes per stored byte and per row, in the first records."""
        for file in self.files:
            data, offset = self.head(file)
            parts = self._decode(file, data, offset) if len(data) else ()
            sizes = [(part.num_rows, table_size(part)) for part in parts if not isinstance(part, Skipped)]
            if rows := sum(rows for rows, _ in sizes):
                size = max(sum(size for _, size in sizes), 8 * rows)
                return size / len(data), size / rows
        return 1.0, 1.0
