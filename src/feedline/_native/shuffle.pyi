import numpy as np
from numpy.typing import NDArray

def permute(places: NDArray[np.uint32], seed: int, /) -> None:
    """Fill `places` with a uniform permutation."""

def deal(chosen: NDArray[np.uint32], buckets: int, seed: int, /) -> None:
    """Fill in each row's random bucket."""

def sort_by_bucket(chosen: NDArray[np.uint32], places: NDArray[np.uint32], buckets: int, /) -> list[int]:
    """Fill in each row's place once rows are sorted by bucket; return the buckets' edges."""

def strip_widths(widths: NDArray[np.uint64], /) -> list[int]:
    """The bytes per row of each strip that holds columns of these widths in a slab."""

def distribute(
    origins: NDArray[np.uint64],
    sources: NDArray[np.uint64],
    lengths: NDArray[np.uint64],
    widths: NDArray[np.uint64],
    chosen: NDArray[np.uint32],
    places: NDArray[np.uint32],
    /,
) -> None:
    """Copy columns into strips. Place zero of each is at `origins[strip, bucket]`, a multiple of 16."""

def scatter(
    targets: NDArray[np.uint64],
    sources: NDArray[np.uint64],
    lengths: NDArray[np.uint64],
    widths: NDArray[np.uint64],
    places: NDArray[np.uint32],
    in_strips: bool,
    /,
) -> None:
    """Copy runs of rows to their places. `targets[column]` and `sources[run, column or strip]` are trusted."""

class Lists:
    """One column of strings or lists. `sources[run]` holds the addresses of its offsets and values."""

    def __init__(self, sources: NDArray[np.uint64], lengths: NDArray[np.uint64], width: int, /) -> None: ...
    def total(self) -> int:
        """The values in all the rows."""

    def totals(self, chosen: NDArray[np.uint32], buckets: int, /) -> list[int]:
        """The values in each bucket's rows."""

    def distribute(self, targets: list[list[int]], chosen: NDArray[np.uint32], /) -> None:
        """Append the rows to their buckets. `targets[bucket]` holds the addresses of its offsets and values."""

    def scatter(self, offsets: int, values: int, places: NDArray[np.uint32], /) -> None: ...

LargeLists = Lists
