import pickle
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.core import dealing
from feedline.core.block import Columns
from feedline.core.spill_files import Extent, write_slabs


def table_of(rows, wide, narrow):
    rng = np.random.default_rng(rows)
    columns = {"id": np.arange(rows, dtype=np.float64), "text": [f"row {number}" for number in range(rows)]}
    for number in range(max(wide, narrow)):
        columns |= {f"w{number}": rng.integers(-(2**63), 2**63, rows)} if number < wide else {}
        columns |= {f"n{number}": rng.integers(0, 2**32, rows, np.uint32)} if number < narrow else {}
    columns["lists"] = pa.array([[n] * (n % 4) for n in range(rows)], pa.large_list(pa.int16()))
    columns["with nulls"] = [None if n % 5 == 3 else str(n) for n in range(rows)]
    for size in 1, 4, 8, 63, 64, 192:
        columns[f"bytes{size}"] = pa.FixedSizeListArray.from_arrays(rng.integers(0, 256, rows * size, np.uint8), size)
    return pa.table(columns)


@pytest.mark.parametrize(("wide", "narrow"), [(0, 0), (3, 10), (4, 11), (6, 15), (7, 16), (12, 27), (29, 40)])
@pytest.mark.parametrize("rows", [3, 170, 9001])
def test_rows_stay_whole_however_their_columns_are_woven(rows, wide, narrow):
    table = table_of(rows, wide, narrow)
    pieces = table[:1], pa.concat_tables([table[1 : rows // 2 + 1], table[rows // 2 + 1 :]])
    dealt = [dealing.deal(Columns(piece), 3, seed) for seed, piece in enumerate(pieces)]
    assert pa.concat_tables(block.table() for block, _ in dealt).sort_by("id") == table
    merged = []
    for slab in range(3):
        parts = [block.slice(*edges[slab : slab + 2]) for block, edges in dealt if edges[slab] < edges[slab + 1]]
        merged += [dealing.merge(pickle.loads(pickle.dumps(parts)), slab).table()] if parts else []
    assert pa.concat_tables(merged).sort_by("id") == table


def test_empty_slices_among_a_tables_chunks_are_harmless():
    table = pa.table({"x": range(1000)})
    holed = pa.concat_tables([table[:500], pa.table({"x": pa.array(range(9)).slice(3, 0)}), table[500:]])
    assert sorted(row["x"] for row in fl.from_arrow(holed).shuffle(seed=0).rows()) == list(range(1000))


class Metres(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.float64(), "test.metres")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls()


def test_spilled_slabs_come_back_whole_with_their_types(tmp_path):
    table = table_of(500, 9, 2)
    metres = pa.ExtensionArray.from_storage(Metres(), pa.array([None, 1.5] * 250))
    dealt, edges = dealing.deal(Columns(table.append_column("metres", metres)), 4, 0)
    path, offsets = write_slabs(str(tmp_path), dealt, edges)
    read = [Extent(path, start, stop, dealt.packing).read().table() for start, stop in pairwise(offsets)]
    assert pa.concat_tables(read) == dealt.table()
