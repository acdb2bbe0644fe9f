import numpy as np
from numpy.typing import NDArray

def find_record(data: bytes, /) -> int:
    """The first offset, a multiple of four, at which a record starts; or the length of the data."""

def frame(data: memoryview, final: bool, /) -> tuple[int, int]:
    """The length of the records known to be whole, and how many they are."""

def decode(
    data: memoryview, image_header: bool, keep_data: bool, skip: bool, max_record_size: int, /
) -> tuple[int, int, list[NDArray[np.uint8]]]:
    """The rows, the records skipped, and the buffers: data, its offsets, id, id2, labels and their offsets."""
