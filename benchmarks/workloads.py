"""The benchmark data, written with the tools that users write it with. Every record has a unique `id`."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

DENSE = [f"d{number}" for number in range(13)]
SPARSE = [f"c{number}" for number in range(26)]
FEATURES = [f"f{number}" for number in range(8)]
_GROUP_ROWS = 100_000
_PARTS = 8


def _clicks(start: int, stop: int) -> pa.Table:
    rng, rows = np.random.default_rng(start), stop - start
    columns = {"id": np.arange(start, stop), "label": rng.integers(0, 2, rows)}
    for name in DENSE:
        columns[name] = rng.lognormal(size=rows).astype(np.float32).round(3)
    for number, name in enumerate(SPARSE):
        columns[name] = rng.zipf(1.3, rows) % 10 ** (2 + number % 5)
    return pa.table(columns)


def _click_groups(rows: float) -> Iterator[pa.Table]:
    for start in range(0, int(rows), _GROUP_ROWS):
        yield _clicks(start, min(start + _GROUP_ROWS, int(rows)))


def _parts(folder: Path, rows: float, suffix: str) -> Iterator[tuple[Path, int, int]]:
    for number, (start, stop) in enumerate(pairwise(np.linspace(0, int(rows), _PARTS + 1).astype(int).tolist())):
        yield folder / f"part-{number:05}{suffix}", start, stop


def parquet(folder: Path, scale: float) -> None:
    with pq.ParquetWriter(folder / "clicks.parquet", _clicks(0, 1).schema) as writer:
        for table in _click_groups(4e6 * scale):
            writer.write_table(table)


def one_group(folder: Path, scale: float) -> None:
    table = pa.concat_tables(_click_groups(4e6 * scale))
    pq.write_table(table, folder / "clicks.parquet", row_group_size=len(table))


def csv(folder: Path, scale: float) -> None:
    with pyarrow.csv.CSVWriter(folder / "clicks.csv", _clicks(0, 1).schema) as writer:
        for table in _click_groups(2e6 * scale):
            writer.write_table(table)


def _write_examples(path: Path, rows: Iterator[dict[str, Any]]) -> None:
    import tensorflow as tf

    kinds = {int: "int64_list", float: "float_list", bytes: "bytes_list"}
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            example = tf.train.Example()
            for name, value in row.items():
                getattr(example.features.feature[name], kinds[type(value)]).value.append(value)
            writer.write(example.SerializeToString())


def tfrecord(folder: Path, scale: float) -> None:
    for path, start, stop in _parts(folder, 5e5 * scale, ".tfrecord"):
        _write_examples(path, _clicks(start, stop).to_pylist())


def tensors(folder: Path, scale: float) -> None:
    import tensorflow as tf

    def row(number: int, rng: np.random.Generator) -> dict[str, Any]:
        values = {"x": rng.random((32, 32), np.float32), "y": np.int64(number % 10)}
        return {"id": number} | {name: tf.io.serialize_tensor(value).numpy() for name, value in values.items()}

    for path, start, stop in _parts(folder, 1e5 * scale, ".tfrecord"):
        rng = np.random.default_rng(start)
        _write_examples(path, (row(number, rng) for number in range(start, stop)))


def avro(folder: Path, scale: float) -> None:
    import fastavro

    types = [("id", "long"), ("token_ids", {"type": "array", "items": "int"}), ("label", "string")]
    schema = {"type": "record", "name": "Text", "fields": [{"name": name, "type": type_} for name, type_ in types]}
    for path, start, stop in _parts(folder, 4e5 * scale, ".avro"):
        tokens = np.random.default_rng(start).integers(0, 30_000, (stop - start, 128)).tolist()
        rows = ({"id": n, "token_ids": tokens[n - start], "label": f"class{n % 20}"} for n in range(start, stop))
        with path.open("wb") as file:
            fastavro.writer(file, schema, rows, sync_interval=64_000)


def text(folder: Path, scale: float) -> None:
    for path, start, stop in _parts(folder, 1e6 * scale, ""):
        rng = np.random.default_rng(start)
        all_items = rng.integers(0, 10**6, (stop - start, 16)).tolist()
        all_scores = rng.random((stop - start, 4)).round(4).tolist()
        with path.open("w") as file:
            for number, items, scores in zip(range(start, stop), all_items, all_scores):
                lists = (",".join(map(str, values)) for values in (items[: 1 + number % 16], scores))
                file.write("{} id: {} items: {} scores: {}\n".format(number % 2, number, *lists))


def users(folder: Path, scale: float) -> None:
    """Time series of up to 100 steps, interleaved by time, with the labels in another file."""
    count, rng = int(20_000 * scale), np.random.default_rng(0)
    step, user = np.divmod(np.flatnonzero(rng.random(count * 100) < 0.8), count)
    columns = {"id": np.arange(len(user)), "userid": user, "t": step}
    columns |= {name: rng.random(len(user), np.float32) for name in FEATURES}
    pq.write_table(pa.table(columns), folder / "events.parquet", row_group_size=_GROUP_ROWS)
    pyarrow.csv.write_csv(pa.table({"userid": np.arange(count), "class": np.arange(count) % 3}), folder / "label.csv")


def many_parts(folder: Path, scale: float) -> None:
    table = _clicks(0, int(1e6 * scale))
    for start in range(0, len(table), 100):
        pq.write_table(table.slice(start, 100), folder / f"part-{start // 100:05}.parquet")


def wide(folder: Path, scale: float) -> None:
    values = np.random.default_rng(0).random((5000, int(20_000 * scale)), np.float32)
    columns = {"id": np.arange(values.shape[1])} | {f"f{number}": column for number, column in enumerate(values)}
    pq.write_table(pa.table(columns), folder / "wide.parquet", row_group_size=2000, use_dictionary=False)


def huge_records(folder: Path, scale: float) -> None:
    rows = ({"id": number, "data": bytes([number % 256]) * 10**8} for number in range(int(20 * scale)))
    _write_examples(folder / "huge.tfrecord", rows)


def huge_lines(folder: Path, scale: float) -> None:
    with (folder / "huge.jsonl").open("w") as file:
        file.writelines(
            json.dumps({"id": number, "text": "word " * 2 * 10**7}) + "\n" for number in range(int(20 * scale))
        )


WRITERS: dict[str, Callable[[Path, float], None]] = {
    write.__name__: write
    for write in (
        parquet,
        csv,
        tfrecord,
        tensors,
        avro,
        text,
        users,
        one_group,
        many_parts,
        wide,
        huge_records,
        huge_lines,
    )
}


def ensure(root: Path, name: str, scale: float) -> Path:
    """The workload's folder, written on first use."""
    folder = root / f"scale-{scale:g}" / name
    if not folder.exists():
        print(f"Writing {folder}", flush=True)
        draft = folder.with_name(f"{name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        WRITERS[name](draft, scale)
        draft.rename(folder)
    return folder
