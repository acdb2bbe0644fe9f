"""Writing Parquet parts."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.parquet as pq

from feedline.core.columns import table_size
from feedline.core.encoder import Encoder
from feedline.core.errors import SchemaError
from feedline.core.sizes import BLOCK_SIZE, parse_size

_CODECS = ("snappy", "zstd", "gzip", "lz4", "brotli", None)


class _Writer(pq.ParquetWriter):  # type: ignore[misc]
    def __del__(self) -> None:
        """A part that was given up gets no footer, and its sink is closed by now."""


class ParquetEncoder(Encoder):
    """Writes row groups of about `row_group_size` decoded bytes, with page checksums. Tensors keep their shape."""

    format = "parquet"
    extension = ".parquet"

    def __init__(self, *, compression: str | None = "snappy", row_group_size: int | str = BLOCK_SIZE) -> None:
        if compression not in _CODECS:
            raise ValueError(f"compression must be one of {', '.join(map(repr, _CODECS))}, not {compression!r}.")
        self._compression = compression or "none"
        self._group_size = parse_size(row_group_size, "row_group_size")
        self._held: list[pa.Table] = []
        self._held_size = 0.0

    def start(self, sink: pa.NativeFile, schema: pa.Schema) -> None:
        try:
            self._writer = _Writer(sink, schema, compression=self._compression, write_page_checksum=True)
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            for field in schema:
                _require_writable(field)
            raise

    def write(self, table: pa.Table) -> None:
        row_size = max(table_size(table) / max(table.num_rows, 1), 1)
        while table.num_rows:
            piece = table.slice(0, max(int((self._group_size - self._held_size) / row_size), 1))
            self._held.append(piece)
            self._held_size += piece.num_rows * row_size
            table = table.slice(piece.num_rows)
            if self._held_size + row_size > self._group_size:
                self._flush()

    def finish(self) -> None:
        self._flush()
        self._writer.close()

    def _flush(self) -> None:
        if self._held:
            group = pa.concat_tables(self._held)
            self._writer.write_table(group, row_group_size=group.num_rows)
        self._held, self._held_size = [], 0.0


def _require_writable(field: pa.Field) -> None:
    try:
        pq.ParquetWriter(pa.MockOutputStream(), pa.schema([field])).close()
    except pa.ArrowException as error:
        raise SchemaError(f"Parquet cannot hold column {field.name!r} of type {field.type}: {error}") from None
