"""split: disjoint parts, chosen by the hash of a key or by the number of the source's row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from feedline.core import columns, mixing
from feedline.core.block import Block, Items
from feedline.core.derived import Replay, blockwise
from feedline.core.errors import FeedlineError
from feedline.core.keys import hash_keys, show_names
from feedline.core.recipe import Limit, Recipe, Shuffle
from feedline.core.seeds import derive
from feedline.core.source import Source
from feedline.core.stage import Apply, Place, Stage
from feedline.stages.splitting_rows import Part, Share


def split_recipe(recipe: Recipe, fractions: Sequence[float], seed: int, by: tuple[str, ...]) -> list[Recipe]:
    shares = tuple(map(float, fractions))
    if len(shares) < 2 or not all(share > 0 for share in shares) or not math.isclose(sum(shares), 1, abs_tol=1e-6):
        raise ValueError(f"split takes positive fractions that add up to 1, such as (0.9, 0.1), not {fractions!r}.")
    parts = [Share(shares, seed, number) for number in range(len(shares))]
    return [recipe.then(ByKey(share, by)) if by else _by_row(recipe, share) for share in parts]


@dataclass(frozen=True)
class ByKey(Stage):
    share: Share
    by: tuple[str, ...]
    keeps_count = False

    def open(self) -> Apply:
        return self._apply

    def describe(self) -> str:
        return self.share.describe(f", by={show_names(self.by)}")

    def _apply(self, block: Block, place: Place) -> Block:
        keyed = block
        if isinstance(block, Items) and all(type(row) is dict for row in block.values):  # other values may be opaque
            keyed = Items([{name: row[name] for name in self.by if name in row} for row in block.values], block.like)
        table = keyed.table()
        if not table.num_rows and not table.num_columns:
            return block
        columns.require_columns(self.by, table.column_names, self.describe())
        bits = hash_keys([table[name] for name in self.by], derive("split", self.share.seed))
        return mixing.choose(block, np.flatnonzero(self.share.holds(bits)))


class _FirstEpoch(Replay):
    """The rows of a recipe's first epoch, in every epoch."""

    def open(self, epoch: int) -> AbstractContextManager[Source]:
        return nullcontext(self)


def _by_row(recipe: Recipe, share: Share) -> Recipe:
    """The part is taken where rows still have the same numbers in every epoch: before any shuffle."""
    limits = [number + 1 for number, stage in enumerate(recipe.stages) if isinstance(stage, Limit)]
    if not limits:
        source = recipe.source
        if isinstance(source, Replay) and not isinstance(source, _FirstEpoch):
            return replace(recipe, source=replace(source, recipe=_by_row(source.recipe, share)))
        return replace(recipe, source=Part(source, share))
    head, rest = replace(recipe, stages=recipe.stages[: limits[-1]]), recipe.stages[limits[-1] :]
    if head.shuffle is None and head.known_counts:
        head = blockwise(head)
        return Recipe(Part(head.source, share), head.stages + rest, recipe.options)
    # The rows that such a limit lets through have to be fixed, or the parts would trade rows between epochs.
    if frozen := [stage for stage in _all_stages(head) if stage.random and not isinstance(stage, Shuffle)]:
        raise FeedlineError(
            f"split() keeps the rows that {head.stages[-1].describe()} gives in the first epoch, so "
            f"{frozen[0].describe()} before it would be frozen. Put that after the limit."
        )
    again = () if head.shuffle is None else (replace(head.shuffle, full=False),)
    return Recipe(Part(_FirstEpoch(head), share), again + rest, recipe.options)


def _all_stages(recipe: Recipe) -> list[Stage]:
    return [*(_all_stages(recipe.source.recipe) if isinstance(recipe.source, Replay) else ()), *recipe.stages]
