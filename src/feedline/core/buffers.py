"""Memory for columns that native code fills."""

from collections.abc import Sequence
from itertools import accumulate

import pyarrow as pa

_ALIGNMENT = 64


def allocate_together(sizes: Sequence[int]) -> list[pa.Buffer]:
    """Buffers that live as long as any of them. Each allocation gives up the GIL, which is slow to win back."""
    *starts, total = accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
    whole = pa.allocate_buffer(total)
    return [whole.slice(start, size) for start, size in zip(starts, sizes)]
