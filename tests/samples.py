"""The same numbered rows in every file format, written without Feedline."""

import io
import json
import struct

import fastavro
from file_tools import parquet, write
from formats.tfrecord_wire import example, ints, record

import feedline as fl


def _avro(ids):
    sink = io.BytesIO()
    schema = {"type": "record", "name": "row", "fields": [{"name": "id", "type": "long"}]}
    fastavro.writer(sink, schema, [{"id": n} for n in ids], sync_interval=20, sync_marker=b"0123456789abcdef")
    return sink.getvalue()


def _lines(line, header=""):
    return lambda ids: (header + "".join(line(n) + "\n" for n in ids)).encode()


ENCODE = {
    "parquet": lambda ids: parquet({"id": list(ids)}, row_group_size=25, write_page_checksum=True),
    "avro": _avro,
    "tfrecord": lambda ids: b"".join(record(example(id=ints(n))) for n in ids),
    "recordio": lambda ids: b"".join(struct.pack("<IIIfQQ4s", 0xCED7230A, 28, 0, 0, n, 0, b"data") for n in ids),
    "csv": _lines(lambda n: f'{n},"a\nb"', "id,note\n"),
    "jsonl": _lines(lambda n: json.dumps({"id": n})),
    "keyvalue": _lines(lambda n: f"1 id: {n}"),
    "libsvm": _lines(lambda n: f"{n} 1:0.5 3:2"),
    "text": _lines(str),
}


def save_parts(folder, format, parts=3, rows=100, first=0):
    """Parts without extensions that hold consecutive ids."""
    starts = range(first, first + parts * rows, rows)
    return write(folder, {f"part-{n}": ENCODE[format](range(start, start + rows)) for n, start in enumerate(starts)})


def read_as(format, paths, **options):
    return getattr(fl, f"read_{format}")(paths, **options)


def ids_in(batch):
    """The ids in a batch of any of the formats."""
    return [int(value) for value in batch[next(name for name in ("id", "label", "text") if name in batch)]]


def all_ids(batches):
    return [value for batch in batches for value in ids_in(batch)]
