import numpy as np
from numpy.typing import NDArray

_Bytes = NDArray[np.uint8]

def interleave(target: _Bytes, columns: list[_Bytes], width: int, /) -> None:
    """Fill each row of `target` with `width` bytes from each column."""

def pad(target: _Bytes, values: _Bytes, edges: NDArray[np.int64], filler: _Bytes, /) -> None:
    """Fill each of the equal rows of `target` with the bytes between two edges, and then from `filler`."""
