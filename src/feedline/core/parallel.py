"""Small parallel chores outside a pipeline: footers, headers and counts."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
T = TypeVar("T")

_REMOTE_THREADS = 16


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parallel_map(function: Callable[[A], T], arguments: Iterable[A], remote: bool = False) -> Iterator[T]:
    """`map` on threads, in order, with few calls started ahead of the caller."""
    threads = _REMOTE_THREADS if remote else min(cores(), _REMOTE_THREADS)
    pool, pending = ThreadPoolExecutor(threads, "feedline-chore"), deque[Future[T]]()
    try:
        for argument in arguments:
            pending.append(pool.submit(function, argument))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
