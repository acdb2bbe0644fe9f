"""The operations on an output folder, in any store. A file appears whole or not at all."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa

from feedline.core.errors import DataError
from feedline.core.files import Location
from feedline.core.files.stores.base import Entry
from feedline.core.files.tree import Tree

T = TypeVar("T")

DRAFT = "_draft-"

# Here an object appears only once its upload is complete, while a move would copy it.
_OBJECT_STORES = ("s3://", "gs://", "gcs://", "abfs://")


@dataclass(frozen=True)
class Folder:
    location: Location

    @property
    def name(self) -> str:
        return self.location.name

    @property
    def is_object_store(self) -> bool:
        return self.location.store.prefix.startswith(_OBJECT_STORES)

    def path(self, name: str) -> str:
        return (self.location / name).path

    def create(self) -> bool:
        """Make the folder. Returns whether it is new."""
        if not self.location.store.has_folders:
            raise DataError(f"Cannot write to {self.name}: HTTP is for reading only.")
        entry = Tree(self.location.store).entry(self.location.path)
        if entry is not None and not entry.folder:
            raise DataError(f"{self.name} is a file. Writers make a folder of parts: choose another path.")
        if entry is None and not self.is_object_store:
            self._attempt("", lambda: self.location.filesystem().create_dir(self.location.path))
        return entry is None

    def entries(self) -> dict[str, Entry]:
        return Tree(self.location.store).children(self.location.path)

    def holds(self, name: str) -> bool:
        return Tree(self.location.store).entry(self.path(name)) is not None

    def get(self, name: str) -> bytes | None:
        def read() -> bytes:
            with self.location.filesystem().open_input_stream(self.path(name), compression=None) as stream:
                return bytes(stream.read())

        try:
            return self.location.store.attempt(self.path(name), read)
        except FileNotFoundError:
            return None

    def put(self, name: str, data: bytes) -> None:
        draft, _ = self.draft(name, lambda sink: sink.write(data))
        self.publish(draft, name)

    def draft(
        self, name: str, fill: Callable[[pa.NativeFile], object], check: Callable[[], None] = lambda: None
    ) -> tuple[str, int]:
        """Store a file's bytes for `publish`, and give their name and size. `check` may still call it off."""
        draft = name if self.is_object_store else f"{DRAFT}{uuid.uuid4().hex}"
        if self.location.remote:
            # An upload cannot be called off, so it starts only when all the bytes are there.
            fill(sink := pa.BufferOutputStream())
            data = sink.getvalue()
            self._attempt(name, lambda: self._upload(draft, data, check))
            return draft, data.size
        try:
            check()
            return draft, self._attempt(name, lambda: self._save(draft, fill))
        except BaseException:
            self.remove(draft)
            raise

    def publish(self, draft: str, name: str) -> None:
        if not self.location.remote:
            self._attempt(name, lambda: os.replace(self.path(draft), self.path(name)))
            self._attempt(name, lambda: _sync(self.location.path))
        elif draft != name:
            self._attempt(name, lambda: self.location.filesystem().move(self.path(draft), self.path(name)))

    def remove(self, name: str, is_folder: bool = False) -> None:
        filesystem = self.location.filesystem()
        delete = filesystem.delete_dir if is_folder else filesystem.delete_file
        with contextlib.suppress(FileNotFoundError):
            self.location.store.attempt(self.path(name), lambda: delete(self.path(name)), "delete")

    def _upload(self, name: str, data: pa.Buffer, check: Callable[[], None]) -> None:
        check()
        with self.location.filesystem().open_output_stream(self.path(name), compression=None) as stream:
            stream.write(data)

    def _save(self, name: str, fill: Callable[[pa.NativeFile], object]) -> int:
        with pa.OSFile(os.fsencode(self.path(name)), "wb") as sink:
            fill(sink)
        _sync(self.path(name))
        return os.path.getsize(self.path(name))

    def _attempt(self, name: str, action: Callable[[], T]) -> T:
        try:
            return self.location.store.attempt(self.path(name), action, "write")
        except FileNotFoundError:
            raise DataError(f"Cannot write to {self.name}: the folder or its bucket does not exist.") from None


def _sync(path: str) -> None:
    """After a power cut, the journal must not name a part that never reached the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
