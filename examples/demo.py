"""Train a small classifier from a folder of Parquet parts that are sorted by label, as Spark might leave them.

The data is the UCI handwritten digits (Alpaydin and Kaynak) that scikit-learn ships.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from rich.progress import track
from sklearn.datasets import load_digits

import feedline as fl

EPOCHS = 20
PIXELS = [f"pixel{number}" for number in range(64)]


def write_parts(folder: Path) -> None:
    """Writes train/label=0/part-00000 and so on, with every fifth image under test/."""
    images, labels = load_digits(return_X_y=True)
    held_out = np.arange(len(labels)) % 5 == 0
    for name, chosen in ("train", ~held_out), ("test", held_out):
        for label in range(10):
            part = folder / name / f"label={label}" / "part-00000"
            part.parent.mkdir(parents=True)
            pq.write_table(pa.table(list(images[chosen & (labels == label)].T.astype("float32") / 16), PIXELS), part)
        (folder / name / "_SUCCESS").touch()


def train_and_score(folder: Path) -> None:
    train = fl.read(folder / "train").stack(x=PIXELS).shuffle(seed=0).to_torch(batch_size=64)
    test = fl.read(folder / "test").stack(x=PIXELS).to_torch(batch_size=256)

    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)

    rows, started = 0, time.perf_counter()
    for _ in track(range(EPOCHS), "Training"):
        for batch in train:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch["x"]), batch["label"]).backward()
            optimizer.step()
            rows += len(batch["label"])
    print(f"{rows:,} rows at {rows / (time.perf_counter() - started):,.0f} rows per second, training included")

    with torch.no_grad():
        right = torch.cat([model(batch["x"]).argmax(1) == batch["label"] for batch in test])
    print(f"Held-out accuracy: {right.float().mean():.1%} of {len(right)} images")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_parts(Path(scratch))
        train_and_score(Path(scratch))
