from enum import Enum
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Bytes: TypeAlias = NDArray[np.uint8]

class Kind(Enum):
    IGNORED = 0
    NULL = 1
    INT64 = 2
    UINT64 = 3
    FLOAT32 = 4
    FLOAT64 = 5
    TEXT = 6

def survey(data: bytes, separators: tuple[int, int, int], /) -> list[tuple[str, Kind, bool]]:
    """Each key, the kind of its values, and whether it ever has several. Separators: key, value, field or 0."""

def decode(
    data: memoryview,
    separators: tuple[int, int, int],
    columns: list[tuple[str, Kind, bool, bool]],
    ignore_others: bool,
    skip: bool,
    /,
) -> tuple[int, int, list[tuple[int, _Bytes, _Bytes, _Bytes, _Bytes]], tuple[str, int, int, str] | None]:
    """Columns are (name, kind, is a list, is stated). Returns rows, lines skipped, columns, and a line misjudged.

    A decoded column is (items, validity or empty, list offsets, text offsets, values). Ignored ones are left out.
    """
