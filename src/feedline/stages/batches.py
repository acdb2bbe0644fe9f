"""The stage that calls a function on each batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.core import columns
from feedline.core.block import Batch, Block, Columns, add_columns
from feedline.core.errors import SchemaError, StageError
from feedline.core.recipe import Recipe
from feedline.core.stage import Apply, Place
from feedline.stages.calls import Call


@dataclass(frozen=True)
class MapBatches(Call):
    """With `passes_on`, the next step takes the result as it is; otherwise it becomes columns here."""

    verb = "map_batches"

    batch_size: int | None = None
    batch_format: str | None = None
    changes_rows: bool = False
    keep: tuple[str, ...] = ()
    passes_on: bool = False
    sample: pa.Table | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.batch_size is not None and self.batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {self.batch_size}.")
        if self.keep and self.changes_rows:
            raise ValueError("keep= cannot be used with changes_rows=True: the kept values would match no rows.")
        columns.FunctionInput(self.batch_format or "numpy", pa.table({}))

    @property
    def keeps_count(self) -> bool:  # type: ignore[override]
        return not self.changes_rows

    @property
    def chunk_rows(self) -> int | None:  # type: ignore[override]
        return self.batch_size

    @property
    def takes_any_batch(self) -> bool:
        return self.batch_size is None and self.batch_format is None

    def describe(self) -> str:
        described = super().describe()
        return described if self.batch_size is None else f"{described[:-1]}, batch_size={self.batch_size})"

    def primed(self, sample: Callable[[], pa.Table | None]) -> MapBatches:
        return replace(self, sample=sample()) if self.batch_format in (None, "numpy") else self

    def open(self) -> Apply:
        function, batch_format = self.build(), self.batch_format or "numpy"
        settled = None if self.sample is None else columns.FunctionInput(batch_format, self.sample)

        def apply(block: Block, place: Place) -> Block:
            extra = () if self.seed is None else (next(self.generators(place)),)
            with self.blamed():
                if isinstance(block, Batch) and self.takes_any_batch:
                    made = self._on_batch(block, lambda batch: function(batch, *extra))
                else:
                    inputs = settled or columns.FunctionInput(batch_format, pa.table({}))
                    made = self._on_table(block.table(), inputs, lambda batch: function(batch, *extra))
                self._check_rows(block.rows, made.rows)
            return made

        return apply

    def _on_table(self, table: pa.Table, inputs: columns.FunctionInput, call: Callable[[Any], Any]) -> Block:
        columns.require_columns(self.keep, table.column_names, "keep=")
        kept, shown = table.select(self.keep), table.drop_columns(list(self.keep))
        batch = inputs.give(shown)
        given = dict(batch) if isinstance(batch, dict) else batch
        result = call(batch)
        if result is None or (self.passes_on and not _holds_inputs(result, given)):
            carried = columns.FunctionInput("numpy", kept).give(kept)
            return self._passed_on(result, carried, table.schema, None, len(table))
        made = inputs.take(result, shown, given)
        self._check_rows(len(table), len(made))
        return Columns(add_columns(made, kept) if self.keep else made)

    def _on_batch(self, block: Batch, call: Callable[[Any], Any]) -> Block:
        shown, kept = _set_aside(block, [name for name in self.keep if name not in block.kept])
        result = call(shown)
        names = [name for name in block.names or () if name not in self.keep]
        same_shape = isinstance(result, tuple | list) and isinstance(shown, tuple | list) and len(result) == len(names)
        made = self._passed_on(result, {**block.kept, **kept}, block.like, names if same_shape else None, block.rows)
        self._check_rows(block.rows, made.rows)
        return made if self.passes_on else Columns(made.table())

    def _passed_on(
        self, result: Any, kept: dict[str, Any], like: pa.Schema | None, names: list[str] | None, rows: int
    ) -> Batch:
        if result is None and not self.passes_on and not self.changes_rows:
            raise StageError("it returned None. Return the batch; for side effects alone, end with run().")
        if result is None:
            return Batch(None, rows=0 if self.changes_rows else rows)
        length = columns.batch_length(result, names)
        if kept and isinstance(result, Mapping):
            result, kept = {**kept, **result, **kept}, {}
        return Batch(result, names, like, kept, length)

    def _check_rows(self, before: int, after: int) -> None:
        if after != before and not self.changes_rows:
            raise StageError(f"it was given {before:,} rows and returned {after:,}. If it may, pass changes_rows=True.")


def passing_on(recipe: Recipe) -> Recipe:
    """The recipe for a consumer that takes what the last function returned as it is."""
    if recipe.stages and isinstance(last := recipe.stages[-1], MapBatches):
        return replace(recipe, stages=(*recipe.stages[:-1], replace(last, passes_on=True)))
    return recipe


def _holds_inputs(result: Any, given: Any) -> bool:
    """Whether the result is NumPy columns, some of them the input's: only as a table do those keep their nulls."""
    if type(result) is not dict or not isinstance(given, dict):
        return False
    untouched = [value is given.get(name) for name, value in result.items()]
    return any(untouched) and all(
        same or isinstance(value, np.ndarray) for same, value in zip(untouched, result.values())
    )


def _set_aside(block: Batch, keep: list[str]) -> tuple[Any, dict[str, Any]]:
    """The batch without the members to keep, and those members."""
    value = block.value
    if not keep:
        return value, {}
    if isinstance(value, Mapping):
        members = dict(value)
    elif dataclasses.is_dataclass(value):
        members = {member.name: getattr(value, member.name) for member in dataclasses.fields(value)}
    elif isinstance(value, tuple | list) and (names := block.names or getattr(value, "_fields", None)):
        members = dict(zip(names, value))
    else:
        raise SchemaError(
            f"keep= needs named members, and a {type(value).__name__} has none. Pass names= to its source."
        )
    columns.require_columns(keep, list(members), "keep=")
    kept = {name: members.pop(name) for name in keep}
    if isinstance(value, Mapping):
        return members, kept
    if type(value) in (tuple, list):
        return type(value)(members.values()), kept
    return value, kept  # a dataclass or a named tuple cannot lose a field
