"""Grouping a recipe's stages into the steps that run as tasks. The grouping follows from the stages alone."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from feedline.core.block import Columns, Items
from feedline.core.recipe import Limit, Recipe, Shuffle
from feedline.core.stage import Apply, Pool, Stage

ITEM_ROWS = 256
"""How many rows of a row function's output become columns together."""


class AsColumns(Stage):
    """Ends a recipe whose consumer needs columns."""

    def open(self) -> Apply:
        return lambda block, place: block if isinstance(block, Columns) else Columns(block.table())

    def describe(self) -> str:
        return "to columns"


class _Compact(Stage):
    """Python rows take many times the memory of columns, too much for a window."""

    def open(self) -> Apply:
        return lambda block, place: block.compacted() if isinstance(block, Items) else block

    def describe(self) -> str:
        return "to columns"


@dataclass
class Step:
    """Stages that run in one task: a user's function and the light stages after it, or light stages alone."""

    number: int
    stages: list[Stage]
    chunk_rows: int | None

    @property
    def name(self) -> str:
        return self.stages[0].describe()

    @property
    def row_wise(self) -> bool:
        return self.stages[0].row_wise

    @property
    def pool(self) -> Pool:
        return self.stages[0].pool or Pool()


@dataclass
class Steps:
    on_read: list[Stage] = field(default_factory=list)
    before_shuffle: list[Step] = field(default_factory=list)
    after: list[Step | Limit] = field(default_factory=list)


def plan_steps(recipe: Recipe) -> Steps:
    steps, loose = Steps(), False
    joinable: list[Stage] | None = steps.on_read
    for number, stage in enumerate(recipe.stages):
        if isinstance(stage, Shuffle):
            if loose:
                steps.after.append(Step(number, [_Compact()], ITEM_ROWS))
            steps.before_shuffle, steps.after = [step for step in steps.after if isinstance(step, Step)], []
            joinable, loose = None, False
        elif isinstance(stage, Limit):
            steps.after.append(stage)
            joinable = None
        elif stage.pool is None and joinable is not None:
            joinable.append(stage)
        else:
            stage = stage.primed(replace(recipe, stages=recipe.stages[:number]).sample)
            # A row function's blocks vary with its speed, so the next step cuts blocks of its own.
            chunk_rows = stage.chunk_rows or (ITEM_ROWS if loose and not stage.row_wise else None)
            steps.after.append(step := Step(number, [stage], chunk_rows))
            joinable, loose = None if stage.row_wise else step.stages, stage.row_wise
    return steps


def with_columns(recipe: Recipe) -> Recipe:
    """The recipe, made to give tables from blocks whose size does not depend on timing."""
    pooled = [stage for stage in recipe.stages if stage.pool is not None]
    return recipe.then(AsColumns()) if pooled and pooled[-1].row_wise else recipe
