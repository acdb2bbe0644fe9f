"""Chooses column types from the spellings in a sample. A type is chosen only if it alters no value."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntFlag

import pyarrow as pa

from feedline.core.errors import DataError


class Seen(IntFlag):
    """The spellings that a column has shown. The bits are those of native/csv_values.hpp."""

    INTEGER = 1
    BIG_INTEGER = 2
    POINT = 4
    COMMA = 8
    COMMA_OR_THOUSANDS = 16
    OTHER_FLOAT = 32
    NAN = 64
    BOOL = 128
    TEXT = 256
    UNQUOTED = 512
    NULL_TOKEN = 1024


# Plain integers: arithmetic on flags is slow enough to show at 5,000 columns.
INTEGERS = int(Seen.INTEGER | Seen.BIG_INTEGER)
COMMAS = int(Seen.COMMA | Seen.COMMA_OR_THOUSANDS)
NUMBERS = int(INTEGERS | COMMAS | Seen.POINT | Seen.OTHER_FLOAT | Seen.NAN)
BOOL, TEXT, UNQUOTED = int(Seen.BOOL), int(Seen.TEXT), int(Seen.UNQUOTED)
VALUES = NUMBERS | BOOL | TEXT
_FLOATS = {
    ".": int(Seen.INTEGER | Seen.OTHER_FLOAT | Seen.NAN | Seen.POINT),
    ",": int(Seen.INTEGER | Seen.OTHER_FLOAT | Seen.NAN | COMMAS),
}


def only(seen: int, allowed: int) -> bool:
    """Whether a column holds values, and all of them are of the allowed spellings."""
    return bool(seen & VALUES) and not seen & VALUES & ~allowed


def honour_quotes(columns: list[int], header_has_unquoted: bool, delimiter: str) -> list[int]:
    """Mark as text what a file quotes by choice: "12" is text unless everything is quoted."""
    if not header_has_unquoted and not any(seen & UNQUOTED for seen in columns):
        return columns
    needs_quotes = COMMAS if delimiter == "," else 0
    return [seen | TEXT if seen & VALUES and not seen & (UNQUOTED | needs_quotes) else seen for seen in columns]


def choose_decimal(name: str, columns: Mapping[str, int], delimiter: str) -> str:
    """A comma only where it is certain: 1,5 may be a list, and 1,234 a thousand."""
    commas = [column for column, seen in columns.items() if seen & COMMAS and only(seen, _FLOATS[","])]
    if not commas or delimiter == ",":
        return "."
    points = any(seen & Seen.POINT and only(seen, NUMBERS) for seen in columns.values())
    if delimiter == ";" and not points and any(columns[column] & Seen.COMMA for column in commas):
        return ","
    raise DataError(
        f"{name}, column {commas[0]!r}: its numbers hold commas, which may or may not be decimal commas. "
        'Pass decimal="," if they are, or decimal="." to read the column as text.'
    )


def choose_type(seen: int, decimal: str) -> pa.DataType:
    """A column with no value in the sample is text, which can hold whatever comes later."""
    if only(seen, INTEGERS):
        return pa.int64()
    if only(seen, _FLOATS[decimal]):
        return pa.float64()
    if only(seen, INTEGERS | Seen.NAN):
        return pa.int64()
    return pa.bool_() if only(seen, BOOL | Seen.NAN) else pa.string()
