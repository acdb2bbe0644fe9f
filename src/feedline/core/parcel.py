"""A block on its way through a pipeline."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from feedline.core.block import Block

Mark = tuple[int, ...]
"""Enough to restart a stream at or before some block: three numbers for the source and shuffle, then the input
and output offsets of each later step."""

SOURCE_MARK = 3


@dataclass(frozen=True, slots=True)
class Parcel:
    """`offset` counts the rows before the block: in the epoch, or before a shuffle in the piece that is `group`."""

    block: Block
    offset: int
    mark: Mark = ()
    group: tuple[int, ...] = ()

    @property
    def end(self) -> int:
        return self.offset + self.block.rows

    def cut(self, start: int, stop: int) -> Parcel:
        """The rows between two offsets."""
        return replace(self, block=self.block.slice(start - self.offset, stop - self.offset), offset=start)


def within(parcels: Iterable[Parcel], start: int, stop: int | None, trim: bool = True) -> Iterator[Parcel]:
    """The parcels that hold rows `start` to `stop`; with `trim`, those rows alone. Pulls no more than it needs."""
    if stop is not None and stop <= start:
        return
    for parcel in parcels:
        end = parcel.end if stop is None else min(parcel.end, stop)
        if end > max(start, parcel.offset):
            whole = not trim or (parcel.offset >= start and end == parcel.end)
            yield parcel if whole else parcel.cut(max(start, parcel.offset), end)
        if end == stop:
            return
