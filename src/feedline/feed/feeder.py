"""One rank's steps for one pass, from a position on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from feedline.core.parcel import Parcel
from feedline.core.pipeline import Run
from feedline.core.recipe import Recipe
from feedline.feed import schedule
from feedline.feed.batching import AsReturned, Former, as_they_come, cut_batches
from feedline.feed.direct import direct_steps
from feedline.feed.position import Position
from feedline.feed.schedule import Schedule, Sharing
from feedline.feed.steps import Agreement, Delivery, Step, steps_of


@dataclass(frozen=True)
class Feeder:
    """Reads a position and never moves it. `counted` says that every rank's steps follow from arithmetic."""

    recipe: Recipe
    former: Former
    agreement: Agreement
    delivery: Callable[[], Delivery] | None
    counted: bool

    def steps(self, run: Run, position: Position, rank: int, sharing: Sharing) -> Iterator[Step]:
        source, delivery = self.recipe.source, self.delivery() if self.delivery else None
        prepare = delivery.prepare if delivery else None
        untouched = source.batched and not self.recipe.stages and isinstance(self.former, AsReturned)
        if untouched and (source.sharded or sharing.world_size == 1):
            steps = direct_steps(run, position.rows)
            if prepare:
                steps = ((prepare(batch), rows, mark) for batch, rows, mark in steps)
        else:
            steps = self._made_steps(run, position, rank, sharing, prepare)
        if not self.counted and sharing.world_size > 1 and sharing.shard == "even":
            steps = self.agreement(steps, run.stats, sharing.world_size)
        return delivery.hand_over(steps) if delivery else steps

    def _made_steps(
        self, run: Run, position: Position, rank: int, sharing: Sharing, prepare: Callable[[Any], Any] | None
    ) -> Iterator[Step]:
        parcels, plan = self._parcels(run, position, rank, sharing)
        if sharing.batch_size is None:
            cuts = as_they_come(parcels, self.former)
        else:
            cuts = cut_batches(parcels, self.former, sharing.batch_size, plan, sharing.drop_last, run.stats)
        return steps_of(cuts, run, prepare)

    def _parcels(
        self, run: Run, position: Position, rank: int, sharing: Sharing
    ) -> tuple[Iterator[Parcel], Schedule | None]:
        if not self.counted:
            share = (0, 1) if self.recipe.source.sharded else (rank, sharing.world_size)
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
