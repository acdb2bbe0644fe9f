"""Every task runs in the thread that asks for its result: for debuggers and profilers."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from feedline.core.block import Block
from feedline.core.executor import Executor, Job, Outcome, Worker


class InlineExecutor(Executor):
    concurrent = False

    def __init__(self, job: Job, workers: int, num_gpus: float = 0) -> None:
        super().__init__(job, 1, num_gpus)
        self._worker = Worker(job)

    @classmethod
    def capacity(cls) -> int:
        return 1

    def submit(self, blocks: Sequence[Block], argument: Any, lane: int | None = None) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        future.set_result(self._worker.run(blocks, argument))
        return future

    def abandon(self) -> None:
        pass

    def close(self) -> None:
        pass
