"""Moving the rows of a table to new places, natively where a column's layout allows it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedline._native import shuffle as native
from feedline.core.block import Block, Columns, Items
from feedline.core.buffers import allocate

Places = NDArray[np.uint32]

_SMALL_CHUNK = 32 * 1024  # bytes that Arrow copies in the time that Python takes to locate them


@dataclass(frozen=True)
class Flat:
    """The columns that are plain runs of equal-sized values in every chunk of a table, and where they lie.

    `addresses` has a row for each chunk. `in_strips` says that its entries are a slab's strips, not the columns.
    """

    numbers: list[int]
    widths: NDArray[np.uint64]
    addresses: NDArray[np.uint64]
    lengths: NDArray[np.uint64]
    in_strips: bool = False


class Ragged:
    """Strings, bytes or lists of plain values, without nulls. `sources` locates each chunk's offsets and values."""

    def __init__(
        self, type_: pa.DataType, width: int, sources: NDArray[np.uint64], lengths: NDArray[np.uint64]
    ) -> None:
        self.type, self.width, self.offset_size = type_, width, _OFFSET_SIZES[type_.id]
        self.lists = (native.Lists if self.offset_size == 4 else native.LargeLists)(sources, lengths, width)

    def move(self, places: Places) -> pa.Array:
        rows, total = len(places), self.lists.total()
        offsets, values = allocate((rows + 1) * self.offset_size), allocate(total * self.width)
        self.lists.scatter(offsets.address, values.address, places)
        if not self.type.num_fields:
            return pa.Array.from_buffers(self.type, rows, [None, offsets, values], 0)
        child = wrap(self.type.value_type, total, values)
        return pa.Array.from_buffers(self.type, rows, [None, offsets], 0, 0, [child])


def chunks_of(block: Block) -> list[pa.RecordBatch]:
    table = block.table()
    if block.nbytes < table.column(0).num_chunks * table.num_columns * _SMALL_CHUNK:
        table = table.combine_chunks()
    return [batch for batch in table.to_batches() if batch.num_rows]


def find_flat(chunks: Sequence[pa.RecordBatch]) -> Flat:
    spots = [list(map(locate, chunk.columns)) for chunk in chunks]
    numbers = [number for number, column in enumerate(zip(*spots)) if all(column)]
    found = np.array([[chunk[number] for number in numbers] for chunk in spots], np.uint64).reshape(len(chunks), -1, 2)
    lengths = np.array([chunk.num_rows for chunk in chunks], np.uint64)
    return Flat(numbers, found[0, :, 0].copy(), found[:, :, 1].copy(), lengths)


def move_flat(flat: Flat, types: Sequence[pa.DataType], places: Places) -> dict[int, pa.Array]:
    """The flat columns by number, with each row moved to its place."""
    sizes = [width * len(places) for width in flat.widths.tolist()]
    # Allocated apart: a user who keeps one column of a batch must not keep the others.
    targets = list(map(allocate, sizes))
    addresses = np.array([target.address for target in targets], np.uint64)
    native.scatter(addresses, flat.addresses, flat.lengths, flat.widths, places, flat.in_strips)
    return {number: wrap(types[number], len(places), target) for number, target in zip(flat.numbers, targets)}


def move_others(chunks: Mapping[int, Sequence[pa.Array]], places: Places) -> dict[int, pa.Array]:
    """The same for any columns, given as their chunks."""
    moved = {number: ragged.move(places) for number, column in chunks.items() if (ragged := find_ragged(column))}
    if left := chunks.keys() - moved.keys():
        order = pa.array(inverse(places))
        moved |= {number: _take(chunks[number], order) for number in left}
    return moved


def other_columns(chunks: Sequence[pa.RecordBatch], flat: Flat) -> dict[int, list[pa.Array]]:
    others = sorted(set(range(chunks[0].num_columns)) - set(flat.numbers))
    return {number: [chunk.column(number) for chunk in chunks] for number in others}


def assemble(arrays: Mapping[int, pa.Array], schema: pa.Schema) -> pa.Table:
    return pa.Table.from_arrays([arrays[number] for number in range(len(schema))], schema=schema)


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


def reorder(block: Block, order: NDArray[np.integer]) -> Block:
    """`choose` for an order that has every row once, without joining the block's chunks first."""
    if isinstance(block, Items) or not block.table().num_columns or not block.rows:
        return choose(block, order)
    chunks, places = chunks_of(block), inverse(order)
    flat, schema = find_flat(chunks), block.table().schema
    moved = move_flat(flat, schema.types, places) | move_others(other_columns(chunks, flat), places)
    return Columns(assemble(moved, schema), True, block.nbytes)


def permutation(count: int, seed: int) -> Places:
    places = np.empty(count, np.uint32)
    native.permute(places, seed)
    return places


def stable_order(buckets: NDArray[np.uint32], count: int) -> Places:
    """A stable `argsort` of numbers below `count`."""
    native.sort_by_bucket(buckets, places := np.empty_like(buckets), count)
    return inverse(places)


def find_ragged(chunks: Sequence[pa.Array]) -> Ragged | None:
    type_ = chunks[0].type
    if type_.id not in _OFFSET_SIZES:
        return None
    sources = []
    for chunk in chunks:
        _, offsets, values, *_ = chunk.buffers()
        spot = locate(chunk.values) if type_.num_fields else (1, values.address if values else 0)
        if chunk.null_count or spot is None:
            return None
        width = spot[0]
        sources.append((offsets.address + chunk.offset * _OFFSET_SIZES[type_.id], spot[1]))
    lengths = np.array([len(chunk) for chunk in chunks], np.uint64)
    ragged = Ragged(type_, width, np.array(sources, np.uint64), lengths)
    return ragged if ragged.lists.total() < 2 ** (8 * ragged.offset_size - 1) else None


def inverse(places: NDArray[np.integer]) -> Places:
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
_OFFSET_SIZES = {
    **{type_.id: 4 for type_ in (pa.string(), pa.binary(), pa.list_(pa.int8()))},
    **{type_.id: 8 for type_ in (pa.large_string(), pa.large_binary(), pa.large_list(pa.int8()))},
}
