"""The two passes that permute a window. Each works on data that fits the processor's cache.

`deal` sorts a piece's rows into random slabs as it is decoded; `merge` joins one slab's rows from all the pieces
and permutes them. Together they give a uniform permutation of the window.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedline._native import shuffle as native
from feedline.core import mixing
from feedline.core.block import Block, Columns, Items, join_blocks
from feedline.core.buffers import allocate


@dataclass(eq=False)
class Dealt(Block):
    """A piece's rows, sorted by slab.

    Each slab's flat columns lie in a buffer of its own, as strips (native/strips.hpp), keyed by its first row and its
    end. A window thus gives its memory back slab by slab, for the next window to be read into.
    """

    rows: int
    size: int
    schema: pa.Schema
    numbers: list[int]
    widths: NDArray[np.uint64]
    slabs: dict[tuple[int, int], pa.Buffer]
    others: dict[int, pa.Array]

    @property
    def nbytes(self) -> int:
        return self.size

    def slice(self, start: int, stop: int) -> Block:
        if stop - start == self.rows:
            return self
        if (start, stop) not in self.slabs:
            return Columns(self.table()).slice(start, stop)
        rows, others = stop - start, {number: array[start:stop] for number, array in self.others.items()}
        slabs = {(0, rows): self.slabs[start, stop]}
        return Dealt(rows, self.size * rows // self.rows, self.schema, self.numbers, self.widths, slabs, others)

    def table(self) -> pa.Table:
        moved = _move_slabs(self, self.slabs.items(), np.arange(self.rows, dtype=np.uint32))
        return mixing.assemble(moved | self.others, self.schema)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Read-only buffers stay in shared memory when they arrive."""
        send: Any = pickle.PickleBuffer if protocol >= 5 else bytes
        slabs = {span: send(memoryview(values).toreadonly()) for span, values in self.slabs.items()}
        return _received, (vars(replace(self, slabs=slabs)),)


def _received(fields: dict[str, Any]) -> Dealt:
    fields["slabs"] = {span: pa.py_buffer(values) for span, values in fields["slabs"].items()}
    return Dealt(**fields)


def deal(block: Block, slabs: int, seed: int) -> tuple[Block, list[int]]:
    """The block's rows sorted by a random slab, and the edges between the slabs."""
    chosen, places = np.empty((2, block.rows), np.uint32)
    edges = native.deal(chosen, places, slabs, seed)
    if isinstance(block, Items) or not block.table().num_columns:
        return mixing.choose(block, mixing.inverse(places)), edges
    chunks = mixing.chunks_of(block)
    flat, bounds = mixing.find_flat(chunks), np.array(edges, np.uint64)
    strips = _strips(flat.widths)
    offsets = _offsets(np.diff(bounds), strips)
    buffers = [allocate(size) for size in offsets[:, -1].tolist()]
    starts = np.array([buffer.address for buffer in buffers], np.uint64)[:, None] + offsets[:, :-1]
    origins = np.ascontiguousarray((starts - bounds[:-1, None] * strips).T)
    native.distribute(origins, flat.addresses, flat.lengths, flat.widths, chosen, places)
    filled = {span: buffer for span, buffer in zip(pairwise(edges), buffers) if span[0] < span[1]}
    others = mixing.move_others(mixing.other_columns(chunks, flat), places)
    return Dealt(block.rows, block.nbytes, block.table().schema, flat.numbers, flat.widths, filled, others), edges


def merge(parts: Sequence[Block], seed: int) -> Block:
    """One slab's rows, from each piece that has some, in random order."""
    places = mixing.permutation(sum(part.rows for part in parts), seed)
    dealt = [part for part in parts if isinstance(part, Dealt)]
    if len(dealt) < len(parts) or not all(_alike(part, dealt[0]) for part in dealt):
        return mixing.reorder(join_blocks(parts), mixing.inverse(places), random=True)
    first = dealt[0]
    others = {number: [part.others[number] for part in dealt] for number in first.others}
    moved = _move_slabs(first, (slab for part in dealt for slab in part.slabs.items()), places)
    moved |= mixing.move_others(others, places)
    return Columns(mixing.assemble(moved, first.schema), fresh=True, nbytes=sum(part.nbytes for part in parts))


def _move_slabs(
    like: Dealt, slabs: Iterable[tuple[tuple[int, int], pa.Buffer]], places: mixing.Places
) -> dict[int, pa.Array]:
    lengths, starts = np.array([(stop - start, values.address) for (start, stop), values in slabs], np.uint64).T.copy()
    addresses = starts[:, None] + _offsets(lengths, _strips(like.widths))[:, :-1]
    flat = mixing.Flat(like.numbers, like.widths, addresses, lengths, in_strips=True)
    return mixing.move_flat(flat, like.schema.types, places, random=True)


def _strips(widths: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return np.array(native.strip_widths(widths), np.uint64)


def _alike(part: Dealt, other: Dealt) -> bool:
    return part.numbers == other.numbers and bool(part.schema.equals(other.schema))


def _offsets(rows: NDArray[np.uint64], widths: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """For buffers of these row counts, where each strip starts, at a multiple of a cache line, and then the end."""
    offsets = np.zeros((len(rows), len(widths) + 1), np.uint64)
    np.cumsum((rows[:, None] * widths + np.uint64(63)) & ~np.uint64(63), axis=1, out=offsets[:, 1:])
    return offsets
