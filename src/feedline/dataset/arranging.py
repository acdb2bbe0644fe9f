"""The Dataset methods that choose and order rows."""

from __future__ import annotations

import operator
from typing import Self

from feedline.core.derived import blockwise
from feedline.core.recipe import Limit, Shuffle
from feedline.core.sizes import parse_size
from feedline.dataset.base import Base


class Arranging(Base):
    def shuffle(self, seed: int = 0, window: int | str = "256MiB") -> Self:
        """The rows in a new order each epoch, the same for the same seed.

        Each window draws pieces from across the whole data set and permutes their rows, so data sorted by label
        mixes well. `window` is a size, or a count of rows.

            dataset.shuffle(seed=0)
            dataset.shuffle(seed=0, window=100_000)
        """
        in_rows = not isinstance(window, str)
        size = parse_size(window, "window") if isinstance(window, str) else operator.index(window)
        if size < 1:
            raise ValueError(f"window must be a size or at least 1 row, not {window}.")
        return type(self)(blockwise(self._recipe).then(Shuffle(operator.index(seed), size, in_rows)))

    def limit(self, n: int) -> Self:
        """The first `n` rows. After a shuffle, they are other rows each epoch."""
        if operator.index(n) < 0:
            raise ValueError(f"limit cannot be negative, as {n} is.")
        return type(self)(self._recipe.then(Limit(int(n))))
