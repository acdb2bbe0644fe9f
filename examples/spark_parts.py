"""A folder of Spark parts becomes shuffled batches of tensors, whatever its format."""

import gzip
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl


def write_parts(folder: Path) -> None:
    for name in "parquet", "text":
        (folder / name).mkdir()
        (folder / name / "_SUCCESS").touch()
    for part in range(4):
        ids = range(part * 2500, (part + 1) * 2500)
        table = pa.table({"id": ids, "features": [[n / 2, n / 3] for n in ids], "label": [part] * len(ids)})
        pq.write_table(table, folder / "parquet" / f"part-{part:05}")
        lines = "# exported\n" + "".join(f"{n}|{part}|{n / 2} {n / 3}\n" for n in ids)
        (folder / "text" / f"part-{part:05}.gz").write_bytes(gzip.compress(lines.encode()))


def parse_line(line: str) -> dict[str, object] | None:
    if line.startswith("#"):
        return None
    number, label, features = line.split("|")
    return {"id": int(number), "features": [float(value) for value in features.split()], "label": int(label)}


with tempfile.TemporaryDirectory() as scratch:
    out = Path(scratch)
    write_parts(out)

    for dataset in fl.read(out / "parquet"), fl.read_text(out / "text", parse=parse_line):
        loader = dataset.shuffle(seed=0).to_torch(batch_size=1024)
        for epoch in range(3):
            batches = list(loader)
            ids = [number for batch in batches for number in batch["id"].tolist()]
            assert sorted(ids) == list(range(10_000))
            print(f"epoch {epoch}: features {tuple(batches[0]['features'].shape)}, first ids {ids[:4]}")
