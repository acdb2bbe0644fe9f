"""Reading Parquet files by row group."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Unpack

import pyarrow as pa
import pyarrow.parquet as pq

from feedline.core.columns import merge_schemas
from feedline.core.files import Paths
from feedline.core.once import once
from feedline.core.sizes import BLOCK_SIZE, KIB
from feedline.core.source import Split
from feedline.formats.base import FileSource, ReadOptions


class ParquetSource(FileSource):
    """Parquet files, read by row group. Only the chosen columns are fetched and decoded."""

    format = "parquet"

    def __init__(self, paths: Paths, **options: Unpack[ReadOptions]) -> None:
        super().__init__(paths, **options)

    @staticmethod
    def recognises(name: str, head: bytes) -> bool:
        return head.startswith(b"PAR1")

    @once
    def _footers(self) -> list[pq.FileMetaData]:
        return [pq.read_metadata(file.name) for file in self.files]

    @once
    def stored_schema(self) -> pa.Schema:
        return merge_schemas([(f.name, m.schema.to_arrow_schema()) for f, m in zip(self.files, self._footers())])

    @once
    def splits(self) -> list[Split]:
        width = sum(
            f.type.byte_width if pa.types.is_primitive(f.type) and f.type != pa.bool_() else 16 for f in self.schema()
        )
        return [
            Split((number, group), rows, rows * width)
            for number, footer in enumerate(self._footers())
            for group in range(footer.num_row_groups)
            if (rows := footer.row_group(group).num_rows)
        ]

    def decode(self, split: Split) -> Iterator[pa.Table]:
        assert split.rows is not None and split.size is not None
        blocks = 2 * round(split.size / BLOCK_SIZE / 2) or 1
        footer = self._footers()[split.key[0]]
        with pq.ParquetFile(self.file_of(split).name, metadata=footer, pre_buffer=False, buffer_size=256 * KIB) as file:
            for batch in file.iter_batches(-(-split.rows // blocks), [split.key[1]], self.wanted().names, False):
                yield pa.Table.from_batches([batch])
