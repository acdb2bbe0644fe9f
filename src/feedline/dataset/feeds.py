"""The Dataset methods that feed a training loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypedDict, Unpack

import pyarrow as pa

from feedline.core.columns import Formatter as NumpyFormatter
from feedline.core.columns import FormOptions
from feedline.core.stats import Stats
from feedline.dataset.base import Base
from feedline.feed.batching import AsReturned, Collated, Formatted, Formatter, Former
from feedline.feed.loader import FeedOptions, Loader, Step
from feedline.stages.batches import passing_on


class BatchOptions(TypedDict, total=False):
    """The options of every feed."""

    drop_last: bool
    pad: Any
    max_length: Any
    ragged: Any
    dtypes: Any
    collate: Callable[[list[Any]], Any] | None
    epoch: int
    shard: str
    rank: int | None
    world_size: int | None


class Feeds(Base):
    def batches(
        self, batch_size: int | None = None, batch_format: str | None = None, **options: Unpack[BatchOptions]
    ) -> Loader:
        """A Loader of dicts of NumPy arrays, or as `batch_format` ("numpy", "arrow", "pandas") says.

        With no `batch_size`, it passes on what the last stage returned. The options are those of `to_torch`.

            for batch in dataset.batches(1024):
                model.partial_fit(batch["x"], batch["y"])
        """
        NumpyFormatter(batch_format or "numpy", FormOptions(), pa.table({}))
        as_returned = batch_size is None and batch_format is None
        return self._loader(batch_size, partial(NumpyFormatter, batch_format or "numpy"), options, as_returned)

    def to_torch(self, batch_size: int | None, device: Any = None, **options: Unpack[BatchOptions]) -> Loader:
        """A Loader of dicts of tensors for this rank. Each pass over it is the next epoch.

        `pad`, `max_length`, `ragged` and `dtypes` shape the columns; `collate` makes batches from lists of rows
        instead. `shard` is "even" (all ranks take the same number of steps), "exact" (every row, for validation)
        or "none"; `rank` and `world_size` default to those of torch.distributed.

            loader = dataset.shuffle(seed=0).to_torch(batch_size=256, pad={"tokens": 0}, device="cuda")
            for batch in loader:
                loss = model(batch["tokens"], batch["tokens_length"])
        """
        from feedline.adapters.torch.device import delivery
        from feedline.adapters.torch.tensors import TorchFormatter

        return self._loader(batch_size, TorchFormatter, options, deliver=None if device is None else delivery(device))

    def to_ray(self) -> Any:
        """A lazy `ray.data.Dataset` of the first epoch's rows, in order. Its read tasks run this recipe.

        fl.read_tfrecord("records/").to_ray().groupby("label").count()
        """
        from feedline.adapters.ray import to_ray

        return to_ray(self._recipe)

    def _loader(
        self,
        batch_size: int | None,
        formatter: Callable[[FormOptions, pa.Table], Formatter],
        options: BatchOptions,
        as_returned: bool = False,
        deliver: Callable[[Iterator[Step]], Iterator[Step]] | None = None,
    ) -> Loader:
        left: dict[str, Any] = dict(options)
        forms = FormOptions(*(left.pop(name, None) for name in ("pad", "max_length", "ragged", "dtypes")))
        former: Former = Formatted(partial(formatter, forms), self._recipe.sample)
        recipe = self._recipe
        if collate := left.pop("collate", None):
            if forms != FormOptions():
                raise ValueError("collate= makes the whole batch, so pad=, ragged= and dtypes= cannot apply.")
            former = Collated(collate)
        elif as_returned and forms == FormOptions():
            former, recipe = AsReturned(former), passing_on(recipe)
        return Loader(recipe, FeedOptions(batch_size, **left), former, _agree, deliver)


def _agree(steps: Iterator[Step], stats: Stats, world_size: int) -> Iterator[Step]:
    from feedline.adapters.torch.agreement import agree

    return agree(steps, stats, world_size)
