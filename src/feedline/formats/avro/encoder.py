"""Writing Avro parts."""

from __future__ import annotations

import json
import os
from itertools import pairwise

import numpy as np
import pyarrow as pa

from feedline.core.encoder import Encoder
from feedline.core.sizes import KIB
from feedline.formats.avro import binary
from feedline.formats.avro.codecs import CODECS
from feedline.formats.avro.container import MAGIC, SYNC_SIZE
from feedline.formats.avro.forms import row_form

_BLOCK_SIZE = 64 * KIB


class AvroEncoder(Encoder):
    """Writes container files whose blocks are compressed by `codec`. Tensors become nested arrays."""

    format = "avro"
    extension = ".avro"

    def __init__(self, *, codec: str | None = "deflate") -> None:
        self._codec = codec or "null"
        if self._codec not in CODECS:
            raise ValueError(f"codec must be one of {', '.join(CODECS)}, not {codec!r}.")

    def start(self, sink: pa.NativeFile, schema: pa.Schema) -> None:
        self._sink, self._form, self._sync = sink, row_form(schema), os.urandom(SYNC_SIZE)
        metadata = binary.sized(pa.array(["avro.schema", json.dumps(self._form.schema), "avro.codec", self._codec]))
        two_entries, no_more = binary.longs(np.array([2, 0])).to_pylist()
        sink.write(b"".join([MAGIC, two_entries, *metadata.to_pylist(), no_more, self._sync]))

    def write(self, table: pa.Table) -> None:
        for batch in table.combine_chunks().to_batches():
            if batch.num_rows:
                self._write_blocks(self._form.encode(batch.to_struct_array()))

    def finish(self) -> None:
        """Each write ends its own last block, so nothing is held."""

    def _write_blocks(self, records: pa.Array) -> None:
        offsets, data = binary.offsets_of(records), memoryview(records.buffers()[2]).cast("B")
        starts = np.flatnonzero(np.diff(offsets[:-1] // _BLOCK_SIZE, prepend=-1))
        cuts = np.append(starts, len(records))
        payloads = [CODECS[self._codec].compress(data[start:stop]) for start, stop in pairwise(offsets[cuts])]
        counts, sizes = binary.longs(np.diff(cuts)), binary.longs(np.array([len(payload) for payload in payloads]))
        heads = binary.joined([counts, sizes]).to_pylist()
        self._sink.write(b"".join(part for block in zip(heads, payloads) for part in (*block, self._sync)))
