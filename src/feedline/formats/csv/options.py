"""What the user states about a CSV file, and the rules that the native decoder is given."""

from __future__ import annotations

from dataclasses import dataclass

NULL_TOKENS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None", "\\N")


@dataclass(frozen=True)
class Grammar:
    """How records divide into fields, and which of them are not rows."""

    delimiter: str
    quote: str | None
    escape: str | None = None
    skip_spaces: bool = False
    thousands: str | None = None
    header: bytes = b""
    keep_delimiters: bool = False
    keep_blank: bool = False


@dataclass(frozen=True)
class Nulls:
    """The spellings of null besides an empty field. The default ones are values in text columns."""

    tokens: tuple[str, ...] = NULL_TOKENS
    in_text: bool = False


@dataclass(frozen=True)
class Options:
    """The options of `read_csv`. None leaves a matter to detection, but for `quote`."""

    delimiter: str | None
    header: bool | None
    names: tuple[str, ...] | None
    skip_rows: int | None
    decimal: str | None
    thousands: str | None
    quote: str | None
    escape: str | None
    encoding: str
    nulls: Nulls
    keep_empty_rows: bool
    fill_short_rows: bool

    def __post_init__(self) -> None:
        delimiter = self.delimiter and self.delimiter[0] + self.delimiter[1:].removesuffix(" ")
        marks = {"delimiter": delimiter, "quote": self.quote, "escape": self.escape, "thousands": self.thousands}
        for option, mark in marks.items():
            if mark is not None and (len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in "\r\n\0"):
                raise ValueError(f"{option} must be one ASCII mark, not {getattr(self, option)!r}.")
        if delimiter is not None and delimiter in (self.quote, self.escape):
            raise ValueError(f"delimiter must differ from quote and escape, but {delimiter!r} is given twice.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", not {self.decimal!r}.')
        if self.thousands is not None and self.thousands == self.decimal:
            raise ValueError(f"decimal and thousands must differ, but both are {self.decimal!r}.")
        if not isinstance(self.header, bool | None):
            raise ValueError(f"header must be True or False, not {self.header!r}. To pass over lines, use skip_rows.")
        if self.skip_rows is not None and self.skip_rows < 0:
            raise ValueError(f"skip_rows must be 0 or more, not {self.skip_rows}.")
        if self.names is not None and (not self.names or len(set(self.names)) != len(self.names)):
            raise ValueError(f"names must hold a different name for each column, not {list(self.names)}.")
