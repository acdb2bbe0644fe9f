"""Folders whose own records say which of their files are data. The rest is rewritten, deleted or uncommitted."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence

from feedline.core.errors import DataError
from feedline.core.files.delta import read_log
from feedline.core.files.file import File
from feedline.core.files.stores.base import Entry
from feedline.core.files.tree import Tree, as_file, covers, split

JOURNAL, SUCCESS = "_unfinished.json", "_SUCCESS"

_TRANSACTION = re.compile(r"-tid-(\d+)-")
_ICEBERG_METADATA = re.compile(r"(v\d+|\d{5,}-[\w-]+)(\.gz)?\.metadata\.json")


class Tables:
    """Sorts out what was found under `base` by `patterns`."""

    def __init__(self, tree: Tree, base: str, patterns: Sequence[str]) -> None:
        self._tree, self._base, self._patterns = tree, base, patterns
        self._roots: dict[str, str | None] = {}

    def files(self, entries: Iterable[Entry]) -> list[File]:
        plain: dict[str, list[Entry]] = {}
        tables: dict[str, dict[str, Entry]] = {}
        for entry in entries:
            folder = entry.path if entry.folder else split(entry.path)[0]
            if (root := self._delta_root(folder)) is not None:
                tables.setdefault(root, {})[entry.path] = entry
            elif not entry.folder:
                plain.setdefault(folder, []).append(entry)
        files = [as_file(self._tree.store, each) for item in plain.items() for each in self._committed(*item)]
        return files + [file for root, found in tables.items() for file in self._live(root, found)]

    def _delta_root(self, folder: str) -> str | None:
        """The Delta table that a folder is part of. Tables of other kinds are refused."""
        if folder not in self._roots:
            parent, name = split(folder)
            inside = len(folder) > len(self._base) or (folder == self._base and bool(self._patterns))
            children: dict[str, Entry] = {}
            try:
                children = self._tree.children(folder)
            except DataError:  # the user may have no right to list what lies above
                if inside:
                    raise
            self._refuse_others(folder, children)
            # Above what the user named, only the folders that tables are made of lead further up.
            climbs = parent and (len(folder) > len(self._base) or "=" in name or name == "data")
            self._roots[folder] = folder if "_delta_log" in children else self._delta_root(parent) if climbs else None
        return self._roots[folder]

    def _refuse_others(self, folder: str, children: dict[str, Entry]) -> None:
        if JOURNAL in children and SUCCESS not in children:
            raise DataError(
                f"{self._tree.store.name(folder)} is the output of a job that has not finished, so rows are missing. "
                "Wait for it or run it again; to read what it has so far, pass a list of its parts."
            )
        kind = "Hudi" if any(name.startswith(".hoodie") for name in children) else None
        if "metadata" in children and children["metadata"].folder:
            with contextlib.suppress(DataError):
                if any(_ICEBERG_METADATA.match(name) for name in self._tree.children(children["metadata"].path)):
                    kind = "Iceberg"
        if kind:
            raise DataError(
                f"{self._tree.store.name(folder)} is part of an Apache {kind} table, which Feedline does not read: "
                "its folders also hold deleted and replaced rows. Export the table, or pass a list of its live files."
            )

    def _live(self, root: str, found: dict[str, Entry]) -> Iterator[File]:
        store, log = self._tree.store, read_log(self._tree, root)
        for relative, partitions in log.files.items():
            path = f"{root}/{relative}"
            if path in found:
                yield as_file(store, found[path], partitions=partitions, partition_types=log.partition_types)
            elif path.startswith(f"{self._base}/") and covers(self._patterns, path[len(self._base) + 1 :].split("/")):
                raise DataError(f"{store.name(path)} is missing, though the log of its Delta table lists it.")

    def _committed(self, folder: str, entries: list[Entry]) -> list[Entry]:
        """Databricks leaves the parts of failed and overwritten jobs in place, and says so in marker files."""
        children = self._tree.children(folder)
        if not any(_TRANSACTION.search(split(entry.path)[1]) for entry in entries):
            return entries
        removed: set[str] = set()
        for name, marker in children.items():
            if name.startswith("_committed_") and marker.size > 0:
                file = as_file(self._tree.store, marker)
                try:
                    removed.update(json.loads(file.read(0, file.size).to_pybytes())["removed"])
                except (ValueError, KeyError, TypeError):
                    raise DataError(f"{file.name} is damaged, so it is unknown which parts beside it count.") from None

        def counts(name: str) -> bool:
            job = _TRANSACTION.search(name)
            unfinished = job and f"_started_{job[1]}" in children and f"_committed_{job[1]}" not in children
            return not unfinished and name not in removed

        return [entry for entry in entries if counts(split(entry.path)[1])]
