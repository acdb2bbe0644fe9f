"""A recipe as an IterableDataset, for torch's own DataLoader."""

from __future__ import annotations

import os
import uuid
import weakref
from dataclasses import dataclass
from typing import Any

import cloudpickle
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torch.utils.data.dataloader import _BaseDataLoaderIter

from feedline.adapters.torch.epochs import EpochRecord
from feedline.adapters.torch.passes import Pass, Prepared, Seat
from feedline.core.arguments import whole_number
from feedline.core.errors import FeedlineError
from feedline.core.recipe import Recipe
from feedline.core.stats import Stats
from feedline.feed.batching import Former
from feedline.feed.callers import callers
from feedline.feed.lightning import find_fit
from feedline.feed.options import FeedOptions
from feedline.feed.schedule import Sharing

_datasets: weakref.WeakSet[TorchDataset] = weakref.WeakSet()
_names: weakref.WeakKeyDictionary[_BaseDataLoaderIter, str] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class _Batching:
    """What a DataLoader does with the values that it gets from us."""

    size: int | None = None
    drop_last: bool = False


@dataclass
class _Briefing:
    """What the parent tells a set of workers as it starts them. `name` is theirs alone."""

    name: str
    rank: tuple[int, int]
    batching: _Batching
    passes: int = 0


class TorchDataset(IterableDataset[Any]):
    """Rows or batches for a DataLoader with any number of workers. Each pass over it is the next epoch.

    dataset = fl.read("out/").shuffle(seed=0).to_torch_dataset(batch_size=256)
    for batch in DataLoader(dataset, batch_size=None, num_workers=4): ...
    """

    def __init__(self, recipe: Recipe, options: FeedOptions, former: Former) -> None:
        self._options, self._counted = options, recipe.known_counts
        if (rank := options.settled_rank()) is not None:
            self._sharing(rank[1], _Batching())
        self._prepared = Prepared(recipe, former, rows=options.batch_size is None)
        self._record = EpochRecord(options.epoch)
        self._briefing: _Briefing | None = None
        _datasets.add(self)

    def __iter__(self) -> Pass:
        if (info := get_worker_info()) is None:
            loader, name = self._calling_loader(), uuid.uuid4().hex
            self._begin(name, loader)
            rank, world_size = self._options.find_rank()
            seat = Seat(self._sharing(world_size, _batching(loader)), rank)
        else:
            briefing = self._briefing = self._briefing or _Briefing(
                str(info.seed - info.id), self._options.find_rank(), _Batching()
            )
            name, briefing.passes = f"{briefing.name} {briefing.passes}", briefing.passes + 1
            rank, world_size = briefing.rank
            seat = Seat(self._sharing(world_size, briefing.batching), rank, info.id, info.num_workers)
        return Pass(self._prepared, seat, self._record, name, in_worker=info is not None)

    def __len__(self) -> int:
        """The rows, or the batches if it has a batch size, that this rank gets in an epoch."""
        loader, (rank, world_size) = self._calling_loader(), self._options.find_rank()
        workers = max(loader.num_workers, 1) if loader is not None else 1
        seat = Seat(self._sharing(world_size, _batching(loader)), rank, 0, workers)
        if (plan := self._prepared.schedule(seat)) is None:
            raise TypeError("The length is not known: add cache() after any filter, flat_map, parser or skipping.")
        if not self._prepared.rows:
            return plan.steps
        # A DataLoader divides this by its batch size, which would miss the second of two short batches.
        return plan.position(plan.steps) - plan.start + (len(plan.tail) == 2)

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. Persistent workers follow it too."""
        self._own_record().choose(whole_number(epoch, "epoch"))

    def stats(self) -> Stats:
        """The `rows`, `batches`, `skipped` and `dropped` of the latest pass, over the workers that have ended."""
        return Stats(**self._own_record().totals())

    def __getstate__(self) -> dict[str, Any]:
        self._brief_workers()
        return self.__dict__ | {"_prepared": cloudpickle.dumps(self._prepared)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_prepared": cloudpickle.loads(state["_prepared"])}
        _datasets.add(self)

    def _sharing(self, world_size: int, batching: _Batching) -> Sharing:
        options = self._options
        if not self._counted and world_size > 1 and options.shard == "even":
            raise FeedlineError(
                f"Row counts are not known here, and a DataLoader's workers cannot agree with the other ranks on where "
                f"an epoch ends, so the {world_size} ranks would take unequal steps. Add cache() after the stages that "
                'change counts, use to_torch(), or pass shard="exact" for validation.'
            )
        if options.batch_size is None:
            return Sharing(batching.size, world_size, options.shard, batching.drop_last)
        if batching.size is not None:
            raise ValueError(
                f"This dataset gives whole batches of {options.batch_size}, which the DataLoader would stack again. "
                "Pass batch_size=None to the DataLoader."
            )
        return Sharing(options.batch_size, world_size, options.shard, options.drop_last)

    def _own_record(self) -> EpochRecord:
        """Ranks that were forked or spawned with this dataset each count their own passes."""
        if self._record.owner != os.getpid() and get_worker_info() is None:
            self._record = self._record.copy()
        return self._record

    def _begin(self, name: str, loader: DataLoader[Any] | None) -> None:
        record = self._own_record()
        if loader is not None and (fit := find_fit(loader)):
            record.suggest(self._options.epoch + fit.epoch)
        record.join(name)

    def _calling_loader(self) -> DataLoader[Any] | None:
        """The DataLoader that is calling, unless another dataset stands between and may change the counts."""
        loader = _caller(DataLoader)
        return loader if loader is not None and loader.dataset is self else None

    def _brief_workers(self) -> None:
        """Called in the parent, whenever this object is about to be copied to another process."""
        self._briefing = None
        if (iterator := _caller(_BaseDataLoaderIter)) is not None:
            name, loader = _names.setdefault(iterator, uuid.uuid4().hex), self._calling_loader()
            self._own_record()
            if loader is not None:  # now, so that a set_epoch() that follows cannot race with the workers
                self._begin(f"{name} 0", loader)
            self._briefing = _Briefing(name, self._options.find_rank(), _batching(loader))


def _caller(kind: type) -> Any:
    return next((caller for caller in callers("torch.utils.data", "torchdata") if isinstance(caller, kind)), None)


def _batching(loader: DataLoader[Any] | None) -> _Batching:
    return _Batching() if loader is None else _Batching(loader.batch_size, loader.drop_last)


def _before_fork() -> None:
    for dataset in list(_datasets):
        dataset._brief_workers()


os.register_at_fork(before=_before_fork)
