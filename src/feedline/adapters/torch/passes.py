"""One DataLoader worker's share of one epoch, and its position in it."""

from __future__ import annotations

import copy
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from feedline.adapters.torch.epochs import EpochRecord
from feedline.adapters.torch.packing import in_shared_memory
from feedline.core.derived import shareable
from feedline.core.errors import FeedlineWarning, StateError
from feedline.core.executor import executor_named
from feedline.core.pipeline import Pipeline, Run
from feedline.core.pools import Pools
from feedline.core.recipe import Recipe
from feedline.core.steps import with_columns
from feedline.feed.batching import Cut, Former, as_they_come, cut_batches
from feedline.feed.portions import schedule_for_rows, worker_rows, worker_steps
from feedline.feed.position import Position, from_state, summarise, to_state
from feedline.feed.schedule import Schedule, Sharing, schedule
from feedline.feed.steps import steps_of


@dataclass(frozen=True)
class Seat:
    """One reader's place among all that share an epoch."""

    sharing: Sharing
    rank: int
    worker: int = 0
    workers: int = 1


class Prepared:
    """A recipe with its counting, scans and plans done, so that no worker repeats them. It gives `rows` or batches."""

    def __init__(self, recipe: Recipe, former: Former, rows: bool) -> None:
        self.former, self.rows, self.summary = former, rows, summarise(recipe)
        self.source = recipe.source
        recipe = recipe if recipe.known_counts else shareable(recipe)
        self._template = Pipeline(with_columns(recipe) if former.needs_columns else recipe)
        self.total = self._template.total() if recipe.known_counts else None
        self._template.windows()
        recipe.source.prepare()
        self._idle: list[Pipeline] = []

    def schedule(self, seat: Seat) -> Schedule | None:
        """The steps of the seat's rank, if counts are known."""
        if self.total is None:
            return None
        if self.rows:
            return schedule_for_rows(self.total, seat.sharing, seat.rank, seat.workers)
        return schedule(self.total, seat.sharing, seat.rank)

    @contextmanager
    def pipeline(self, workers: int) -> Iterator[Pipeline]:
        """One for a pass alone, with its part of the threads and memory. A window's limit stays the whole `memory`."""
        if self._idle:
            pipeline = self._idle.pop()
        else:
            pipeline = copy.copy(self._template)
            pipeline.pools = Pools()
            weakref.finalize(pipeline, pipeline.pools.close)
        options = self._template.recipe.options
        if workers > 1:
            threads = max((options.workers or executor_named("threads").capacity()) // workers, 1)
            options = replace(options, workers=threads, memory=options.memory // workers)
        pipeline.recipe = replace(pipeline.recipe, options=options)
        try:
            yield pipeline
        finally:
            self._idle.append(pipeline)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_idle": []}


class Pass:
    """The iterator of a TorchDataset. Its state is what torchdata's StatefulDataLoader saves for each worker."""

    def __init__(self, prepared: Prepared, seat: Seat, record: EpochRecord, name: str, in_worker: bool) -> None:
        self._prepared, self._seat, self._record, self._name = prepared, seat, record, name
        alike_on_all_ranks = prepared.total is not None and seat.sharing.shard == "even"
        self._position = Position(record.join(name), seat.sharing, rank=None if alike_on_all_ranks else seat.rank)
        self._finish = in_shared_memory if in_worker and not prepared.rows else None
        self._start()

    def __iter__(self) -> Pass:
        return self

    def __next__(self) -> Any:
        return next(self._values)

    def state_dict(self) -> dict[str, Any]:
        seat, position = self._seat, self._position
        if self._prepared.total is not None:
            step = -(-position.step // (seat.sharing.batch_size or 1)) if self._prepared.rows else position.step
            position = Position(position.epoch, seat.sharing, step=step, rank=position.rank)
        return to_state(position, self._prepared.summary) | {"worker": self._layout()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        position, here = from_state(state, self._prepared.summary), self._position
        was = {"worker": state.get("worker"), "rank": position.rank, **vars(position.sharing or Sharing(None))}
        now = {"worker": self._layout(), "rank": here.rank, **vars(self._seat.sharing)}
        if was != now:
            details = "; ".join(f"{key}: was {was[key]}, is now {now[key]}" for key in now if was[key] != now[key])
            raise StateError(
                f"A DataLoader's state resumes only with the same workers, ranks and batches. What differs: {details}. "
                "The state of to_torch() allows them to change."
            )
        if self._prepared.total is not None and self._prepared.rows:
            position.step *= self._seat.sharing.batch_size or 1
        if position.rows:
            self._prepared.source.check_resuming()
        self._position = position
        self._record.resume(self._name, position.epoch)
        self._start()

    def _layout(self) -> str:
        return f"{self._seat.worker} of {self._seat.workers}, giving {'rows' if self._prepared.rows else 'batches'}"

    def _start(self) -> None:
        # The generator must not refer to this object, so that dropping a pass stops its threads at once.
        self._values = _values(self._prepared, self._seat, self._position, self._record, self._name, self._finish)


def _values(
    prepared: Prepared,
    seat: Seat,
    position: Position,
    record: EpochRecord,
    name: str,
    finish: Callable[[Any], Any] | None,
) -> Iterator[Any]:
    """Rows or batches from `position` on. Its `step` counts them."""
    if position.finished:
        return
    plan, rows_before, steps_before = prepared.schedule(seat), position.rows, position.step
    if plan and plan.dropped and seat.worker == 0:
        record.add(name, dropped=plan.dropped)
        if not seat.sharing.drop_last:
            _warn_of_dropped(seat.rank, plan.dropped)
    with prepared.pipeline(seat.workers) as pipeline, closing(Run(pipeline, position.epoch)) as run:
        for value, rows, mark in steps_of(_cuts(prepared, seat, plan, position, run), run):
            position.mark = mark
            position.step += 1
            position.rows += rows
            yield finish(value) if finish else value
    position.finished = True
    rows, batches = position.rows - rows_before, 0 if prepared.rows else position.step - steps_before
    record.add(name, rows=rows, batches=batches, skipped=run.stats.skipped, dropped=run.stats.dropped)


def _cuts(prepared: Prepared, seat: Seat, plan: Schedule | None, position: Position, run: Run) -> Iterator[Cut]:
    sharing = seat.sharing
    if plan is None:
        rank, ranks = (0, 1) if prepared.source.sharded else (seat.rank, sharing.world_size)
        parcels = run.share(rank * seat.workers + seat.worker, ranks * seat.workers, position.rows, position.mark)
    else:
        if prepared.rows:
            start, stop = worker_rows(plan, seat.worker, seat.workers)
            start += position.step
        else:
            plan = worker_steps(plan, seat.worker, seat.workers)
            plan = plan.between(min(position.step, plan.steps), plan.steps)
            start, stop = plan.start, plan.stop
        parcels = run.intervals([(start, stop)] if start < stop else [])
    if prepared.rows:
        return (replace(cut, rows=1) for cut in as_they_come(parcels, prepared.former))
    return cut_batches(parcels, prepared.former, sharing.batch_size or 1, plan, sharing.drop_last, run.stats)


def _warn_of_dropped(rank: int, rows: int) -> None:
    warnings.warn(
        f"Rank {rank} leaves out {rows} of its rows in each epoch, so as to take the same number of steps as the "
        "others. To lose none, give to_torch_dataset() a batch_size above 1, and the DataLoader batch_size=None.",
        FeedlineWarning,
        stacklevel=2,
    )
