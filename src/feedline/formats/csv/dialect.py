"""Tells a file's delimiter and quoting from its first records."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from feedline._native import csv as native
from feedline.core.errors import DataError
from feedline.formats.csv.options import Grammar, Options

DELIMITERS = "\x01\t,;|"  # the earlier wins a tie; the first is Hive's
RECORDS = 100


class Shape(NamedTuple):
    """Where a record lies, and how it divides."""

    start: int
    end: int
    after: int
    width: int
    filled: int
    malformed: bool


class Head(NamedTuple):
    """Bytes from the top of a file, and whether they reach its end."""

    data: bytes
    final: bool

    def shapes(self, grammar: Grammar, limit: int = RECORDS) -> list[Shape]:
        return [Shape(*shape) for shape in native.shapes(self.data, grammar, self.final, limit)]


def usual_width(shapes: Sequence[Shape]) -> tuple[int, float]:
    """The commonest number of fields below any title, and the share of the records that have it."""
    sound = [shape.width for shape in shapes if not shape.malformed]
    widths, lower = Counter(sound), Counter(sound[len(sound) // 3 :])
    width = max(lower, key=lambda width: (lower[width], width > 1, widths[width], width), default=1)
    return width, widths[width] / max(len(shapes), 1)


def find_grammar(name: str, head: Head, options: Options, stated: str | None, usual: Grammar | None) -> Grammar:
    """The grammar under which the records agree best. `usual` is that of the other parts."""
    escape = options.escape or (usual.escape if usual else None)
    base = Grammar(",", options.quote, None if escape == options.quote else escape, thousands=options.thousands)
    if stated:
        return _with_escape(head, replace(base, delimiter=stated[0], skip_spaces=len(stated) > 1))
    marks = [mark for mark in DELIMITERS if mark not in (base.quote, base.escape) and mark.encode() in head.data]
    grammars = [_with_escape(head, _with_spaces(head, replace(base, delimiter=mark))) for mark in marks]
    shares = {
        grammar: share for grammar in grammars for width, share in [usual_width(head.shapes(grammar))] if width > 1
    }
    best = {grammar.delimiter: grammar for grammar, share in shares.items() if share == max(shares.values())}
    if usual and usual.delimiter in best:
        return best[usual.delimiter]
    if {",", ";"} <= best.keys() and "\t" not in best:
        return _semicolon_if_commas_are_decimal(name, head, best[";"], options)
    return next(iter(best.values()), None) or _with_escape(head, base)


def _with_spaces(head: Head, grammar: Grammar) -> Grammar:
    """Spaces belong to the delimiter if every field that is not quoted starts with one."""
    spaced, spaced_somewhere = replace(grammar, skip_spaces=True), False
    for shape in head.shapes(spaced):
        record = head.data[shape.start : shape.end]
        gaps, quoted = (record.count(f"{grammar.delimiter}{mark}".encode()) for mark in (" ", grammar.quote or '"'))
        if gaps + quoted < shape.filled - 1:
            return grammar
        spaced_somewhere |= gaps >= shape.filled - 1 > 0
    return spaced if spaced_somewhere else grammar


def _with_escape(head: Head, grammar: Grammar) -> Grammar:
    """Backslash escapes, as Spark writes them, where the file is malformed without them and sound with them."""
    if grammar.escape or grammar.quote in (None, "\\") or f"\\{grammar.quote}".encode() not in head.data:
        return grammar
    escaped = replace(grammar, escape="\\")
    plain_fails, escaped_fails = (
        any(shape.malformed for shape in head.shapes(candidate, len(head.data))) for candidate in (grammar, escaped)
    )
    return escaped if plain_fails and not escaped_fails else grammar


def _semicolon_if_commas_are_decimal(name: str, head: Head, semicolon: Grammar, options: Options) -> Grammar:
    for shape in head.shapes(semicolon)[-8:][1:] or head.shapes(semicolon):
        for value in native.fields(head.data[shape.start : shape.end], replace(semicolon, quote=None)):
            whole, comma, fraction = value.lstrip(b"-").partition(b",")
            if comma and options.decimal != "," and not (whole.isdigit() and fraction.isdigit()):
                raise DataError(
                    f'{name}: commas and semicolons both divide it evenly. Pass delimiter="," or delimiter=";".'
                )
    return semicolon
