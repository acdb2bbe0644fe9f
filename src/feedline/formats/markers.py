"""Searching from the middle of a file for the marker that starts a record."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from feedline.core.files import File
from feedline.core.sizes import KIB, MIB

FIRST_CHUNK = 128 * KIB
_LARGEST_CHUNK = 8 * MIB


def growing_chunks(file: File, start: int) -> Iterator[bytes]:
    """The bytes from `start` on: few at first, as a marker is mostly near."""
    size = FIRST_CHUNK
    while start < file.size:
        yield bytes(file.read(start, start + size))
        start, size = start + size, min(2 * size, _LARGEST_CHUNK)


class Searches:
    """Remembers long searches, or each split inside one huge record would read to its end again."""

    def __init__(self) -> None:
        self._spans: dict[str, list[tuple[int, int]]] = {}

    def find(self, file: File, offset: int, search: Callable[[], int]) -> int:
        """What `search` gives: the first boundary at or after `offset`."""
        for start, found in self._spans.get(file.name, ()):
            if start <= offset <= found:
                return found
        if (found := search()) - offset > MIB:
            self._spans.setdefault(file.name, []).append((offset, found))
        return found
