"""An existing DataLoader, a pool of models and CPU post-processing, all at work at once."""

import tempfile

import torch
from torch.utils.data import DataLoader

import feedline as fl


class Model:
    """Each worker builds one. With num_gpus=, it would move its weights and its input to "cuda"."""

    def __init__(self, weights: torch.Tensor) -> None:
        self.weights = weights

    @torch.no_grad()
    def __call__(self, batch: list[torch.Tensor]) -> dict[str, object]:
        (features,) = batch
        return {"scores": (features @ self.weights).numpy()}


def postprocess(batch: dict) -> dict[str, object]:
    """Pure Python, which threads could not run side by side."""
    labels = [max(range(len(scores)), key=scores.__getitem__) for scores in batch["scores"].tolist()]
    return {"id": batch["id"], "label": labels}


torch.manual_seed(0)
features, weights = torch.randn(2000, 16), torch.randn(16, 5)
names = [f"sample-{number}" for number in range(2000)]
my_loader = DataLoader(list(zip(names, features)), batch_size=100)

with tempfile.TemporaryDirectory() as folder:
    stats = (
        fl.from_dataloader(my_loader, names=["id", "features"])
        .map_batches(Model, init_args=[weights], workers=2, keep=["id"])
        .map_batches(postprocess, workers=2, executor="processes")
        .write_parquet(folder)
    )
    print(stats)

    serial = torch.cat([(batch @ weights).argmax(1) for _, batch in my_loader])
    assert list(fl.read(folder).rows()) == [{"id": name, "label": label} for name, label in zip(names, serial.tolist())]
