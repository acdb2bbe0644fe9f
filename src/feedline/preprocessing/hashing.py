"""The hashing trick. Trained models depend on this function, so it can never change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.core.columns.nesting import Array, offsets_of
from feedline.core.errors import DataError
from feedline.preprocessing.base import ColumnWise, Learned
from feedline.preprocessing.values import Values

_VALUES_AT_A_TIME = 8192


class Hasher(ColumnWise):
    """Replaces each string, bytes or integer, in lists too, by an int64 below `buckets`. It needs no fitting.

    The result is the same in every process and release, and for 7, "7" and b"7".

        dataset.map_batches(Hasher(["user", "words"], buckets=2**20))
    """

    def __init__(self, columns: str | Sequence[str], buckets: int, seed: int = 0) -> None:
        if buckets != int(buckets) or not 1 <= buckets <= 2**63:
            raise ValueError(f"buckets must be a whole number from 1 to 2**63, not {buckets!r}.")
        super().__init__(columns, buckets=int(buckets), seed=int(seed))

    def _given(self) -> Learned:
        return {name: {} for name in self.columns}

    def _transform(self, name: str, column: pa.Array, prepared: Any) -> pa.Array:
        values = Values(name, column, ("int", "string", "bytes"))
        if values.flat.null_count:
            raise DataError(f"Column {name!r} has nulls, which have no hash. Replace them with Imputer or fill_null.")
        texts = (values.flat.cast(pa.large_string()) if values.kind == "int" else values.flat).cast(pa.large_binary())
        hashes = np.empty(len(texts), np.uint64)
        for start in range(0, len(texts), _VALUES_AT_A_TIME):  # the work takes several words for each byte
            hashes[start : start + _VALUES_AT_A_TIME] = _sums(texts.slice(start, _VALUES_AT_A_TIME))
        hashes = _mix(hashes + np.uint64(self.options["seed"] % 2**64))
        return values.rebuilt(pa.array((hashes % np.uint64(self.options["buckets"])).astype(np.int64)))


def _sums(texts: pa.Array) -> Array:
    """For each text, the sum modulo 2**64 of `mix(256 * position + byte)`."""
    lengths = pc.binary_length(texts).to_numpy()
    edges, (_, offsets, data) = offsets_of(lengths), texts.buffers()
    first = np.frombuffer(offsets, np.int64)[texts.offset]
    octets = np.frombuffer(data or b"", np.uint8)[first : first + edges[-1]]
    positions = np.arange(edges[-1]) - np.repeat(edges[:-1], lengths)
    running = np.zeros(edges[-1] + 1, np.uint64)
    np.cumsum(_mix((positions * 256 + octets).view(np.uint64)), out=running[1:])
    return np.diff(running[edges])


def _mix(words: Array) -> Array:
    """One step of SplitMix64."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    words ^= words >> np.uint64(31)
    return words
