"""Decoding one row group."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice

import pyarrow as pa

from feedline.core.columns.tables import make_table
from feedline.core.errors import DataError
from feedline.formats.parquet.chunks import Opened
from feedline.formats.parquet.footers import Footer
from feedline.formats.parquet.int96 import exact_times
from feedline.formats.parquet.numbers import Declined, NumberColumns

_PEEK_ROWS = 64


class GroupError(Exception):
    """A row group's bytes are damaged."""


def decode_group(
    footer: Footer, group: int, names: Sequence[str], block_rows: int, int96_unit: str = "us", peek: bool = False
) -> Generator[pa.Table, None, None]:
    """The named columns, all of which the file has, `block_rows` rows at a time."""
    total = footer.rows[group]
    leaves = [leaf for name in names for leaf in footer.layout.leaves[name]]
    if not leaves:
        yield from (make_table({}, min(block_rows, total - start)) for start in range(0, total, block_rows))
        return
    try:
        with closing(Opened(footer, group, leaves, peek)) as opened:
            done = 0
            for numbers in NumberColumns(footer, group, names, opened), None:
                with suppress(Declined):  # Arrow then starts over, and goes on where the native decoder stopped
                    for table in islice(
                        _blocks(footer, group, names, block_rows, int96_unit, opened, numbers), done, None
                    ):
                        if not (opened.in_memory and done):
                            footer.file.check()
                        done += 1
                        yield table
                    return
    except MemoryError:
        raise
    except (OSError, pa.ArrowException) as error:
        footer.file.check()
        if getattr(error, "errno", None):  # the machine's trouble, which must never be skipped as damage
            raise DataError(f"Cannot read {footer.file.name}: {error}") from None
        raise GroupError(str(error).strip().rstrip(".")) from None


def _blocks(
    footer: Footer,
    group: int,
    names: Sequence[str],
    block_rows: int,
    int96_unit: str,
    opened: Opened,
    numbers: NumberColumns | None,
) -> Iterator[pa.Table]:
    total, fields = footer.rows[group], numbers.fields if numbers else []
    taken = pa.schema(fields)
    leaves = [leaf for name in names if taken.get_field_index(name) < 0 for leaf in footer.layout.leaves[name]]
    batches = (
        opened.reader(int96_unit).iter_batches(block_rows, [group], leaves, use_threads=False) if leaves else iter(())
    )
    for start in range(0, total, block_rows):
        rows, batch = min(block_rows, total - start), next(batches, None)
        if leaves and (batch is None or batch.num_rows != rows):
            raise pa.ArrowInvalid("it does not hold as many rows as the footer states")
        if numbers is None or not fields:
            yield pa.Table.from_batches([batch.replace_schema_metadata()])  # type: ignore[union-attr]
        elif batch is None:
            yield pa.Table.from_arrays(numbers.read(rows), schema=taken)
        else:
            schema = pa.schema([*fields, *batch.schema])
            yield pa.Table.from_arrays(numbers.read(rows) + batch.columns, schema=schema).select(names)


def peek(footer: Footer, group: int, names: Sequence[str]) -> Generator[pa.Table, None, None]:
    """A few rows at a time, fetching little. Damage ends them quietly: reading the group will report it."""
    try:
        yield from decode_group(footer, group, names, _PEEK_ROWS, peek=True)
    except GroupError:
        return


def damaged_column(footer: Footer, group: int, names: Sequence[str], block_rows: int) -> str | None:
    """Arrow's errors do not name the column, so each is decoded alone."""
    for name in names:
        try:
            for _ in decode_group(footer, group, [name], block_rows):
                pass
        except GroupError:
            return name
    return None


def decode_exactly(
    footer: Footer, group: int, schema: pa.Schema, block_rows: int, where: str
) -> Generator[pa.Table, None, None]:
    """Like `decode_group`, but INT96 columns lose nothing."""
    tables = decode_group(footer, group, schema.names, block_rows)
    int96 = [name for name in schema.names if name in footer.layout.int96] if footer.layout.int96 else []
    if not int96:
        yield from tables
        return
    with closing(tables), closing(decode_group(footer, group, int96, block_rows, "ns")) as finer:
        for table, fine in zip(tables, finer):
            for name in int96:
                column = exact_times(table[name], fine[name], schema.field(name), where)
                table = table.set_column(table.schema.get_field_index(name), name, column)
            yield table
