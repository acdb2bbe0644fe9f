"""Conversions between Arrow columns and what users hold: rows, NumPy batches and data frames."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa


def table_size(table: pa.Table) -> int:
    return int(table.nbytes)


def to_rows(table: pa.Table, arrays: bool = True) -> list[dict[str, Any]]:
    return table.to_pylist()  # type: ignore[no-any-return]


def from_rows(rows: Sequence[Any], like: pa.Schema | None = None) -> pa.Table:
    return pa.Table.from_pylist([row if isinstance(row, Mapping) else {"item": row} for row in rows])


def from_batch(batch: Any, names: Sequence[str] | None = None, like: pa.Schema | None = None) -> pa.Table:
    return pa.table(batch)


def batch_length(batch: Any) -> int:
    return len(next(iter(batch.values()))) if isinstance(batch, Mapping) else len(batch)


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="permissive")


def as_type(spec: Any) -> pa.DataType:
    return pa.type_for_alias(spec) if isinstance(spec, str) else spec


def merge_schemas(schemas: Sequence[tuple[str, pa.Schema]]) -> pa.Schema:
    return pa.unify_schemas([schema for _, schema in schemas], promote_options="permissive")


def conform(table: pa.Table, schema: pa.Schema, where: str) -> pa.Table:
    if table.schema == schema:
        return table
    have = set(table.column_names)
    return pa.table([table[f.name].cast(f.type) if f.name in have else pa.nulls(len(table), f.type) for f in schema], schema=schema)


@dataclass(frozen=True)
class FormOptions:
    pad: Mapping[str, Any] = field(default_factory=dict)
    max_length: int | Mapping[str, int] | None = None
    ragged: Sequence[str] = ()
    dtypes: Mapping[str, Any] = field(default_factory=dict)


class Formatter:
    def __init__(self, batch_format: str, options: FormOptions, sample: pa.Table) -> None:
        self.batch_format = batch_format

    def one(self, table: pa.Table, fresh: bool = False) -> Any:
        if self.batch_format == "arrow":
            return table
        return {name: np.array(table[name]) for name in table.column_names}

    def many(self, table: pa.Table, batch_size: int, fresh: bool = False) -> Iterator[Any]:
        return (self.one(table.slice(start, batch_size)) for start in range(0, len(table), batch_size))
