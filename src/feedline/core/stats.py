"""Where the time went: each step's rows, busy time and waiting time, and the bottleneck."""

from __future__ import annotations

import json
import os
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from feedline.core.executor import Outcome

_TRACED_TASKS = 10_000
_RARE_WAIT = 0.1


@dataclass
class StageStats:
    """One step's totals. `busy_seconds` adds up its workers' time; `waiting_seconds` is the time it had no input."""

    name: str
    executor: str
    workers: int
    is_function: bool
    is_stream: bool = False
    rows: int = 0
    busy_seconds: float = 0.0
    cpu_seconds: float = 0.0
    waiting_seconds: float = 0.0
    tasks: deque[tuple[float, float, int, int]] = field(default_factory=lambda: deque(maxlen=_TRACED_TASKS), repr=False)

    def record(self, outcome: Outcome) -> None:
        self.rows += sum(block.rows for block in outcome.blocks)
        self.busy_seconds += outcome.seconds
        self.cpu_seconds += outcome.cpu_seconds
        self.tasks.append((outcome.started, outcome.seconds, *outcome.worker))


@dataclass
class Stats:
    """Totals for the latest epoch or run. Print it for a table and advice.

    `skipped` counts damaged records under `on_error="skip"`. `dropped` counts rows of this rank that `drop_last` or
    the need for equal steps left out. `waiting_seconds` is the time that the consumer spent waiting for data.
    """

    rows: int = 0
    batches: int = 0
    skipped: int = 0
    dropped: int = 0
    seconds: float = 0.0
    waiting_seconds: float = 0.0
    stages: list[StageStats] = field(default_factory=list)

    @property
    def rows_per_second(self) -> float:
        return self.rows / self.seconds if self.seconds else 0.0

    @property
    def bottleneck(self) -> str:
        """The name of the step that limits the rate, or "consumer" if the data is ready before it is asked for."""
        slowest = self._slowest()
        return slowest.name if slowest else "consumer"

    @property
    def advice(self) -> str:
        """The option to change."""
        stage = self._slowest()
        if stage is None:
            return "The data is ready before it is asked for: the loop that consumes it sets the pace."
        if stage.executor == "inline":
            return 'It runs inline: use with_options(executor="threads").'
        cores_used = stage.cpu_seconds / self.seconds
        if stage.is_function and stage.executor == "threads" and stage.workers > 1:
            several_ran = stage.busy_seconds > 1.5 * self.seconds
            if several_ran and 0.5 < cores_used < 1.2:
                return 'Its threads share one core, so it is bound by the GIL: pass executor="processes".'
        if stage.is_function:
            hint = ' (with executor="processes" if it is pure Python)' if stage.executor == "threads" else ""
            return f"Raise its workers= from {stage.workers}{hint if cores_used > 0.5 else ''}."
        if stage.cpu_seconds < 0.3 * stage.busy_seconds:
            return "It mostly waits for storage: raise with_options(workers=), read fewer columns=, or cache()."
        return 'It needs more cores: read fewer columns=, cache(), or use with_options(executor="ray").'

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write each step's latest tasks as a Chrome trace, which Perfetto opens."""
        events = [
            {"name": stage.name, "ph": "X", "ts": started * 1e6, "dur": seconds * 1e6, "pid": process, "tid": thread}
            for stage in self.stages
            for started, seconds, process, thread in list(stage.tasks)
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}))

    def _slowest(self) -> StageStats | None:
        if not self.seconds or self.waiting_seconds < _RARE_WAIT * self.seconds:
            return None
        return max(self.stages, key=lambda stage: stage.busy_seconds / stage.workers, default=None)

    def __str__(self) -> str:
        rows: list[Iterable[str]] = [("step", "executor", "workers", "rows", "busy", "waiting")]
        for stage in self.stages:
            times = f"{stage.busy_seconds:.2f} s", f"{stage.waiting_seconds:.2f} s"
            rows.append((stage.name, stage.executor, str(stage.workers), f"{stage.rows:,}", *times))
        widths = [max(map(len, column)) for column in zip(*rows)]
        return "\n".join(
            [
                f"{self.rows:,} rows in {self.seconds:.2f} s ({self.rows_per_second:,.0f} rows/s); "
                f"{self.skipped:,} skipped, {self.dropped:,} dropped",
                *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
                f"Bottleneck: {self.bottleneck}. {self.advice}",
            ]
        )
