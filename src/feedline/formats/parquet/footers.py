"""Parquet footers: each fetched once, and shared by every choice of columns."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from feedline.core.errors import DataError, SchemaError
from feedline.core.files import File
from feedline.core.once import ProcessLock
from feedline.core.parallel import parallel_map
from feedline.core.sizes import KIB, MIB

MAGIC = b"PAR1"
_ENCRYPTED_MAGIC = b"PARE"
_TRAILER_SIZE = 8
_LOCAL_FILES_PER_TASK = 64
_FEW_GROUPS, _FEW_FILES = 8, 32
_STORED_AS_HELD = {"int32": "INT32", "int64": "INT64", "float": "FLOAT", "double": "DOUBLE"}


@dataclass(frozen=True, eq=False)
class Layout:
    """What files of one schema share. `leaves` has the numbers of the column chunks that make up each column."""

    schema: pa.Schema
    leaves: dict[str, list[int]]
    int96: frozenset[str]
    """The columns that are INT96 timestamps."""
    numbers: dict[str, tuple[pa.Field, bool]]
    """The columns whose values are stored as Arrow holds them, and whether they have definition levels."""


@dataclass(frozen=True)
class Footer:
    """`rows` has the count of each row group. Parsed footers take ten times their bytes, so short ones are not kept."""

    file: File
    kept: pq.FileMetaData | bytes
    layout: Layout
    rows: tuple[int, ...]

    @property
    def metadata(self) -> pq.FileMetaData:
        return _parse(self.kept) if isinstance(self.kept, bytes) else self.kept


@lru_cache(maxsize=_FEW_FILES)
def _parse(footer: bytes) -> pq.FileMetaData:
    return open_reader(pa.BufferReader(footer)).metadata


@dataclass(frozen=True)
class Unreadable:
    """A file whose footer is damaged. `on_error` decides what becomes of it."""

    file: File
    reason: str

    def error(self) -> DataError:
        return DataError(f'{self.file.name} {self.reason}. Pass on_error="skip" to skip and count damaged files.')


def open_reader(source: pa.NativeFile, int96_unit: str = "us", **options: Any) -> pq.ParquetReader:
    """INT96 is read in microseconds, as Spark writes it: nanoseconds wrap around outside the years 1677 to 2262."""
    reader = pq.ParquetReader()
    reader.open(source, coerce_int96_timestamp_unit=int96_unit, page_checksum_verification=True, **options)
    return reader


class Footers:
    def __init__(self, files: Sequence[File]) -> None:
        self._files = files
        self._read: dict[int, Footer | Unreadable] = {}
        self._layouts: dict[bytes, Layout] = {}
        self._lock = ProcessLock()

    def of(self, numbers: Sequence[int]) -> dict[int, Footer | Unreadable]:
        """The footers of these files, by their numbers."""
        with self._lock:
            missing = [number for number in numbers if number not in self._read]
            remote = any(self._files[number].remote for number in missing)
            step = 1 if remote else _LOCAL_FILES_PER_TASK
            tasks = [missing[start : start + step] for start in range(0, len(missing), step)]
            footers = parallel_map(lambda task: [self._footer(self._files[number]) for number in task], tasks, remote)
            self._read.update(zip(missing, itertools.chain.from_iterable(footers)))
            return {number: self._read[number] for number in numbers}

    def _footer(self, file: File) -> Footer | Unreadable:
        # Footers grow with their files, and a good guess saves a request.
        tail = file.read(max(file.size - min(max(file.size // 512, 16 * KIB), MIB), 0), file.size)
        trailer = tail[-_TRAILER_SIZE:].to_pybytes()
        if trailer.endswith(_ENCRYPTED_MAGIC):
            raise DataError(f"{file.name} is an encrypted Parquet file, which Feedline does not read.")
        if not trailer.endswith(MAGIC):
            return Unreadable(file, _what_else(file))
        size = int.from_bytes(trailer[:4], "little") + _TRAILER_SIZE
        if len(tail) < size <= file.size:
            tail = file.read(file.size - size, file.size)
        try:
            reader = open_reader(pa.BufferReader(tail))
            metadata = reader.metadata
            rows = tuple(metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
            is_short = len(rows) <= _FEW_GROUPS and len(self._files) > _FEW_FILES
            return Footer(file, tail[-size:].to_pybytes() if is_short else metadata, self._layout(file, reader), rows)
        except (OSError, ValueError, NotImplementedError) as error:
            return Unreadable(file, f"has a footer that cannot be read ({str(error).strip()})")

    def _layout(self, file: File, reader: pq.ParquetReader) -> Layout:
        schema, stored = reader.schema_arrow.remove_metadata(), reader.metadata.schema
        # The first line of the text is the object's address.
        key = schema.serialize().to_pybytes() + repr(stored).partition("\n")[2].encode()
        if key not in self._layouts:
            if twice := [name for name, count in Counter(schema.names).items() if count > 1]:
                raise SchemaError(f"{file.name} has more than one column named {twice[0]!r}.")
            leaves: dict[str, list[int]] = {name: [] for name in schema.names}
            for leaf, path in enumerate(reader.column_paths):
                leaves[path[0]].append(leaf)
            times = [field.name for field in schema if pa.types.is_timestamp(field.type)]
            int96 = frozenset(name for name in times if stored.column(leaves[name][0]).physical_type == "INT96")
            numbers = {
                field.name: (field, column.max_definition_level == 1)
                for field in schema
                if (kind := _STORED_AS_HELD.get(str(field.type)))
                and (column := stored.column(leaves[field.name][0])).physical_type == kind
            }
            self._layouts.setdefault(key, Layout(schema, leaves, int96, numbers))
        return self._layouts[key]


def _what_else(file: File) -> str:
    if file.head.startswith(MAGIC):
        return "has no Parquet footer: it is cut short, or still being written"
    if file.codec:
        return f"is compressed as a whole with {file.codec}, so it cannot be read as Parquet until it is unpacked"
    return "is not a Parquet file"
