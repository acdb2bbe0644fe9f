from typing import Any

import numpy as np
from numpy.typing import NDArray

class NumberColumns:
    def __init__(self, chunks: list[tuple[Any, int, int, bool, bool, int]], /) -> None:
        """A chunk is (descriptor or buffer, start, stop, is Snappy, is optional, bytes per value)."""

    def read(self, targets: list[int], rows: int, last: bool, /) -> list[NDArray[np.uint8] | None] | None:
        """Decode rows to these trusted addresses. Gives each column's not-null flags, or None to decline."""
