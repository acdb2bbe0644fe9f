"""Plain columns of numbers through the native decoder, which is several times faster at them than Arrow."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from feedline._native import parquet as native
from feedline.core.buffers import allocate_together
from feedline.formats.parquet.chunks import Opened
from feedline.formats.parquet.footers import Footer

_CODECS = frozenset({"UNCOMPRESSED", "SNAPPY"})
_ENCODINGS = frozenset({"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"})


class Declined(Exception):
    """The native decoder met something unusual or damaged. Arrow knows which."""


class NumberColumns:
    """Those of the named columns that the native decoder can take from a row group."""

    def __init__(self, footer: Footer, group: int, names: Sequence[str], opened: Opened) -> None:
        chunks, described = footer.metadata.row_group(group), []
        self._left = chunks.num_rows
        self.fields: list[pa.Field] = []
        for name in names:
            if name not in footer.layout.numbers:
                continue
            field, optional = footer.layout.numbers[name]
            chunk = chunks.column(footer.layout.leaves[name][0])
            codec = chunk.compression
            if codec in _CODECS and _ENCODINGS.issuperset(chunk.encodings) and (direct := opened.direct(chunk)):
                self.fields.append(field)
                described.append((*direct, codec == "SNAPPY", optional, field.type.byte_width))
        self._types = [(field.type, chunk[-1]) for field, chunk in zip(self.fields, described)]
        self._decoder = native.NumberColumns(described)

    def read(self, rows: int) -> list[pa.Array]:
        values = allocate_together([rows * width for _, width in self._types])
        self._left -= rows
        flags = self._decoder.read([buffer.address for buffer in values], rows, not self._left)
        if flags is None:
            raise Declined
        bits = [None if present is None else pa.py_buffer(np.packbits(present, bitorder="little")) for present in flags]
        return [
            pa.Array.from_buffers(type_, rows, list(buffers)) for (type_, _), *buffers in zip(self._types, bits, values)
        ]
