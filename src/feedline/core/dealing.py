"""The two passes that permute a window. Each works on data that fits the processor's cache.

`deal` sorts a piece's rows into random slabs as it is decoded; `merge` joins one slab's rows from all the pieces
and permutes them. Together they give a uniform permutation of the window.
"""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedline._native import shuffle as native
from feedline.core import mixing
from feedline.core.block import Block, Columns, Items, join_blocks
from feedline.core.buffers import allocate

_LINE = np.uint64(64)
_MOST_OFFSETS = 2**31


@dataclass(frozen=True)
class Packing:
    """Which columns lie in a slab's buffer, by number, and the bytes of each one's values.

    First come the flat ones, as strips (native/strips.hpp); then each ragged one's offsets and values.
    """

    schema: pa.Schema
    flat: dict[int, int]
    ragged: dict[int, int]


@dataclass(frozen=True, slots=True)
class Slab:
    """`starts` says where in `values` each of a packing's parts lies."""

    rows: int
    values: pa.Buffer
    starts: NDArray[np.uint64]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Read-only buffers stay in shared memory when they arrive."""
        send: Any = pickle.PickleBuffer if protocol >= 5 else bytes
        return _received, (self.rows, send(memoryview(self.values).toreadonly()), self.starts.tobytes())


def _received(rows: int, values: Any, starts: bytes) -> Slab:
    return Slab(rows, pa.py_buffer(values), np.frombuffer(starts, np.uint64))


@dataclass(eq=False)
class Dealt(Block):
    """A piece's rows, sorted by slab. The slabs are keyed by their first rows; `others` are the columns not in them.

    Each slab has a buffer of its own, so a window gives its memory back slab by slab, for the next to be read into.
    """

    rows: int
    size: int
    packing: Packing
    slabs: dict[int, Slab]
    others: dict[int, pa.Array]

    @property
    def nbytes(self) -> int:
        return self.size

    def slice(self, start: int, stop: int) -> Block:
        if (rows := stop - start) == self.rows:
            return self
        if start not in self.slabs or self.slabs[start].rows != rows:
            return Columns(self.table()).slice(start, stop)
        others = {number: array[start:stop] for number, array in self.others.items()}
        return Dealt(rows, self.size * rows // self.rows, self.packing, {0: self.slabs[start]}, others)

    def table(self) -> pa.Table:
        moved = _unpack(self.packing, list(self.slabs.values()), np.arange(self.rows, dtype=np.uint32))
        return mixing.assemble(moved | self.others, self.packing.schema)


def deal(block: Block, slabs: int, seed: int) -> tuple[Block, list[int]]:
    """The block's rows sorted by a random slab, and the edges between the slabs."""
    native.deal(chosen := np.empty(block.rows, np.uint32), slabs, seed)
    return sort_into_slabs(block, chosen, slabs)


def sort_into_slabs(block: Block, chosen: mixing.Places, slabs: int) -> tuple[Block, list[int]]:
    """The same for slabs that are already chosen. Each keeps its rows in order."""
    edges = native.sort_by_bucket(chosen, places := np.empty_like(chosen), slabs)
    if isinstance(block, Items) or not block.table().num_columns:
        return mixing.choose(block, mixing.inverse(places)), edges
    return _pack(block, chosen, places, edges), edges


def _pack(block: Block, chosen: mixing.Places, places: mixing.Places, edges: list[int]) -> Dealt:
    chunks, bounds = mixing.chunks_of(block), np.array(edges, np.uint64)
    flat, rows = mixing.find_flat(chunks), np.diff(bounds)
    others = mixing.other_columns(chunks, flat)
    ragged = {number: found for number, column in others.items() if (found := mixing.find_ragged(column))}
    strips = np.array(native.strip_widths(flat.widths), np.uint64)
    sizes = [np.zeros_like(rows), rows[:, None] * strips]
    for column in ragged.values():
        totals = np.array(column.lists.totals(chosen, len(rows)), np.uint64)
        sizes += (rows + np.uint64(1)) * np.uint64(column.offset_size), totals * np.uint64(column.width)
    starts = np.cumsum((np.column_stack(sizes) + _LINE - np.uint64(1)) // _LINE * _LINE, axis=1)
    made = list(map(Slab, rows.tolist(), map(allocate, starts[:, -1].tolist()), starts[:, :-1]))

    to_strips, *to_ragged = _apart(_addresses(made), len(ragged))
    origins = np.ascontiguousarray((to_strips - bounds[:-1, None] * strips).T)
    native.distribute(origins, flat.addresses, flat.lengths, flat.widths, chosen, places)
    for column, targets in zip(ragged.values(), to_ragged):
        column.lists.distribute(targets.tolist(), chosen)
    widths = {number: column.width for number, column in ragged.items()}
    packing = Packing(block.table().schema, dict(zip(flat.numbers, flat.widths.tolist())), widths)
    moved = mixing.move_others({number: others[number] for number in others if number not in ragged}, places)
    return Dealt(block.rows, block.nbytes, packing, {at: slab for at, slab in zip(edges, made) if slab.rows}, moved)


def merge(parts: Sequence[Block], seed: int) -> Block:
    """One slab's rows, from each piece that has some, in random order."""
    return place(parts, mixing.permutation(sum(part.rows for part in parts), seed))


def place(parts: Sequence[Block], places: mixing.Places) -> Block:
    """The rows of all the parts, each at its place."""
    dealt = [part for part in parts if isinstance(part, Dealt)]
    dealt = [part for part in dealt if part.packing == dealt[0].packing]
    slabs = [slab for part in dealt for slab in part.slabs.values()]
    if len(dealt) < len(parts) or sum(len(slab.values) for slab in slabs) >= _MOST_OFFSETS:
        return mixing.reorder(join_blocks(parts), mixing.inverse(places))
    packing, others = dealt[0].packing, {n: [part.others[n] for part in dealt] for n in dealt[0].others}
    moved = _unpack(packing, slabs, places) | mixing.move_others(others, places)
    return Columns(mixing.assemble(moved, packing.schema), fresh=True, nbytes=sum(part.nbytes for part in parts))


def _unpack(packing: Packing, slabs: Sequence[Slab], places: mixing.Places) -> dict[int, pa.Array]:
    types, lengths = packing.schema.types, np.array([slab.rows for slab in slabs], np.uint64)
    in_strips, *in_ragged = _apart(_addresses(slabs), len(packing.ragged))
    flat = mixing.Flat(list(packing.flat), np.array(list(packing.flat.values()), np.uint64), in_strips, lengths, True)
    moved = mixing.move_flat(flat, types, places)
    for (number, width), sources in zip(packing.ragged.items(), in_ragged):
        moved[number] = mixing.Ragged(types[number], width, sources, lengths).move(places)
    return moved


def _addresses(slabs: Sequence[Slab]) -> NDArray[np.uint64]:
    buffers = np.array([[slab.values.address] for slab in slabs], np.uint64)
    return np.asarray(buffers + np.array([slab.starts for slab in slabs]))


def _apart(addresses: NDArray[np.uint64], ragged: int) -> list[NDArray[np.uint64]]:
    """Those of the strips, then those of each ragged column."""
    count = addresses.shape[1]
    return [addresses[:, start:stop].copy() for start, stop in pairwise([0, *range(count - 2 * ragged, count + 1, 2)])]
