"""The two passes that permute a window. Each works on data that fits the processor's cache.

`deal` sorts a piece's rows into random slabs as it is decoded; `merge` joins one slab's rows from all the pieces
and permutes them. Together they give a uniform permutation of the window.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedline._native import shuffle as native
from feedline.core.block import Block, Columns, Items, join_blocks

Places = NDArray[np.uint32]

_SMALL_CHUNK = 32 * 1024  # bytes that Arrow copies in the time that Python takes to locate them


@dataclass(frozen=True)
class _Flat:
    """The columns that are plain runs of equal-sized values: their numbers, bytes per row, and addresses."""

    numbers: list[int]
    widths: NDArray[np.uint64]
    addresses: NDArray[np.uint64]


class _Dealt(Columns):
    """A table in one chunk that remembers where its values lie, since every slab reads from it."""

    @cached_property
    def flat(self) -> _Flat:
        found = {number: spot for number, column in enumerate(self.data.columns) if (spot := locate(column.chunk(0)))}
        spots = np.array(list(found.values()), np.uint64).reshape(-1, 2)
        return _Flat(list(found), spots[:, 0].copy(), spots[:, 1].copy())

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in self.__dict__.items() if key != "flat"}


def deal(block: Block, slabs: int, seed: int) -> tuple[Block, list[int]]:
    """The block's rows sorted by a random slab, and the edges between the slabs."""
    places = np.empty(block.rows, np.uint32)
    edges = native.deal(places, slabs, seed)
    if isinstance(block, Items) or not block.table().num_columns:
        return _move_items(block, places), edges
    return _Dealt(_move_all(block, places, random=False), nbytes=block.nbytes), edges


def merge(pieces: Sequence[Block], ranges: Sequence[tuple[int, int]], seed: int) -> Block:
    """The given rows of each dealt piece, in random order."""
    places = np.empty(sum(stop - start for start, stop in ranges), np.uint32)
    native.permute(places, seed)
    size = sum(piece.nbytes * (stop - start) // piece.rows for piece, (start, stop) in zip(pieces, ranges))
    dealt = [piece for piece in pieces if isinstance(piece, _Dealt)]
    if len(dealt) == len(pieces) and all(piece.data.schema.equals(dealt[0].data.schema) for piece in dealt):
        return Columns(_move(dealt, ranges, places, random=True), fresh=True, nbytes=size)
    joined = join_blocks([piece.slice(start, stop) for piece, (start, stop) in zip(pieces, ranges)])
    return _move_items(joined, places)


def take(table: pa.Table, order: NDArray[np.integer]) -> pa.Table:
    """`table.take(order)`, but several times faster on lists of numbers."""
    if not table.num_columns or not (table.num_rows or len(order)):
        return table.slice(0, len(order))
    indices = pa.array(order)
    return pa.Table.from_arrays([_take(column.chunks, indices) for column in table.columns], schema=table.schema)


def choose(block: Block, rows: NDArray[np.integer]) -> Block:
    """These rows of a block, in this order."""
    if isinstance(block, Items):
        return Items([block.values[row] for row in rows.tolist()], block.like)
    return Columns(take(block.table(), rows), fresh=True)


def reorder(block: Block, order: NDArray[np.integer], random: bool) -> Block:
    """`choose` for an order that has every row once, without joining the block's chunks first."""
    if isinstance(block, Items) or not block.table().num_columns or not block.rows:
        return choose(block, order)
    return Columns(_move_all(block, _inverse(order), random), True, block.nbytes)


def permutation(count: int, seed: int) -> Places:
    places = np.empty(count, np.uint32)
    native.permute(places, seed)
    return places


def _move_items(block: Block, places: Places) -> Block:
    return choose(block, _inverse(places))


def _move_all(block: Block, places: Places, random: bool) -> pa.Table:
    table = block.table()
    if block.nbytes < table.column(0).num_chunks * table.num_columns * _SMALL_CHUNK:
        table = table.combine_chunks()
    runs = [_Dealt(pa.Table.from_batches([batch])) for batch in table.to_batches() if batch.num_rows]
    return _move(runs, [(0, run.rows) for run in runs], places, random)


def _move(runs: Sequence[_Dealt], ranges: Sequence[tuple[int, int]], places: Places, random: bool) -> pa.Table:
    """The rows in `ranges`, each moved to its place."""
    schema, first = runs[0].data.schema, runs[0].flat
    if all(run.flat.numbers == first.numbers for run in runs):
        numbers, widths, addresses = first.numbers, first.widths, [run.flat.addresses for run in runs]
    else:
        numbers = sorted(set(first.numbers).intersection(*(run.flat.numbers for run in runs)))
        widths = first.widths[np.isin(first.numbers, numbers)]
        addresses = [run.flat.addresses[np.isin(run.flat.numbers, numbers)] for run in runs]
    starts, stops = np.array(ranges, np.uint64).T
    # A buffer per column, so that a user who keeps one column of a batch does not keep the others.
    targets = [pa.allocate_buffer(width * len(places)) for width in widths.tolist()]
    sources = np.stack(addresses) + starts[:, None] * widths
    ends = np.array([target.address for target in targets], np.uint64)
    native.scatter(ends, sources, stops - starts, widths, places, random)

    types = schema.types
    moved = {number: wrap(types[number], len(places), target) for number, target in zip(numbers, targets)}
    order = None
    for number in set(range(len(types))) - set(moved):
        chunks = [run.data.column(number).chunk(0)[start:stop] for run, (start, stop) in zip(runs, ranges)]
        if (array := _move_ragged(chunks, places)) is None:
            order = pa.array(_inverse(places)) if order is None else order
            array = _take(chunks, order)
        moved[number] = array
    return pa.Table.from_arrays([moved[number] for number in range(len(types))], schema=schema)


def _move_ragged(chunks: Sequence[pa.Array], places: Places) -> pa.Array | None:
    """Strings, bytes and lists of plain values, without nulls, in one copy."""
    type_ = chunks[0].type
    if type_.id not in _OFFSET_TYPES:
        return None
    offset_type, is_list, sources, total = _OFFSET_TYPES[type_.id], bool(type_.num_fields), [], 0
    for chunk in chunks:
        _, offsets, values, *_ = chunk.buffers()
        spot = locate(chunk.values) if is_list else (1, values.address if values else 0)
        if chunk.null_count or spot is None:
            return None
        edges = np.frombuffer(offsets, offset_type, len(chunk) + 1, chunk.offset * offset_type.itemsize)
        sources.append((offsets.address + chunk.offset * offset_type.itemsize, spot[1]))
        width, total = spot[0], total + int(edges[-1] - edges[0])
    if total > np.iinfo(offset_type).max:
        return None
    offsets, values = pa.allocate_buffer((len(places) + 1) * offset_type.itemsize), pa.allocate_buffer(total * width)
    scatter = native.scatter_lists if offset_type.itemsize == 4 else native.scatter_large_lists
    lengths = np.array([len(chunk) for chunk in chunks], np.uint64)
    scatter(offsets.address, values.address, np.array(sources, np.uint64), lengths, width, places)
    if is_list:
        return pa.Array.from_buffers(type_, len(places), [None, offsets], 0, 0, [wrap(type_.value_type, total, values)])
    return pa.Array.from_buffers(type_, len(places), [None, offsets, values], 0)


def _inverse(places: NDArray[np.integer]) -> Places:
    order = np.empty(len(places), np.uint32)
    order[places] = np.arange(len(places), dtype=np.uint32)
    return order


def locate(array: pa.Array) -> tuple[int, int] | None:
    """The bytes per row and the address of an array that is one run of values without nulls."""
    type_ = array.type
    if array.null_count or not len(array):
        return None
    if type_.id in _PLAIN:
        width = type_.bit_width // 8
        return width, array.buffers()[1].address + array.offset * width
    if isinstance(type_, pa.BaseExtensionType):
        return locate(array.storage)
    if pa.types.is_fixed_size_list(type_) and (spot := locate(array.flatten())):
        return spot[0] * type_.list_size, spot[1]
    return None


def wrap(type_: pa.DataType, rows: int, values: pa.Buffer) -> pa.Array:
    if type_.id in _PLAIN:
        return pa.Array.from_buffers(type_, rows, [None, values], 0)
    if isinstance(type_, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(type_, wrap(type_.storage_type, rows, values))
    child = wrap(type_.value_type, rows * type_.list_size, values)
    return pa.Array.from_buffers(type_, rows, [None], 0, children=[child])


def _take(chunks: Sequence[pa.Array], order: pa.Array) -> pa.Array:
    type_ = chunks[0].type
    if pa.types.is_string_view(type_) or pa.types.is_binary_view(type_):  # Arrow has no take for these
        return _take([chunk.cast(pa.large_binary()) for chunk in chunks], order).cast(type_)
    array = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    is_list = pa.types.is_list(type_) or pa.types.is_large_list(type_)
    if not is_list or array.null_count or not (spot := locate(array.values)):
        return array.take(order)
    # Arrow takes a list value by value. Seen as bytes, each row is one copy.
    width, address = spot
    offsets = pa.py_buffer(array.offsets.to_numpy().astype(np.int64) * width)
    values = pa.foreign_buffer(address, len(array.values) * width, array)
    _, offsets, values = (
        pa.Array.from_buffers(pa.large_binary(), len(array), [None, offsets, values]).take(order).buffers()
    )
    ends = (np.frombuffer(offsets, np.int64, len(order) + 1) // width).astype(array.offsets.type.to_pandas_dtype())
    child = wrap(type_.value_type, int(ends[-1]), values)
    return pa.Array.from_buffers(type_, len(order), [None, pa.py_buffer(ends)], 0, children=[child])


_PLAIN = frozenset(
    type_.id
    for type_ in (
        *(pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
        *(pa.float16(), pa.float32(), pa.float64(), pa.date32(), pa.timestamp("s"), pa.duration("s")),
    )
)
_OFFSET_TYPES: dict[int, np.dtype[Any]] = {
    **{type_.id: np.dtype(np.int32) for type_ in (pa.string(), pa.binary(), pa.list_(pa.int8()))},
    **{type_.id: np.dtype(np.int64) for type_ in (pa.large_string(), pa.large_binary(), pa.large_list(pa.int8()))},
}
