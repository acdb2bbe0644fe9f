"""Cutting a stream of parcels into the tasks of one step, and putting their results back in line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby

from feedline.core.executor import Outcome
from feedline.core.flow import Flow, Task
from feedline.core.parcel import Mark, Parcel
from feedline.core.sizes import MIB
from feedline.core.stage import Place
from feedline.core.steps import Step

_TASK_SIZE = 2 * MIB
_MAX_ROWS = 2048

Origin = tuple[int, int, Mark, tuple[int, ...]]
"""A task's first offset, its rows, and the mark and group of its first parcel."""


class Pace:
    """The rows in a row function's next task: few while it is slow or its rows are large, many once it is not."""

    def __init__(self, seconds: float) -> None:
        self.rows, self._seconds = 1, seconds

    def learn(self, rows: int, outcome: Outcome) -> None:
        by_time = self._seconds / max(outcome.seconds, 1e-6)
        by_size = _TASK_SIZE / max(outcome.blocks[0].nbytes, 1)
        self.rows = max(min(int(rows * min(by_time, by_size)), 4 * self.rows, _MAX_ROWS), 1)


def run_step(
    step: Step, parcels: Iterable[Parcel], flow: Flow, epoch: int, share: int, first_output: int | None
) -> Iterator[Parcel]:
    """The step's output. With `first_output` None, rows keep their offsets; otherwise they are counted from it."""
    pace = Pace(flow.executor.task_seconds)

    def task(chunk: list[Parcel]) -> Task[Origin]:
        first, blocks = chunk[0], [parcel.block for parcel in chunk]
        origin = first.offset, chunk[-1].end - first.offset, first.mark, first.group
        place = Place(epoch, (step.number, share, *first.group, first.offset))
        return Task(origin, blocks, place, sum(block.nbytes for block in blocks))

    if step.row_wise:
        chunks = _paced(parcels, pace)
    elif step.chunk_rows:
        groups = groupby(parcels, lambda parcel: parcel.group)
        chunks = (chunk for _, group in groups for chunk in _fixed(group, step.chunk_rows))
    else:
        chunks = ([parcel] for parcel in parcels)

    def outputs(results: Iterable[tuple[Origin, Outcome]]) -> Iterator[Parcel]:
        output, latest_group = first_output or 0, None
        for (offset, rows, mark, group), outcome in results:
            pace.learn(rows, outcome)
            if first_output is None:
                output = offset
            elif group and group != latest_group:
                output, latest_group = 0, group
            if (block := outcome.blocks[0]).rows:
                yield Parcel(block, output, (*mark, offset, output), group)
                output += block.rows

    tasks = map(task, chunks)
    return outputs(flow.map(tasks if step.row_wise else flow.backlogged(tasks)))


def _paced(parcels: Iterable[Parcel], pace: Pace) -> Iterator[list[Parcel]]:
    for parcel in parcels:
        start = parcel.offset
        while start < parcel.end:
            stop = min(start + pace.rows, parcel.end)
            yield [parcel.cut(start, stop)]
            start = stop


def _fixed(parcels: Iterable[Parcel], rows: int) -> Iterator[list[Parcel]]:
    chunk: list[Parcel] = []
    for parcel in parcels:
        start = parcel.offset
        while start < parcel.end:
            full = (chunk[0].offset if chunk else start) + rows
            chunk.append(parcel.cut(start, min(full, parcel.end)))
            start = chunk[-1].end
            if start == full:
                yield chunk
                chunk = []
    if chunk:
        yield chunk
