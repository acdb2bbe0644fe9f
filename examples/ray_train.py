"""Train on two Ray Train workers, with cached preprocessing, fresh noise each epoch and a checkpoint of the loader."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl

ROWS, EPOCHS = 2048, 2


def standardise(batch):
    return {**batch, "x": (batch["x"] - 50) / 10}


def add_noise(batch, rng):
    return {**batch, "x": batch["x"] + rng.normal(0, 0.01, batch["x"].shape).astype("float32")}


def train(config):
    import ray.train.torch
    import torch

    model = ray.train.torch.prepare_model(torch.nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loader = config["dataset"].to_torch(batch_size=64)  # it finds its rank and the world size by itself
    if checkpoint := ray.train.get_checkpoint():  # after a failure
        with checkpoint.as_directory() as folder:
            model.load_state_dict(torch.load(Path(folder, "model.pt")))
            loader.load_state_dict(json.loads(Path(folder, "loader.json").read_text()))

    while loader.epoch < EPOCHS:
        seen = torch.zeros(ROWS)
        for batch in loader:
            loss = torch.nn.functional.mse_loss(model(batch["x"])[:, 0], batch["y"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            seen.index_add_(0, batch["id"], torch.ones(len(batch["id"])))
        torch.distributed.all_reduce(seen)
        assert (seen == 1).all(), "between them, the ranks see each row once"

        with tempfile.TemporaryDirectory() as folder:
            torch.save(model.state_dict(), Path(folder, "model.pt"))
            Path(folder, "loader.json").write_text(json.dumps(loader.state_dict()))  # the same on every rank
            first = ray.train.get_context().get_world_rank() == 0
            ray.train.report({"loss": loss.item()}, ray.train.Checkpoint.from_directory(folder) if first else None)


def start_private_cluster(folder):
    """On a real cluster, this is `ray.init()`, and `folder` is one that all nodes share."""
    # Without this file in HOME, Ray asks cloud metadata servers where it runs, even with usage stats off.
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(HOME=folder, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    # Ray Train polls the dashboard's port even when it is off, and torch asks DNS for the name of each peer.
    os.environ.update(RAY_API_SERVER_ADDRESS="http://", RES_OPTIONS="attempts:0")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if os.uname().sysname == "Linux" else "lo0"
    import ray

    ray.init(address="local", num_cpus=2, include_dashboard=False, log_to_driver=False, _temp_dir=folder)
    return ray


def main(folder):
    a, b = np.random.default_rng(0).normal(50, 10, (2, ROWS)).astype("float32")
    pq.write_table(pa.table({"id": np.arange(ROWS), "a": a, "b": b, "y": (a - b) / 10}), f"{folder}/data.parquet")

    ray = start_private_cluster(folder)
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    raw = fl.read_parquet(f"{folder}/data.parquet").stack(x=["a", "b"]).with_options(executor="ray")
    cached = raw.map_batches(standardise).cache(f"{folder}/cache")
    cached.run()  # fills the cache on the cluster, before the trainers take its CPUs
    dataset = cached.shuffle(seed=0).augment_batches(add_noise, seed=0).with_options(executor="threads")

    result = TorchTrainer(
        train,
        train_loop_config={"dataset": dataset},
        scaling_config=ScalingConfig(num_workers=2),
        run_config=RunConfig(storage_path=f"{folder}/runs"),
    ).fit()
    assert result.metrics["loss"] < 0.01

    loader = dataset.batches(64)
    loader.load_state_dict(json.loads(Path(result.checkpoint.path, "loader.json").read_text()))
    print(f"Loss {result.metrics['loss']:.4f}. The checkpoint resumes at epoch {loader.epoch}.")
    ray.shutdown()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        main(temporary)
