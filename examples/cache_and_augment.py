"""Preprocessing done once, and augmentation done afresh each epoch."""

import tempfile
from pathlib import Path

import numpy as np

import feedline as fl


def add_noise(row, rng):
    return {**row, "x": row["x"] + rng.normal(0, 0.1, row["x"].shape).astype("float32")}


with tempfile.TemporaryDirectory() as temporary:
    folder = Path(temporary)
    features = np.random.default_rng(0).normal(100, 15, (1000, 4)).astype("float32")
    fl.from_items([{"id": number, "x": x} for number, x in enumerate(features)]).write_parquet(folder / "data")

    dataset = fl.read_parquet(folder / "data")
    scaler = fl.preprocessing.StandardScaler(["x"]).fit(dataset, cache=folder / "cache")
    train = dataset.map_batches(scaler).cache(folder / "cache").shuffle(seed=0).augment(add_noise, seed=0)
    print(train.explain())

    with train.batches(100) as loader:
        for epoch in range(3):
            rows = {number: x for batch in loader for number, x in zip(batch["id"], batch["x"])}
            print(f"epoch {epoch}: {len(rows)} rows; row 0 is {rows[0].round(2)}")

    scaler.save(folder / "scaler.json")
    print("served, row 0 is", fl.preprocessing.load(folder / "scaler.json")({"x": features[:1]})["x"][0].round(2))
