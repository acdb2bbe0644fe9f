"""What a loader must know of a Lightning Trainer that is reading it.

Resuming from the end of an epoch, Lightning loads no loader's state, and it tells the epoch only to samplers, after it
may have begun to read. From a loader with no length it takes one batch more than it has trained on.
"""

from __future__ import annotations

import weakref
from typing import Any

from feedline.feed.callers import callers


class Fit:
    """A `Trainer.fit` that is beginning a pass over a loader, for its epoch `epoch`."""

    def __init__(self, loop: Any, fetcher: Any) -> None:
        self.epoch: int = loop.epoch_progress.current.processed + _will_skip_to_next_epoch(loop)
        self._fetcher = weakref.ref(fetcher)

    @property
    def holds_a_batch(self) -> bool:
        """Whether the latest batch that Lightning took has yet to reach the model."""
        return bool(getattr(self._fetcher(), "batches", None))


def find_fit(loader: object) -> Fit | None:
    """The fit that is asking this very loader for batches, if one is."""
    found = list(callers("lightning.pytorch.loops", "pytorch_lightning.loops"))
    fetcher = next((caller for caller in found if hasattr(caller, "combined_loader")), None)
    loop = next((caller for caller in found if hasattr(caller, "epoch_progress")), None)
    if fetcher is None or loop is None or not any(each is loader for each in fetcher.combined_loader.flattened):
        return None
    return Fit(loop, fetcher)


def _will_skip_to_next_epoch(loop: Any) -> bool:
    """Whether its checkpoint was saved on an epoch's last batch, and it has not yet moved its counters on."""
    epochs, batches = loop.epoch_progress.total, loop.epoch_loop.batch_progress
    on_last_batch = batches.is_last_batch and batches.total.completed < batches.total.processed
    return bool(loop.restarting and on_last_batch and epochs.processed < epochs.started)
