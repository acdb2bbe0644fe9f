import pickle
import random
import struct

import numpy as np
import pyarrow as pa
import pytest
from formats.tfrecord_wire import (
    blobs,
    columns,
    entries,
    example,
    field,
    floats,
    ints,
    read,
    record,
    save,
    steps,
    tensor,
    tensor_head,
    varint,
)

import feedline as fl
from feedline.formats.tfrecord import TfrecordSource, source


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tfrecord"


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(source, "SAMPLE_SIZE", 1024)


def test_one_value_is_a_scalar_and_several_are_a_list(path):
    save(path, [example(i=ints(-1), f=floats(0.5), b=blobs(b"\xff\0\0"), m=ints(1, 2**63 - 1)), example(m=ints(3))])
    table, _ = read(path)
    assert table.schema == pa.schema({"b": pa.binary(), "f": pa.float32(), "i": pa.int64(), "m": pa.list_(pa.int64())})
    assert table.to_pydict() == {
        "b": [b"\xff\0\0", None],
        "f": [0.5, None],
        "i": [-1, None],
        "m": [[1, 2**63 - 1], [3]],
    }


def test_empty_kindless_and_absent_features_are_typed_from_other_records(path):
    first = [example(), example(a=b"", m=b"", never=b""), example(a=blobs(), m=ints())]
    save(path, [*first, example(a=floats(1), m=floats(1, 2))])
    assert columns(path) == {"a": [None, None, None, 1], "m": [None, None, [], [1, 2]], "never": [None] * 4}


@pytest.mark.parametrize("disorder", [0, 0.05, 1])
def test_feature_order_and_gaps_never_mix_up_values(path, disorder):
    rng = random.Random(0)
    names = ["a", "b", "ab", "8_chars_", "long_name_one", "long_name_two", "x" * 120, "é", ""]
    rows, payloads = [], []
    for _ in range(400):
        row = {name: rng.getrandbits(rng.randint(1, 63)) * rng.choice([1, 1, -1]) for name in names}
        row |= {"f": rng.randrange(99) / 4, "g": rng.randrange(99) / 4, "s": rng.randbytes(rng.randrange(200))}
        kept = rng.sample(list(row), len(row) - rng.randrange(2)) if rng.random() < disorder else list(row)
        kinds = {int: ints, float: floats, bytes: blobs}
        payloads.append(example(**{name: kinds[type(row[name])](row[name]) for name in kept}))
        rows.append({name: row[name] if name in kept else None for name in row})
    save(path, payloads)
    assert read(path)[0].to_pylist() == rows
    assert columns(path, columns=["g", "ab"]) == {name: [row[name] for row in rows] for name in ("g", "ab")}


def test_every_legal_encoding_of_a_feature_is_read(path):
    unpacked = field(3, b"\x08\x01\x08\x02") + field(3, field(1, b"\x03"))
    replaced = ints(9) + field(2, b"\x0d" + struct.pack("<f", 1.5))
    value_first = field(1, field(2, ints(7)) + field(1, b"v"))
    joined = example(a=ints(0), f=replaced) + field(1, entries({"a": unpacked}) + value_first)
    assert columns(save(path, [joined] * 2), schema={"a": "list<int64>"}) == {
        "a": [[1, 2, 3]] * 2,
        "f": [1.5] * 2,
        "v": [7] * 2,
    }
    twice = field(1, entries({"a": ints(1)}) + entries({"a": ints(2)}))
    assert columns(save(path, [twice] * 3)) == {"a": [2] * 3}


def test_feature_lists_have_an_entry_per_step(path):
    lists = {"t": steps(ints(1), ints(2)), "v": steps(floats(1, 2), b""), "id": steps(blobs(tensor([1, 2])))}
    save(path, [example(lists, id=ints(5)), example({"t": b""}, id=ints(6))])
    assert columns(path) == {"id": [5, 6], "id[]": [[[1, 2]], None], "t": [[1, 2], []], "v": [[[1, 2], []], None]}


def test_tensors_of_one_shape_are_tensor_columns_and_others_nested_lists(path):
    image = np.arange(6, dtype="f4").reshape(2, 3)
    rows = [
        example(x=blobs(tensor(image + n)), y=blobs(tensor(n)), z=blobs(tensor(np.ones((n, 2), bool))))
        for n in range(3)
    ]
    table, _ = read(save(path, [*rows, example()]))
    assert table.schema.types == [
        pa.fixed_shape_tensor(pa.float32(), [2, 3]),
        pa.int64(),
        pa.list_(pa.list_(pa.bool_())),
    ]
    assert table["x"].to_pylist() == [*[(image + n).ravel().tolist() for n in range(3)], None]
    assert table["z"].to_pylist() == [[], [[True] * 2], [[True] * 2] * 2, None]
    batch = next(iter(fl.read_tfrecord(path, columns=["x", "y"]).limit(3).batches(3)))
    np.testing.assert_array_equal(batch["x"], [image, image + 1, image + 2])


def test_bytes_that_are_not_all_alike_tensors_stay_bytes(path):
    values = {
        "mixed": [tensor(1), b"text"],
        "ranks": [tensor(1), tensor([1])],
        "near": [tensor(1) + b"\0", b"\x08\x01"],
    }
    save(path, [example(**{name: blobs(pair[n]) for name, pair in values.items()}) for n in range(2)])
    assert columns(path) == values


def test_schema_forces_and_forbids_tensors(path):
    save(path, [example(x=blobs(tensor([1, 2])), n=ints(1), s=blobs(b"text"))])
    for forbid in "binary", fl.Feature(tensor=False):
        assert columns(path, schema={"x": forbid})["x"] == [tensor([1, 2])]
    assert columns(path, schema={"x": fl.Feature("list<int8>", tensor=True)})["x"] == [[1, 2]]
    with pytest.raises(fl.SchemaError, match="'n'.*not tensors"):
        read(path, schema={"n": fl.Feature("int64", tensor=True)})
    with pytest.raises(fl.SchemaError, match="'s' does not hold tensors"):
        read(path, schema={"s": fl.Feature(tensor=True)})


def test_schema_states_types_shapes_and_defaults(path):
    save(path, [example(x=floats(1, 2, 3, 4), s=blobs("é".encode()), n=ints(3), m=ints(1, 2), p=ints(1, 2)), example()])
    schema = {
        "x": fl.Feature("float32[2,2]", default=0.5),
        "s": fl.Feature("string", default="none"),
        "n": fl.Feature(default=-1),
        "m": fl.Feature("list<uint8>", default=[]),
        "p": pa.large_list(pa.list_(pa.float16(), 2)),
        "unseen": fl.Feature("bool", default=False),
    }
    assert columns(path, schema=schema) == {
        "x": [[1, 2, 3, 4], [0.5] * 4],
        "s": ["é", "none"],
        "n": [3, -1],
        "m": [[1, 2], []],
        "p": [[[1, 2]], None],
        "unseen": [False] * 2,
    }
    with pytest.raises(fl.SchemaError, match="default.*'n'"):
        read(path, schema={"n": fl.Feature(default=0.5)})


@pytest.mark.parametrize(
    ("feature", "type_"),
    [
        (ints(256), "uint8"),
        (ints(-1), "uint64"),
        (ints(2), "bool"),
        (ints(2**24 + 1), "float32"),
        (ints(2**63 - 1), "float64"),
        (floats(0.5), "int64"),
        (floats(float("nan")), "int64"),
        (floats(0.1), "float16"),
        (blobs(tensor(0.1)), "float32"),
        (blobs(b"\xed\xa0\x80"), "string"),
        (ints(1, 2, 3), "int64[2]"),
        (ints(1), "binary"),
    ],
)
def test_a_stated_type_never_changes_a_value(path, feature, type_):
    with pytest.raises(fl.SchemaError, match="record 0 at byte 0, feature 'x'.*schema="):
        read(save(path, [example(x=feature)]), schema={"x": type_})


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize(
    ("early", "late", "cause", "mend"),
    [
        ({}, ints(1), "not in the sample", "int64"),
        ({"x": b""}, ints(1), "holds int64", "int64"),
        ({"x": ints(1)}, ints(1, 2), "list of 2", "list<int64>"),
        ({"x": ints(1)}, floats(0.5), "holds float32", "float32"),
        ({"x": blobs(tensor([1]))}, blobs(tensor([1, 2])), r"shape \[2\]", "list<int64>"),
        ({"x": blobs(tensor([1]))}, blobs(tensor([0.5])), "holds float64", "float64[1]"),
        ({"x": blobs(tensor([1]))}, blobs(b"text"), "not a serialized tensor", "binary"),
    ],
)
def test_a_change_after_the_sample_is_an_error_that_schema_mends(
    path, small_sample, early, late, cause, mend, on_error
):
    usual = example(id=ints(1), **early)
    save(path, [*[usual] * 200, example(id=ints(1), x=late)])
    place = f"a.tfrecord, record 200 at byte {200 * len(record(usual)):,}, feature 'x'"
    with pytest.raises(fl.SchemaError, match=f"{place}.*{cause}.*schema="):
        read(path, split_size=2000, on_error=on_error)
    assert columns(path, schema={"x": mend})["x"][-1] is not None
    assert columns(path, columns=["id"]) == {"id": [1] * 201}


def test_the_sample_covers_several_files_and_passes_over_empty_ones(tmp_path):
    save(tmp_path / "0", [])
    save(tmp_path / "1", [example(a=ints(1))])
    save(tmp_path / "2", [example(a=ints(1, 2), b=floats(1))])
    assert columns(tmp_path, split_size=7) == {"a": [[1], [1, 2]], "b": [None, 1]}


def test_partition_folders_are_columns_even_when_chosen_alone(tmp_path):
    (tmp_path / "day=07").mkdir()
    save(tmp_path / "day=07" / "part", [example(a=ints(1))] * 2)
    assert columns(tmp_path, schema={"day": "string"}) == {"a": [1, 1], "day": ["07", "07"]}
    assert columns(tmp_path, schema={"day": "string"}, columns=["day"]) == {"day": ["07", "07"]}


def test_tensors_past_a_limit_are_refused_or_skipped(path):
    def repeated(shape):
        return example(a=blobs(b"kept"), x=blobs(tensor_head(9, shape) + field(10, varint(7))))

    save(path, [repeated([3]), repeated([2**40]), repeated([2])])
    with pytest.raises(fl.DataError, match="record 1 .*feature 'x'.*max_tensor_elements"):
        read(path)
    table, skipped = read(path, on_error="skip")
    assert (table.to_pydict(), skipped) == ({"a": [b"kept"] * 2, "x": [[7] * 3, [7] * 2]}, 1)
    with pytest.raises(fl.DataError, match="max_tensor_rank"):
        read(save(path, [repeated([1] * 17)]))
    assert len(read(path, max_tensor_rank=17)[0]) == 1


def test_a_null_of_a_huge_fixed_shape_is_refused_before_it_is_built(path):
    with pytest.raises(fl.DataError, match="max_tensor_elements"):
        read(save(path, [example()]), schema={"x": "float64[40000,40000]"})


def test_small_records_that_expand_come_in_bounded_blocks(path):
    save(path, [example(x=blobs(tensor_head(4, [2**20]) + field(7, b"\x01")))] * 12)
    assert [len(chunk) for chunk in read(path)[0]["x"].chunks if len(chunk)] == [5, 5, 2]


def test_a_source_survives_pickling_and_its_identity_follows_its_options(path):
    save(path, [example(a=ints(1)), example()])
    one, other = (TfrecordSource(path, schema={"a": fl.Feature(default=n)}) for n in (2, 3))
    one.prepare()
    copy = pickle.loads(pickle.dumps(one))
    assert next(iter(copy.read(copy.splits()[0])))["a"].to_pylist() == [1, 2]
    assert copy.identity() == one.identity() != other.identity()
