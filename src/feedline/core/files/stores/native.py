"""Stores that pyarrow reaches by itself: S3, Google Cloud Storage, Azure and HDFS."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.fs as pafs

from feedline.core.buffers import allocate
from feedline.core.files.stores.base import ChangedError, Entry, Store, per_process

_SECOND = 10**9
_OPEN_OBJECTS = 256
_REFUSAL = re.compile(
    r"ACCESS_DENIED|ACCESS_KEY|SIGNATURE|NO_SUCH_|NOT_FOUND|PERMISSION_DENIED|UNAUTHENTICATED|InvalidRange|"
    r"(HTTP status|Azure Error:.*) (301|400|401|403|404|416)\b|Unable to load libj?(vm|hdfs)"
)


class ArrowStore(Store):
    def __init__(self, prefix: str, client: Callable[[], Any], secrets: Iterable[str] = ()) -> None:
        self.prefix, self._client, self.secrets = prefix, client, tuple(secrets)

    def filesystem(self) -> Any:
        return self._client()

    def info(self, path: str) -> Entry:
        info = self._client().get_file_info(path)
        if info.type == pafs.FileType.NotFound:
            raise FileNotFoundError(path)
        return _entry(info)

    def entries(self, folder: str, recursive: bool) -> list[Entry]:
        return [_entry(info) for info in self._client().get_file_info(pafs.FileSelector(folder, recursive=recursive))]

    def fetch(self, entry: Entry, start: int, stop: int) -> pa.Buffer:
        with self._client().open_input_file(entry.path) as file:
            return _read(file, start, stop)

    def may_pass(self, error: Exception) -> bool:
        return isinstance(error, OSError) and super().may_pass(error) and not _REFUSAL.search(str(error))


class S3Store(ArrowStore):
    """Opening an object costs a request and tells its ETag, so open objects are kept and opening is the check."""

    def fetch(self, entry: Entry, start: int, stop: int) -> pa.Buffer:
        # An entry without a tag was listed anew, so an object that is already open may be an older one.
        opened = self._opened().get((self.prefix, entry.path, entry.tag, id(self._client())))
        file = self._open(entry) if opened is None else opened
        return _read(file, start, stop)

    def check(self, entry: Entry) -> None:
        self._open(entry)

    def _opened(self) -> dict[Any, pa.NativeFile]:
        return per_process("open objects", dict)

    def _open(self, entry: Entry) -> pa.NativeFile:
        file = self._client().open_input_file(entry.path)
        headers = file.metadata()
        tag, modified = headers.get("ETag", b"").decode(), headers.get("Last-Modified")
        # pyarrow's listings hold no ETag, so the first one seen is kept. Headers give the time in whole seconds.
        age = datetime.fromisoformat(modified.decode()).timestamp() * _SECOND if modified else None
        late = age is not None and entry.modified is not None and abs(age - entry.modified) >= _SECOND
        if late or file.size() != entry.size or entry.tag not in (None, tag):
            raise ChangedError
        entry.tag, opened = tag, self._opened()
        if len(opened) >= _OPEN_OBJECTS:
            opened.clear()
        opened[self.prefix, entry.path, tag, id(self._client())] = file
        return file


def _read(file: pa.NativeFile, start: int, stop: int) -> pa.Buffer:
    """Leaves the file's position alone, so that threads can share it."""
    data = allocate(stop - start)
    return data[: file.get_stream(start, stop - start).readinto(data)]


def _entry(info: pafs.FileInfo) -> Entry:
    return Entry(info.path, info.size or 0, info.mtime_ns, folder=info.type == pafs.FileType.Directory)
