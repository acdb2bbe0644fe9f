"""What runs in Ray's worker processes."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, replace

import ray

from feedline.core.errors import FeedlineError
from feedline.core.executor import Outcome, Worker
from feedline.executors.ray.blocks import Shape, Span, Stored
from feedline.executors.ray.errors import RETRIES, Failure
from feedline.executors.ray.packing import Packed, Shipped, pack

_IDLE_SECONDS = 20.0


@dataclass(frozen=True)
class Receipt:
    """All that the driver gets of a task: its outcome without the blocks, and their shapes."""

    outcome: Packed
    shapes: list[Shape]


Result = tuple[Receipt, Stored] | tuple[Failure, Failure]


class _Opened:
    """The jobs that a process has opened. Nobody tells a shared process that one is over, so idle ones expire."""

    def __init__(self, expire: bool) -> None:
        self._workers: dict[str, tuple[Worker, float]] = {}
        self._expire, self._sweeper = expire, threading.Thread(target=self._sweep, daemon=True)

    def run(self, shipped: Shipped, order: Packed, inputs: tuple[Stored | Failure, ...]) -> Result:
        if self._expire and not self._sweeper.is_alive():
            self._sweeper.start()
        try:
            worker, _ = self._workers.pop(shipped.key, None) or (Worker(shipped.open()), 0)
            try:
                argument, spans = order.open()
                outcome = worker.run(list(map(Span.of, spans, inputs)), argument)
            finally:
                self._workers[shipped.key] = worker, time.monotonic()
            return _result(shipped.name, outcome)
        except Exception as error:
            failure = Failure(error)
            return failure, failure

    def _sweep(self) -> None:
        while True:
            time.sleep(_IDLE_SECONDS / 4)
            for key, used in [(key, used) for key, (_, used) in self._workers.copy().items()]:
                if used < time.monotonic() - _IDLE_SECONDS:
                    self._workers.pop(key, None)


def _result(name: str, outcome: Outcome) -> Result:
    shapes = [(block.rows, block.nbytes) for block in outcome.blocks]
    try:
        return Receipt(pack(replace(outcome, blocks=[])), shapes), Stored(outcome.blocks)
    except Exception as error:
        raise FeedlineError(f"{name} returned something that cannot be pickled to leave its worker: {error}") from error


_shared = _Opened(expire=True)


def run_task(shipped: Shipped, order: Packed, *inputs: Stored | Failure) -> Result:
    return _shared.run(shipped, order, inputs)


def start_task() -> None:
    """Shows that the cluster has room for a task."""


class Resident:
    """An actor that keeps one job open: a model, or the cursors of some splits."""

    def __init__(self) -> None:
        self._opened = _Opened(expire=False)

    def start(self) -> None:
        """Shows that the cluster had room for this actor."""

    def run(self, shipped: Shipped, order: Packed, *inputs: Stored | Failure) -> Result:
        return self._opened.run(shipped, order, inputs)


RUN_TASK = ray.remote(num_cpus=1, num_returns=2, max_retries=RETRIES)(run_task)
START_TASK = ray.remote(num_cpus=1)(start_task)
# An actor lasts as long as its pool. If it held a CPU, the tasks of the other steps could find none left.
RESIDENT = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=RETRIES, scheduling_strategy="SPREAD")(Resident)
