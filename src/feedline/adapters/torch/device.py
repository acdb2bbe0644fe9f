"""Moving batches to a device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch

from feedline.feed.loader import Step


def delivery(device: Any) -> Callable[[Iterator[Step]], Iterator[Step]]:
    return partial(_copied, torch.device(device))


def _copied(device: torch.device, steps: Iterator[Step]) -> Iterator[Step]:
    return ((_each_tensor(batch, lambda tensor: tensor.to(device)), rows, mark) for batch, rows, mark in steps)


def _each_tensor(batch: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    if isinstance(batch, Mapping):
        return {name: _each_tensor(value, change) for name, value in batch.items()}
    return change(batch) if isinstance(batch, torch.Tensor) else batch
