"""TensorFlow as the independent reader and writer. Importing it is slow, so every such test is here."""

import numpy as np
import pyarrow as pa
import pytest
from formats.tfrecord_wire import blobs, columns, example, read, save, write

import feedline as fl

tf = pytest.importorskip("tensorflow")

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
OTHERS = ["bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"]


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []


def as_list(value):
    return value if isinstance(value, list) else [] if value is None else [value]


def payloads_of(path, compression=""):
    return [
        payload for batch in tf.data.TFRecordDataset(str(path), compression).batch(4096) for payload in batch.numpy()
    ]


def test_every_public_file_reads_as_tensorflow_reads_it(corpus):
    paths = sorted(path for path in (corpus / "tfrecord").rglob("*") if path.is_file())
    assert len(paths) > 40
    for path in paths:
        payloads = payloads_of(path, "GZIP" if path.read_bytes()[:2] == b"\x1f\x8b" else "")
        assert columns(path, raw=True) == {"data": payloads}
        if "not-example" in str(path):
            with pytest.raises(fl.DataError, match="raw=True"):
                read(path)
            continue
        rows = read(path)[0].to_pylist()
        assert len(rows) == len(payloads)
        for row, payload in list(zip(rows, payloads))[:: 1 + len(rows) // 1000]:
            parsed = tf.train.SequenceExample.FromString(payload)
            for name, feature in parsed.context.feature.items():
                ours, theirs = as_list(row.pop(name)), values_of(feature)
                assert ours == theirs or np.array_equal(ours, theirs, equal_nan=True), (path, name)
            for name, steps in parsed.feature_lists.feature_list.items():
                assert list(map(as_list, row.pop(name))) == list(map(values_of, steps.feature)), (path, name)
            assert all(value is None for value in row.values())


@pytest.mark.parametrize("name", [*INTEGERS, *OTHERS])
def test_tensors_of_every_dtype_read_as_tensorflow_parses_them(tmp_path, name):
    dtype = tf.dtypes.as_dtype(name)
    stored = np.dtype(dtype.as_numpy_dtype)
    noise = np.random.default_rng(0).permutation(np.arange(256 * stored.itemsize) % 256).astype("u1")
    array = (noise % 2 if name == "bool" else noise).view(stored).reshape(16, 16)
    protos = [tf.io.serialize_tensor(tf.constant(array)).numpy()]
    for value in array.ravel()[:8]:  # one value goes into a typed field, and is repeated to fill the shape
        proto = tf.make_tensor_proto(np.array(value), dtype)
        proto.tensor_shape.CopyFrom(tf.TensorShape([16, 16]).as_proto())
        protos.append(proto.SerializeToString())
    expected = np.stack([tf.io.parse_tensor(proto, dtype).numpy() for proto in protos])
    if name == "bfloat16":
        expected = expected.astype("float32")
    if dtype.is_complex:
        expected = np.stack([expected.real, expected.imag], axis=-1)
    path = save(tmp_path / "a", [example(x=blobs(proto)) for proto in protos])
    np.testing.assert_array_equal(next(iter(fl.read_tfrecord(path).batches(9)))["x"], expected, strict=True)


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_files_that_tensorflow_writes_are_read(tmp_path, compression):
    rows = [{"words": [[b"a\0", b""]] * n, "word": b"\xff" * n, "x": [[n, 0.5]] * n} for n in (1, 2)]
    with tf.io.TFRecordWriter(str(tmp_path / "a"), compression) as writer:
        for row in rows:
            message = tf.train.Example()
            for name, value in row.items():
                message.features.feature[name].bytes_list.value.append(tf.io.serialize_tensor(value).numpy())
            writer.write(message.SerializeToString())
    assert read(tmp_path / "a")[0].to_pylist() == rows


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tensorflow_parses_what_is_written(tmp_path, compression):
    images = np.arange(2 * 300, dtype="u1").reshape(2, 20, 15)
    tensors = {
        "double": ([0.1, 1e300], tf.float64),
        "huge": ([2**64 - 1, 0], tf.uint64),
        "nested": ([[[42, 43], [44, 45]], [[1]]], tf.int64),
        "words": ([[[b"a"], [b"b"]], [[b""]]], tf.string),
        "mask": ([[[True, False]], [[]]], tf.bool),
        "image": (images.tolist(), tf.uint8),
    }
    table = pa.table(
        {name: values for name, (values, _) in tensors.items()}
        | {
            "huge": pa.array(tensors["huge"][0], pa.uint64()),
            "image": pa.FixedShapeTensorArray.from_numpy_ndarray(images),
        }
        | {"id": [-(2**63), None], "flag": [True, False], "f": np.float32([0.1, 2]), "s": ["é", ""], "ids": [[1], []]}
    )
    payloads = payloads_of(write(tmp_path / "a", table, compression=compression), compression)
    spec = {name: tf.io.FixedLenFeature([], tf.string) for name in [*tensors, "s"]} | {
        "id": tf.io.FixedLenFeature([], tf.int64, default_value=7),
        "flag": tf.io.FixedLenFeature([], tf.int64),
        "f": tf.io.FixedLenFeature([], tf.float32),
        "ids": tf.io.RaggedFeature(tf.int64),
    }
    parsed = tf.io.parse_example(payloads, spec)
    for name, (values, dtype) in tensors.items():
        assert [np.asarray(tf.io.parse_tensor(one, dtype).numpy()).tolist() for one in parsed[name]] == values
    plain = [parsed[name].numpy().tolist() for name in ("id", "flag", "f", "s")]
    assert plain == [[-(2**63), 7], [1, 0], np.float32([0.1, 2]).tolist(), ["é".encode(), b""]]
    assert parsed["ids"].to_list() == [[1], []]
    assert tf.io.parse_single_example(payloads[0], spec)["flag"] == 1
    assert tf.io.parse_single_sequence_example(payloads[0], {"flag": spec["flag"]})[0]["flag"] == 1
    assert set(tf.train.Example.FromString(payloads[0]).features.feature) == set(table.column_names)
