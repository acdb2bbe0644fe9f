"""Inference behind a DataLoader: the serial loop, Ray Data and Feedline. Start-up is inside the clock."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers import Epoch, import_ray, start_ray

BATCHES = 300
STEP_SECONDS = 0.02
IMAGES = 96


def waiting_model(batch: Any) -> Any:
    """Stands in for a GPU: it takes time, but no CPU."""
    time.sleep(STEP_SECONDS)
    return batch


def burning_postprocess(batch: Any) -> Any:
    until = time.thread_time() + STEP_SECONDS
    while time.thread_time() < until:
        sum(range(200))
    return batch


def _rows(batch: int, workers: int = 0) -> Any:
    import torch

    features = torch.rand(BATCHES * batch, 256, generator=torch.Generator().manual_seed(0))
    rows = torch.utils.data.StackDataset(id=torch.arange(len(features)), x=features)
    return torch.utils.data.DataLoader(rows, batch, num_workers=workers)


def _to_numpy(batch: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: np.asarray(values) for name, values in batch.items()}


def _model_step(batch: dict[str, Any]) -> dict[str, np.ndarray]:
    return _to_numpy(waiting_model(batch))


def serial_loop(_: Path, batch: int) -> Epoch:
    loader = _rows(batch)
    return lambda: (burning_postprocess(_model_step(inputs)) for inputs in loader)


def feedline_pipeline(_: Path, batch: int) -> Epoch:
    import feedline as fl

    modelled = fl.from_dataloader(_rows(batch)).map_batches(_model_step, workers=1)
    return modelled.map_batches(burning_postprocess, workers=2, executor="processes").batches


def ray_pipeline(_: Path, batch: int) -> Epoch:
    import_ray()
    loader = _rows(batch)
    return lambda: _on_ray(loader, _model_step, burning_postprocess, batch)


def _on_ray(loader: Any, model: Any, postprocess: Callable[[Any], Any], batch: int) -> Iterator[Any]:
    """Ray Data cannot take a DataLoader, so its batches are handed over as blocks."""
    import pyarrow as pa

    ray = start_ray()
    tables = [
        pa.table({"id": rows["id"], "x": pa.FixedShapeTensorArray.from_numpy_ndarray(rows["x"])})
        for rows in map(_to_numpy, loader)
    ]
    pool = ray.data.ActorPoolStrategy(size=1) if isinstance(model, type) else ray.data.TaskPoolStrategy(size=1)
    modelled = ray.data.from_arrow(tables).map_batches(model, batch_size=batch, compute=pool, num_cpus=0)
    yield from modelled.map_batches(postprocess, batch_size=batch).iter_batches(batch_size=batch)


def bare_dataloader(_: Path, batch: int) -> Epoch:
    loader = _rows(batch)
    return lambda: loader


def feedline_dataloader(_: Path, batch: int) -> Epoch:
    import feedline as fl

    return fl.from_dataloader(_rows(batch)).batches


class Photos:
    """JPEGs that are decoded and resized as they are asked for."""

    def __init__(self) -> None:
        import io

        from PIL import Image
        from sklearn.datasets import load_sample_images

        self._files = []
        for number, pixels in enumerate(load_sample_images().images * (IMAGES // 2)):
            self._files.append(io.BytesIO())
            Image.fromarray(pixels).rotate(number).save(self._files[-1], "JPEG")

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, number: int) -> dict[str, Any]:
        from PIL import Image

        pixels = np.asarray(Image.open(self._files[number]).resize((224, 224)), np.float32)
        return {"id": number, "x": np.ascontiguousarray((pixels / 127.5 - 1).transpose(2, 0, 1))}


class ResNet:
    def __init__(self) -> None:
        from transformers import ResNetForImageClassification

        self._model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()

    def __call__(self, batch: dict[str, Any]) -> dict[str, np.ndarray]:
        import torch

        with torch.inference_mode():
            return {"id": np.asarray(batch["id"]), "logits": self._model(torch.as_tensor(batch["x"])).logits.numpy()}


def top_classes(batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {"id": batch["id"], "answer": np.argsort(-batch["logits"], axis=1)[:, :5]}


def _photos(batch: int) -> Any:
    import torch

    ResNet()  # the download and the imports are outside the clock; loading the model again is inside
    return torch.utils.data.DataLoader(Photos(), batch)


def serial_resnet(_: Path, batch: int) -> Epoch:
    loader = _photos(batch)
    return lambda: map(top_classes, map(ResNet(), loader))


def feedline_resnet(_: Path, batch: int) -> Epoch:
    import feedline as fl

    return fl.from_dataloader(_photos(batch)).map_batches(ResNet).map_batches(top_classes).batches


def ray_resnet(_: Path, batch: int) -> Epoch:
    import_ray()
    loader = _photos(batch)
    return lambda: _on_ray(loader, ResNet, top_classes, batch)
