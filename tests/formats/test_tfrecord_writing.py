import datetime
import decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from formats.tfrecord_wire import columns, read, tensor, write
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.formats.tfrecord import TfrecordEncoder, note, source

FIXTURE = Path(__file__).parents[1] / "fixtures" / "tfrecord" / "v1.tfrecord"
ELEMENTS = {
    pa.bool_(): st.booleans(),
    pa.int8(): st.integers(-128, 127),
    pa.uint32(): st.integers(0, 2**32 - 1),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float16(): st.floats(width=16, allow_nan=False).map(np.float16),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.float64(): st.floats(allow_nan=False),
    pa.string(): st.text(max_size=5),
    pa.large_binary(): st.binary(max_size=200) | st.just(tensor([1])),
    pa.timestamp("ns", "UTC"): st.integers(-(2**62), 2**62),
    pa.date32(): st.dates(),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tfrecord"


@pytest.mark.parametrize("element", ELEMENTS, ids=str)
@given(data=st.data())
def test_what_is_written_reads_back_with_its_values_and_types(tmp_path_factory, element, data):
    type_, values = element, ELEMENTS[element]
    for size in data.draw(st.sampled_from([[], [-1], [2], [-1, -1], [2, -1], [-1, 2], [2, -1, -1]])):
        type_, values = pa.list_(type_, size), st.lists(values, min_size=max(size, 0), max_size=2)
    rows = data.draw(st.lists(st.none() | values, min_size=2, max_size=5))
    table = pa.table({"z": pa.array(rows, type_), "a": range(len(rows))})
    path = write(tmp_path_factory.getbasetemp() / "round-trip", table.slice(0, 0), table.slice(0, 1), table.slice(1))
    assert read(path)[0] == table


@pytest.mark.parametrize(("compression", "extension"), [(None, ""), ("gzip", ".gz"), ("ZLIB", ".zlib")])
def test_tensors_dictionaries_and_null_columns_round_trip(path, compression, extension):
    shaped = pa.fixed_shape_tensor(pa.int16(), [2, 1, 2])
    storage = pa.array([[1, 2, 3, 4], None, [5, 6, 7, 8]], shaped.storage_type)
    table = pa.table(
        {
            "x": pa.ExtensionArray.from_storage(shaped, storage),
            "d": pa.array(["a", None, "a"]).dictionary_encode(),
            "n": pa.nulls(3),
            "e": [[], None, []],
        }
    )
    back = read(write(path, table, compression=compression))[0]
    assert back.schema == table.schema and back.to_pydict() == table.to_pydict()
    assert TfrecordEncoder(compression=compression).extension == f".tfrecord{extension}"


@pytest.mark.parametrize(
    ("values", "cause"),
    [([[1, None]], "null"), ([{"a": 1}], "struct"), ([decimal.Decimal(1)], "decimal"), ([[[[1], [2, 3]]]], "differ")],
)
def test_what_tfrecord_cannot_hold_is_refused_by_name(path, values, cause):
    with pytest.raises(fl.SchemaError, match=f"column 'bad'.*{cause}"):
        write(path, pa.table({"bad": values}))


def test_parts_written_with_different_time_units_are_not_mixed(tmp_path, monkeypatch):
    for unit in "ms", "s":
        write(tmp_path / unit, pa.table({"t": pa.array([1], pa.timestamp(unit))}))
    for sampled in 16, 1:
        monkeypatch.setattr(source, "SAMPLE_FILES", sampled)
        with pytest.raises(fl.SchemaError, match="written as timestamp"):
            read(tmp_path)
    assert columns(tmp_path, schema={"t": "int64"}) == {"t": [1, 1]}


def test_a_part_of_format_version_1_keeps_its_types():
    assert columns(FIXTURE) == {"name": ["é"], "flag": [True], "one": [[7]], "day": [datetime.date(2020, 1, 2)]}


def test_a_part_from_a_later_release_is_refused(path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(note, "FORMAT_VERSION", 2)
        write(path, pa.table({"a": [1]}))
    with pytest.raises(fl.DataError, match="later release"):
        read(path)
