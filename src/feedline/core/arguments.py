"""Checks of what a user passes, with errors in the user's own words."""

from __future__ import annotations

import difflib
import operator
from collections.abc import Collection, Iterable
from typing import Any


def whole_number(value: Any, name: str, least: int | None = None) -> int:
    """A plain `int`, which JSON can hold, from any integer: NumPy's and torch's too."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}.") from None
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}.")
    return number


def optional_number(value: Any, name: str, least: int | None = None) -> int | None:
    return None if value is None else whole_number(value, name, least)


def refuse_unknown(given: Iterable[str], known: Collection[str], taker: str) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Its further options are {', '.join(sorted(known))}."
            raise TypeError(f"{taker}() has no option {name!r}. {hint}")
