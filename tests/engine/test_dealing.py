import pickle

import numpy as np
import pyarrow as pa
import pytest

from feedline.core import dealing
from feedline.core.block import Columns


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
