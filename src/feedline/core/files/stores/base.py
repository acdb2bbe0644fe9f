"""What every store offers, and how its failures are retried and reported."""

from __future__ import annotations

import os
import random
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa

from feedline.core.errors import DataError, FeedlineError

T = TypeVar("T")

BACKOFF = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
"""The longest wait, in seconds, before each further attempt."""

_SECRET_OPTION = re.compile("key|secret|token|password|credential|authorization|cookie|connection_string", re.I)
_QUERY_OR_LOGIN = re.compile(r"\?[\w.%-]+=[^\s'\")]*|(?<=://)[^/\s@]*:[^/\s@]*@")

# Random's own instance, so that retries never advance a generator that the user has seeded.
_jitter = random.SystemRandom()
_clients: dict[tuple[int, Hashable], Any] = {}


class ChangedError(Exception):
    """The file is no longer the one that was listed."""


class RefusedError(OSError):
    """The store gave an answer that asking again will not change."""


@dataclass(slots=True, repr=False)
class Entry:
    """A file or folder as its store lists it. `modified` is in nanoseconds; `tag` is an ETag or the like."""

    path: str
    size: int = 0
    modified: int | None = None
    tag: str | None = None
    folder: bool = False
    head: bytes | None = None


class Store(ABC):
    """A picklable description of where files lie. Its methods make one attempt; `attempt` makes the others."""

    remote = True
    has_folders = True
    prefix = ""
    """What precedes a path in the names that users see."""

    secrets: tuple[str, ...] = ()
    permanent: tuple[type[Exception], ...] = (RefusedError, PermissionError, NotADirectoryError, ValueError)

    @abstractmethod
    def info(self, path: str) -> Entry:
        """The file or folder at `path`. Raises FileNotFoundError if there is none."""

    @abstractmethod
    def entries(self, folder: str, recursive: bool) -> list[Entry]:
        """What a folder holds."""

    @abstractmethod
    def fetch(self, entry: Entry, start: int, stop: int) -> pa.Buffer:
        """A range of a file's bytes, or fewer of them."""

    @abstractmethod
    def filesystem(self) -> Any:
        """A pyarrow filesystem that belongs to this process."""

    def check(self, entry: Entry) -> None:
        """Raise ChangedError unless the file is as it was listed."""
        now = self.info(entry.path)
        if (now.size, now.modified, now.tag) != (entry.size, entry.modified, entry.tag):
            raise ChangedError

    def name(self, path: str) -> str:
        return self.prefix + path

    def real_folder(self, folder: str) -> str:
        """One name for all the ways of reaching a folder."""
        return self.prefix + folder

    def may_pass(self, error: Exception) -> bool:
        """Whether a failure is worth another attempt."""
        return self.remote and not isinstance(error, self.permanent)

    def attempt(self, path: str, action: Callable[[], T], verb: str = "read") -> T:
        """The result of `action`, retried with backoff. Failures other than an absent or changed file are DataError."""
        waits = iter(BACKOFF)
        while True:
            try:
                return action()
            except (FileNotFoundError, ChangedError, FeedlineError, MemoryError):
                raise
            except Exception as error:  # fsspec's backends share no base class
                reason = self.redact(str(error) or type(error).__name__)
                if not self.may_pass(error):
                    break
            if (wait := next(waits, None)) is None:
                reason += f" (tried {len(BACKOFF) + 1} times)"
                break
            time.sleep(wait * _jitter.uniform(0.5, 1))
        # Raised out here, so that the original, which may quote credentials, is not even its context.
        raise DataError(f"Cannot {verb} {self.name(path)}: {reason}")

    def redact(self, message: str) -> str:
        for secret in self.secrets:
            message = message.replace(secret, "***")
        return _QUERY_OR_LOGIN.sub("", message)


def secrets_in(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from secrets_in(value)
        elif isinstance(value, str) and len(value) > 3 and _SECRET_OPTION.search(name):
            yield value


def per_process(key: Hashable, make: Callable[[], T]) -> T:
    """This process's own client. Inherited ones are kept untouched: closing them would cut the parent's connections."""
    own = os.getpid(), key
    client: T = _clients[own] if own in _clients else _clients.setdefault(own, make())
    return client
