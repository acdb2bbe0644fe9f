"""The Loader: one rank's batches, epoch after epoch, and the only holder of the position."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

from feedline.core import pools
from feedline.core.derived import shareable
from feedline.core.errors import FeedlineError, StateError
from feedline.core.executor import executor_named
from feedline.core.once import once
from feedline.core.parcel import SOURCE_MARK, Mark, Parcel
from feedline.core.pipeline import Pipeline, Run
from feedline.core.recipe import Recipe
from feedline.core.sizes import BLOCK_SIZE
from feedline.core.stats import Stats
from feedline.core.steps import with_columns
from feedline.core.threads import Ahead, Stopped
from feedline.feed import schedule
from feedline.feed.batching import AsReturned, Cut, Former, as_they_come, cut_batches
from feedline.feed.direct import direct_steps
from feedline.feed.position import Position, from_state, summarise, to_state
from feedline.feed.ranks import find_rank
from feedline.feed.schedule import Schedule, Sharing

_CUTS_AHEAD = 8

Step = tuple[Any, int, Mark]
"""A batch, its rows, and the mark to resume from after it."""


class Agreement(Protocol):
    def __call__(self, steps: Iterator[Step], stats: Stats, world_size: int) -> Iterator[Step]:
        """Only as many steps as every rank has. The rest are counted as dropped."""


@dataclass(frozen=True)
class FeedOptions:
    batch_size: int | None
    drop_last: bool = False
    shard: str = "even"
    rank: int | None = None
    world_size: int | None = None
    epoch: int = 0

    def __post_init__(self) -> None:
        if self.batch_size is not None and self.batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {self.batch_size}.")
        if self.shard not in ("even", "exact", "none"):
            raise ValueError(f'shard must be "even", "exact" or "none", not {self.shard!r}.')
        if self.rank is not None and self.world_size is not None:
            find_rank(self.rank, self.world_size)


class Loader:
    """Batches for this rank. Each pass over it is the next epoch, and its state resumes at the very next batch.

    loader = dataset.shuffle(seed=0).to_torch(batch_size=256)
    for batch in loader: ...
    loader.load_state_dict(checkpoint["data"])      # saved earlier from loader.state_dict()
    """

    def __init__(
        self,
        recipe: Recipe,
        options: FeedOptions,
        former: Former,
        agreement: Agreement,
        deliver: Callable[[Iterator[Step]], Iterator[Step]] | None = None,
    ) -> None:
        self._recipe, self._options, self._former = recipe, options, former
        self._agreement, self._deliver = agreement, deliver
        self._counted = recipe.known_counts and options.batch_size is not None
        self._position = Position(options.epoch)
        self._used = self._loaded = False
        self._pipelines: dict[bool, Pipeline] = {}
        self._run: Run | None = None
        for stage in recipe.stages:
            pools.check(stage, recipe.options)
        self._set_finalizer()

    def __iter__(self) -> Iterator[Any]:
        self._stop()
        if self._used:
            self._position = Position(self._position.epoch + 1)
        self._used, self._loaded = True, False
        if self._position.finished:
            return
        rank, sharing = self._sharing()
        position = self._position = self._moved(self._position, rank, sharing)
        if position.rows:
            self._recipe.source.check_resuming()
        run = self._run = Run(self._pipeline(sharing), position.epoch)
        with closing(run):
            try:
                for batch, rows, mark in self._steps(run, position, rank, sharing):
                    position.mark = mark
                    position.step += 1
                    position.rows += rows
                    run.stats.rows += rows
                    run.stats.batches += 1
                    yield batch
                    if run.closed:
                        raise Stopped
            except Stopped:
                raise FeedlineError("This pass was ended by close(), or by another pass over its loader.") from None
        position.finished = True

    def __len__(self) -> int:
        """The batches that this rank gets in a whole epoch."""
        if not self._counted:
            raise TypeError(
                "The number of batches is not known: it needs a batch_size, and cache() after any filter, flat_map, "
                "parser or skipped records."
            )
        rank, sharing = self._sharing()
        return schedule.schedule(self._pipeline(sharing).total(), sharing, rank).steps

    def __bool__(self) -> bool:
        return True

    @property
    def epoch(self) -> int:
        """The epoch under way or, once that has ended, the next."""
        return self._position.epoch + self._position.finished

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. A loaded state of that same epoch is kept."""
        if not self._loaded or epoch != self._position.epoch:
            self._position, self._loaded = Position(epoch), False
        self._used = False

    def state_dict(self) -> dict[str, Any]:
        """Small JSON that describes the batches received so far."""
        position = self._position
        if self._counted:  # the same on every rank
            alone = position.sharing is not None and position.sharing.world_size == 1
            own = (position.rows, position.mark[:SOURCE_MARK]) if alone else (0, ())
            position = replace(position, rank=None, rows=own[0], mark=own[1])
        return to_state(position, self._summary())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass continue where the state was saved."""
        position = from_state(state, self._summary())
        if position.sharing and not position.finished and self._counted != (position.rank is None):
            raise StateError("This state and this loader differ in whether they have a batch_size.")
        self._stop()
        # After an epoch's end the next pass is the next epoch, unless set_epoch asks for the rest of this one.
        self._position, self._used, self._loaded = position, position.finished, True

    def stats(self) -> Stats:
        """Rows, times and the bottleneck of the latest pass."""
        return self._run.tick() if self._run else Stats()

    def close(self) -> None:
        """Stop all work and let the workers go. Another pass starts them again."""
        self._stop()
        _close(self._pipelines)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return (
            f"<Loader of {self._recipe.source.describe()}: batch_size={self._options.batch_size}, epoch {self.epoch}>"
        )

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_run": None, "_pipelines": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        self._set_finalizer()

    def _set_finalizer(self) -> None:
        weakref.finalize(self, _close, self._pipelines)

    def _stop(self) -> None:
        if self._run:
            self._run.close()

    @once
    def _summary(self) -> dict[str, Any]:
        return summarise(self._recipe)

    def _sharing(self) -> tuple[int, Sharing]:
        options = self._options
        rank, world_size = (0, 1) if options.shard == "none" else find_rank(options.rank, options.world_size)
        return rank, Sharing(options.batch_size, world_size, options.shard, options.drop_last)

    def _pipeline(self, sharing: Sharing) -> Pipeline:
        in_shares = not self._counted and sharing.world_size > 1 and not self._recipe.source.sharded
        if in_shares not in self._pipelines:
            if in_shares:
                self._recipe.source.check_sharing()
            recipe = shareable(self._recipe) if in_shares else self._recipe
            self._pipelines[in_shares] = Pipeline(with_columns(recipe) if self._former.needs_columns else recipe)
        return self._pipelines[in_shares]

    def _moved(self, position: Position, rank: int, sharing: Sharing) -> Position:
        """The position as this rank and sharing will continue it."""
        old = position.sharing
        if old is None or (not self._counted and (position.rank, old.world_size) == (rank, sharing.world_size)):
            return replace(position, sharing=sharing, rank=rank)
        if not self._counted:
            raise StateError(
                f"This state is that of rank {position.rank} of {old.world_size}, but this is rank {rank} of "
                f"{sharing.world_size}. Row counts are not known here, so each rank must load its own; after "
                "cache(), one state serves any number of ranks."
            )
        if old == sharing or old.world_size == sharing.world_size == 1:
            return replace(position, sharing=sharing)
        spans = [(0, self._pipeline(sharing).total())] if position.spans is None else position.spans
        if old.world_size == 1:
            return Position(position.epoch, sharing, schedule.select(spans, position.rows, schedule.length(spans)))
        return Position(position.epoch, sharing, schedule.remaining(spans, old, position.step))

    def _parcels(
        self, run: Run, position: Position, rank: int, sharing: Sharing
    ) -> tuple[Iterator[Parcel], Schedule | None]:
        if not self._counted:
            share = (0, 1) if self._recipe.source.sharded else (rank, sharing.world_size)
            return run.share(*share, position.rows, position.mark), None
        if position.spans is None and sharing.world_size == 1:  # alone, there is no need to count first
            return run.intervals([(position.rows, None)], position.mark), None
        spans = [(0, run.pipeline.total())] if position.spans is None else position.spans
        if sharing.world_size == 1:
            return run.intervals(schedule.select(spans, position.rows, schedule.length(spans))), None
        plan = schedule.schedule(schedule.length(spans), sharing, rank)
        run.stats.dropped += plan.dropped
        plan = plan.between(min(position.step, plan.steps), plan.steps)
        return run.intervals(schedule.select(spans, plan.start, plan.stop)), plan

    def _steps(self, run: Run, position: Position, rank: int, sharing: Sharing) -> Iterator[Step]:
        source = self._recipe.source
        untouched = source.batched and not self._recipe.stages and isinstance(self._former, AsReturned)
        if untouched and (source.sharded or sharing.world_size == 1):
            steps = direct_steps(run, position.rows)
        else:
            steps = self._made_steps(run, position, rank, sharing)
        if not self._counted and sharing.world_size > 1 and sharing.shard == "even":
            steps = self._agreement(steps, run.stats, sharing.world_size)
        return self._deliver(steps) if self._deliver else steps

    def _made_steps(self, run: Run, position: Position, rank: int, sharing: Sharing) -> Iterator[Step]:
        parcels, plan = self._parcels(run, position, rank, sharing)
        if sharing.batch_size is None:
            cuts = as_they_come(parcels, self._former)
        else:
            cuts = cut_batches(parcels, self._former, sharing.batch_size, plan, sharing.drop_last, run.stats)
        options = self._recipe.options
        if executor_named(options.executor).concurrent:
            max_bytes = min(options.memory // 16, 2 * BLOCK_SIZE)
            cuts = run.own(Ahead("batcher", cuts, lambda cut: cut.nbytes, _CUTS_AHEAD, max_bytes))
        return _unpacked(cuts, run.stats)


def _unpacked(cuts: Iterable[Cut], stats: Stats) -> Iterator[Step]:
    since = time.perf_counter()
    for cut in cuts:
        stats.waiting_seconds += time.perf_counter() - since
        for batch in cut.batches:
            yield batch, cut.rows, cut.mark
        since = time.perf_counter()
    stats.waiting_seconds += time.perf_counter() - since


def _close(pipelines: dict[bool, Pipeline]) -> None:
    for pipeline in pipelines.values():
        pipeline.close()
