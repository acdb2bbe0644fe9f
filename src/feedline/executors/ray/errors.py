"""Errors on their way from a worker, and what Ray's own errors become."""

from __future__ import annotations

import traceback

from feedline.core.errors import FeedlineError
from feedline.executors.ray.packing import Packed, pack

RETRIES = 3


class Failure:
    """An error, its cause and the worker's traceback. Pickling an error alone would drop the other two."""

    def __init__(self, error: BaseException) -> None:
        self._traceback = "".join(traceback.format_exception(error.__cause__ or error))
        self._chain = [(_try_packing(link), f"{type(link).__name__}: {link}") for link in _chain(error)]

    def error(self) -> BaseException:
        error, *causes = (_try_opening(packed, text) for packed, text in self._chain)
        error.__cause__ = causes[0] if causes else None
        (error.__cause__ or error).add_note(f"\nOn a Ray worker:\n{self._traceback}")
        return error


def _chain(error: BaseException) -> list[BaseException]:
    return [error, error.__cause__] if error.__cause__ else [error]


def _try_packing(error: BaseException) -> Packed | None:
    try:
        return pack(error)
    except Exception:
        return None


def _try_opening(packed: Packed | None, text: str) -> BaseException:
    try:
        error: BaseException = packed.open() if packed else RuntimeError(text)
    except Exception:  # such as a class whose __init__ takes more than its message
        return RuntimeError(text)
    return error


def lost(name: str, cause: BaseException, kind: type[FeedlineError] = FeedlineError) -> FeedlineError:
    """For work that Ray gave up on."""
    error = kind(
        f"{name} could not be completed on Ray, which tries a lost task {RETRIES} more times: {type(cause).__name__}. "
        "If its workers run out of memory, lower workers= or batch_size=. Every node needs Feedline installed."
    )
    error.__cause__ = cause
    return error
