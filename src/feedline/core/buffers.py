"""Memory for blocks, from the native pool."""

import os
from collections.abc import Sequence
from itertools import accumulate

import pyarrow as pa

from feedline._native.memory import Memory

_ALIGNMENT = 64


def allocate(size: int) -> pa.Buffer:
    return pa.py_buffer(Memory(size))


def allocate_together(sizes: Sequence[int]) -> list[pa.Buffer]:
    """Buffers that live as long as any of them, and then leave one gap in the pool."""
    *starts, total = accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
    whole = allocate(total)
    return [whole.slice(start, size) for start, size in zip(starts, sizes)]


def read_range(path: str, start: int, stop: int) -> pa.Buffer:
    """As many of these bytes as a local file has. A file object would give up the GIL twice as often."""
    data, done, descriptor = allocate(stop - start), 0, os.open(path, os.O_RDONLY)
    try:
        while done < len(data) and (count := os.preadv(descriptor, [memoryview(data)[done:]], start + done)):
            done += count
    finally:
        os.close(descriptor)
    return data[:done]
