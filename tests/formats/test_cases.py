"""Inputs on which other loaders have failed, from `fl.read` to rows and tensors."""

import csv
import gzip
import io
from collections import Counter

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from file_tools import parquet, write
from formats.tfrecord_wire import blobs, example, floats, ints, record

import feedline as fl


def rows(paths, **options):
    """The rows in order, after checking that counting and shuffling agree with them."""
    dataset = fl.read(paths, **options)
    found = list(dataset.rows())
    assert dataset.count() == len(found)
    assert Counter(map(repr, dataset.shuffle(0).rows())) == Counter(map(repr, found))
    return found


def tensors(paths):
    return next(iter(fl.read(paths).to_torch(batch_size=1000)))


def test_a_spark_folder_whose_first_part_has_no_rows(corpus):
    folder = corpus / "spark/spark-guide/binary-classification"
    assert [row["label"] for row in rows(folder)] == pq.read_table(folder)["label"].to_pylist() != []


@pytest.mark.parametrize("order", [1, -1])
def test_a_part_that_lacks_a_column(tmp_path, order):
    write(tmp_path, {"p0": parquet({"a": [1]}), "p1": parquet({"a": [2], "b": ["x"]})})
    assert rows(sorted(tmp_path.iterdir())[::order]) == [{"a": 1, "b": None}, {"a": 2, "b": "x"}][::order]


def test_an_escaped_partition_value(corpus):
    assert sorted(row["x"] for row in rows(corpus / "spark/delta-rs/delta-0.8.0-special-partition")) == ["A/A", "B B"]


@pytest.mark.parametrize("data", [parquet({"a": [5, 6]}), b"a,b\n5,1\n6,1\n", b'{"a": 5}\n{"a": 6}', b"0 a: 5\n0 a: 6"])
def test_columns_may_leave_out_a_partition_key_or_name_only_it(tmp_path, data):
    write(tmp_path, {"k=1/p": data, "k=2/p": data})
    assert rows(tmp_path, columns=["a"]) == [{"a": 5}, {"a": 6}] * 2
    assert rows(tmp_path, columns=["k"]) == [{"k": 1}] * 2 + [{"k": 2}] * 2


def test_lists_and_lists_of_lists_become_tensors(tmp_path):
    columns = {"pair": [[1, 2], [3, 4], [5, 6]], "grid": np.arange(18.0).reshape(3, 2, 3).tolist()}
    batch = tensors(write(tmp_path, {"p": parquet(columns)}))
    assert {name: tensor.tolist() for name, tensor in batch.items()} == columns


def test_spark_vectors_become_a_float_matrix(corpus):
    folder = corpus / "spark/spark-guide/regression"
    assert tensors(folder)["features"].tolist() == [
        row["values"] for row in pq.read_table(folder)["features"].to_pylist()
    ]


@pytest.mark.parametrize(
    "data",
    [
        parquet({"n": [2**53 + 1, None], "m": [1, 1]}),
        b"n,m\n9007199254740993,1\n,1\n",
        b'{"n": 9007199254740993}\n{"n": null}\n',
        b"0 n: 9007199254740993\n0 m: 1\n",
        record(example(n=ints(2**53 + 1))) + record(example(m=ints(1))),
    ],
)
def test_a_large_integer_beside_a_null_never_becomes_a_float(tmp_path, data):
    assert [row["n"] for row in rows(write(tmp_path, {"p": data}))] == [2**53 + 1, None]
    dataset = fl.read(tmp_path).select("n")
    with pytest.raises(fl.SchemaError, match="fill_null"):
        list(dataset.batches(2))
    assert next(iter(dataset.fill_null(0).to_torch(batch_size=2)))["n"].tolist() == [2**53 + 1, 0]


def test_int96_timestamps_in_the_year_9999(corpus):
    (batch,) = fl.read(corpus / "parquet/parquet-testing/int96_from_spark.parquet").batches(10)
    assert str(batch["a"][2]).startswith("9999-12-31")


@pytest.mark.parametrize("name", ["p", "p.gz", "p.tfrecord"])
def test_gzipped_tfrecords_with_empty_features_and_odd_bytes(tmp_path, name):
    first = example(empty=floats(), kindless=b"", raw=blobs(b"a\0\0"))
    second = example(empty=floats(1, 2), kindless=ints(3), absent=ints(4), raw=blobs(b"\xff\xfe"))
    assert rows(write(tmp_path, {name: gzip.compress(record(first) + record(second))})) == [
        {"empty": [], "kindless": None, "absent": None, "raw": b"a\0\0"},
        {"empty": [1.0, 2.0], "kindless": 3, "absent": 4, "raw": b"\xff\xfe"},
    ]
    assert list(next(iter(fl.read(tmp_path, columns=["raw"]).batches(2)))["raw"]) == [b"a\0\0", b"\xff\xfe"]


@pytest.mark.parametrize("split_size", [7, 100, None])
def test_quoted_newlines_in_a_csv_file_of_many_splits(tmp_path, split_size):
    expected, text = [{"id": n, "note": f'a\n{n},"b"\r\n'} for n in range(50)], io.StringIO(newline="")
    csv.writer(text).writerows([["id", "note"], *(row.values() for row in expected)])
    assert rows(write(tmp_path, {"p": text.getvalue().encode()}), split_size=split_size) == expected


def test_an_avro_union_with_null_listed_second(tmp_path):
    expected, sink = [{"n": 1}, {"n": None}], io.BytesIO()
    fastavro.writer(
        sink, {"type": "record", "name": "r", "fields": [{"name": "n", "type": ["long", "null"]}]}, expected
    )
    assert rows(write(tmp_path, {"p": sink.getvalue()})) == expected
    assert fl.read(tmp_path).schema.field("n").type == pa.int64()


def test_a_zero_based_libsvm_part_that_never_uses_index_zero(tmp_path):
    batch = tensors(write(tmp_path, {"p0": b"1 1:5\n", "p1": b"0 0:6 2:7\n"}))
    assert batch["features"].tolist() == [[0, 5, 0], [6, 0, 7]]
