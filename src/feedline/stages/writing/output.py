"""The life of an output folder: what may be replaced, what is continued, and the order in which files appear."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from feedline.core.errors import DataError, StateError
from feedline.core.files import File
from feedline.core.files.stores.base import Entry
from feedline.core.files.tables import JOURNAL, SUCCESS
from feedline.core.files.tree import Tree, hidden, split
from feedline.core.fingerprint import differences
from feedline.core.recipe import Derived, Recipe
from feedline.core.source import Source
from feedline.core.stage import Stage
from feedline.stages.writing.claims import Claim
from feedline.stages.writing.folder import DRAFT
from feedline.stages.writing.journal import Checkpoint, Journal
from feedline.stages.writing.parts import Part, Written

_OWN_PART = re.compile(r"part-\d{5,}\.[a-z0-9.]+")
_DATA = re.compile(r"part-.*|.*\.(parquet|csv|tsv|jsonl|avro|tfrecords?)(\.(gz|bz2|zst|zlib))?", re.S)
_OLD_MARKER = re.compile(r"_(common_)?metadata|_(started|committed)_.*|\..*\.crc", re.S)
_TABLE_LOGS = ("_delta_log", ".hoodie", "_spark_metadata")
_AFRESH = "pass overwrite=True to start afresh"


class Output:
    """A claimed folder. Nothing in it changes before `begin`."""

    def __init__(self, claim: Claim, extension: str, fingerprint: dict[str, str] | None) -> None:
        self._claim, self._folder, self._extension = claim, claim.folder, extension
        self.journal = Journal(fingerprint)
        self.replaced: dict[str, Entry] = {}

    def part_name(self, number: int) -> str:
        return f"part-{number:05}{self._extension}"

    def plan_overwrite(self, recipe: Recipe) -> None:
        """Only what looks like a data set is ever deleted, so that a mistyped path costs nothing."""
        entries, store = self._folder.entries(), self._folder.location.store
        self.replaced = {name: entry for name, entry in entries.items() if _counts(name) or _OLD_MARKER.fullmatch(name)}
        doomed = list(self._inside(self.replaced.values()))
        places = {(store.real_folder(folder), name) for folder, name in map(split, doomed)}
        if own := next((file for file in _inputs(recipe) if places & _places(file)), None):
            raise DataError(
                f"Overwriting {self._folder.name} would destroy {own.name}, which this dataset reads. "
                "Write to another folder."
            )

    def plan_continuation(self) -> None:
        entries, folder = self._folder.entries(), self._folder.name
        if SUCCESS in entries:
            raise DataError(f"{folder} holds the output of a finished job. Pass overwrite=True to replace it.")
        stored = self._folder.get(JOURNAL) if JOURNAL in entries else None
        if other := next((name for name in entries if _counts(name) and not (stored and _OWN_PART.fullmatch(name))), 0):
            raise DataError(f"{folder} already holds {other!r}. Choose another folder, or pass overwrite=True.")
        if stored and (journal := Journal.decode(stored, (self._folder.location / JOURNAL).name)).parts:
            self._require_same_job(journal)
            self.journal = journal
            self._require_parts(entries)

    def begin(self, schema: pa.Schema) -> None:
        """Old data stays whole while its _SUCCESS does. From then on, the journal keeps readers out."""
        self.journal = replace(self.journal, schema=schema)
        self._record(self.journal)
        self._folder.remove(SUCCESS)
        for name, entry in self.replaced.items():
            self._folder.remove(name, entry.folder and not os.path.islink(entry.path))
        self.sweep()

    def commit(self, part: Part, written: Written, checkpoints: list[Checkpoint]) -> None:
        self._folder.publish(written.draft, self.part_name(self.journal.parts))
        parts, size = self.journal.parts + 1, self.journal.size + written.size
        self._record(
            replace(self.journal, parts=parts, size=size, rows=part.end, mark=part.mark, checkpoints=checkpoints)
        )

    def finish(self) -> None:
        self._require_parts(self.sweep())
        self._folder.put(SUCCESS, b"")
        self._folder.remove(JOURNAL)

    def sweep(self) -> dict[str, Entry]:
        """Remove what the journal does not count, and give what the folder held."""
        self._claim.check()
        entries, finished = self._folder.entries(), set(map(self.part_name, range(self.journal.parts)))
        for name in entries:
            if name.startswith(DRAFT) or (_OWN_PART.fullmatch(name) and name not in finished):
                self._folder.remove(name)
        return entries

    def _record(self, journal: Journal) -> None:
        self._claim.check()
        self._folder.put(JOURNAL, journal.encode())
        self.journal = journal

    def _require_same_job(self, journal: Journal) -> None:
        old, new = journal.fingerprint, self.journal.fingerprint
        start = f"{self._folder.name} holds {journal.rows:,} rows of an unfinished job"
        if old is None:
            raise StateError(
                f"{start} whose recipe had no fingerprint, so it cannot continue: {_AFRESH}, "
                "and version= to make the new job one that can."
            )
        if new is None:
            raise StateError(f"{start}, and this recipe has no fingerprint. Pass that job's version=, or {_AFRESH}.")
        if changes := differences(old, new):
            raise StateError(f"{start} that differs from this one: {'; '.join(changes)}. Undo that, or {_AFRESH}.")

    def _require_parts(self, entries: dict[str, Entry]) -> None:
        names = list(map(self.part_name, range(self.journal.parts)))
        missing = next((name for name in names if name not in entries), None)
        if missing or sum(entries[name].size for name in names) != self.journal.size:
            fault = f"{missing} is missing" if missing else "a part has changed size"
            raise StateError(f"In {self._folder.name}, {fault} since it was written: {_AFRESH}.")

    def _inside(self, entries: Iterable[Entry]) -> Iterator[str]:
        """The paths of an old data set's files, in `key=value` folders too."""
        for entry in entries:
            name = split(entry.path)[1]
            if entry.folder and "=" in name:
                yield from self._inside(Tree(self._folder.location.store).children(entry.path).values())
            elif not entry.folder and (_DATA.fullmatch(name) or not _counts(name)):
                yield entry.path
            else:
                raise DataError(
                    f"{self._folder.location.store.name(entry.path)} is not a part of a data set, and overwrite=True "
                    "deletes nothing else. Move it away, or choose another folder."
                )


def _counts(name: str) -> bool:
    """Whether a reader of the folder would heed this name."""
    return not hidden(name) or name in _TABLE_LOGS


def _inputs(value: Any) -> Iterator[File]:
    """The files that a recipe's sources and stages hold."""
    if isinstance(value, File):
        yield value
    elif isinstance(value, Recipe | Source | Stage):
        members = [value.origin().recipe] if isinstance(value, Derived) else []
        for member in (*members, *vars(value).values()):
            for each in member if isinstance(member, list | tuple) else [member]:
                yield from _inputs(each)


def _places(file: File) -> set[tuple[str, str]]:
    paths = [file.entry.path] if file.remote else [file.entry.path, os.path.realpath(file.entry.path)]
    return {(file.store.real_folder(folder), name) for folder, name in map(split, paths)}
