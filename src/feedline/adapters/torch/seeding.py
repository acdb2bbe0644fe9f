"""Reproducible use of transforms that draw from torch's global generator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core.once import ProcessLock

_generator_lock = ProcessLock()


class TorchSeeded:
    """A function for `augment` that calls `transform` with torch's global CPU generator seeded from `rng`.

    `transform` gets the value in `column`, which its result replaces, or with no column the whole row or batch. Calls
    take turns within a process. If another thread draws from that generator meanwhile, pass `executor="processes"`.

        dataset.augment(fl.TorchSeeded(random_crop, column="image"), seed=0)
    """

    def __init__(self, transform: Callable[[Any], Any], column: str | None = None) -> None:
        if not callable(transform):
            raise TypeError(f"Expected a transform to call, not {transform!r}.")
        self.transform, self.column = transform, column

    def __call__(self, row: Any, rng: np.random.Generator) -> Any:
        import torch

        value, generator = row if self.column is None else row[self.column], torch.default_generator
        with _generator_lock:
            before = generator.get_state()
            generator.manual_seed(int(rng.integers(2**63)))  # torch.manual_seed would also seed every GPU
            try:
                result = self.transform(value)
            finally:
                generator.set_state(before)
        return result if self.column is None else {**row, self.column: result}
