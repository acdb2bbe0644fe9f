"""One file of interleaved events becomes one sample per user, with labels from a second file."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from torch.utils.data import DataLoader

import feedline as fl


def write_files(folder: Path) -> None:
    rng = np.random.default_rng(0)
    events = {"userid": rng.integers(0, 40, 2000), "t": rng.permutation(2000)}
    events |= {name: rng.random(2000, np.float32) for name in ("f0", "f1", "f2")}
    pq.write_table(pa.table(events), folder / "events.parquet")
    (folder / "label.csv").write_text("userid,label\n" + "".join(f"{user},{user % 3}\n" for user in range(40)))


def as_list(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return rows


def main(folder: Path) -> None:
    write_files(folder)

    users = (
        fl.read_parquet(folder / "events.parquet")
        .stack(x=["f0", "f1", "f2"])
        .group_by("userid", order_by="t")
        .join(fl.read_csv(folder / "label.csv"), on="userid")
        .shuffle(seed=0)
    )
    print(users.explain())

    batches = list(users.to_torch(batch_size=4, pad={"x": 0, "t": 0}))
    assert sorted(user for batch in batches for user in batch["userid"].tolist()) == list(range(40))
    print(f"x {tuple(batches[0]['x'].shape)}, steps {batches[0]['x_length'].tolist()}")

    loader = DataLoader(users.to_torch_dataset(), batch_size=4, num_workers=2, collate_fn=as_list)
    assert sorted(row["userid"] for batch in loader for row in batch) == list(range(40))


if __name__ == "__main__":  # a DataLoader's workers may import this file
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
