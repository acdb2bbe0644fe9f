"""From what the user wrote to the files that it means."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from feedline.core.errors import DataError
from feedline.core.files.file import File
from feedline.core.files.location import Location, locate
from feedline.core.files.partitions import partitions_of
from feedline.core.files.tables import Tables
from feedline.core.files.tree import WILDCARD, Tree, as_file, natural, split
from feedline.core.parallel import parallel_map

PathLike = str | os.PathLike[str] | File
Paths = PathLike | Iterable[PathLike]


@dataclass
class _Found:
    """The files of one path, and the folder below which `key=value` names are columns."""

    files: list[File]
    base: str | None = None


def list_files(paths: Paths, filesystem: Any = None, storage_options: Mapping[str, Any] | None = None) -> list[File]:
    """The data files of a file, folder, glob or URL, or of a list of them. Files that are listed already stay as is.

    Paths keep their order, and the files of each are in natural order. No file comes twice.
    """
    given = [paths] if isinstance(paths, str | os.PathLike | File) else list(paths)
    if not given:
        raise DataError("No files to read: the list of paths is empty.")
    places = [path if isinstance(path, File) else locate(path, filesystem, storage_options) for path in given]
    remote = any(isinstance(place, Location) and place.remote for place in places)
    found = list(parallel_map(_find, places, remote=True) if remote and len(places) > 1 else map(_find, places))
    levels = zip(*(each.base.split("/") for each in found if each.base is not None))
    depth = sum(1 for _ in itertools.takewhile(lambda names: len(set(names)) == 1, levels))
    files: dict[tuple[str, str], File] = {}
    folders: dict[tuple[str, str], tuple[str, tuple[tuple[str, str | None], ...]]] = {}
    for each in found:
        for file in each.files:
            folder, name = split(file.entry.path)
            if (key := (file.store.prefix, folder)) not in folders:
                folders[key] = file.store.real_folder(folder), partitions_of(_folders_of(file)[depth:])
            real, partitions = folders[key]
            if partitions and each.base is not None and not file.partition_types:
                file = dataclasses.replace(file, partitions=partitions)
            files.setdefault((real, name), file)
    return list(_named_apart(files.values()))


def _folders_of(file: File) -> list[str]:
    return (file.entry.path if file.store.has_folders else file.name).split("/")[:-1]


def _named_apart(files: Iterable[File]) -> Iterator[File]:
    """URLs that differ only in their query would otherwise share a name."""
    uses = Counter[str]()
    for file in files:
        uses[file.name] += 1
        yield file if uses[file.name] == 1 else dataclasses.replace(file, name=f"{file.name}#{uses[file.name]}")


def _find(place: Location | File) -> _Found:
    if isinstance(place, File):
        return _Found([place])
    store, path = place.store, place.path
    tree, names = Tree(store), path.split("/")
    entry = tree.entry(path)
    if entry is not None and not entry.folder:
        return _Found([as_file(store, entry)], split(path if store.has_folders else place.name)[0])
    literal = next((at for at, name in enumerate(names) if WILDCARD.search(name)), len(names))
    if entry is not None:
        base, patterns, matches = path, [], [entry]
    elif literal < len(names) and store.has_folders:
        base, patterns = "/".join(names[:literal]), names[literal:]
        matches = list(tree.glob(base, patterns))
    else:
        hint = "" if store.has_folders or literal == len(names) else " An HTTP URL cannot be a glob: list the URLs."
        raise DataError(f"{place.name} does not exist.{hint}")
    entries = [each for match in matches for each in (tree.walk(match.path) if match.folder else [match])]
    files = Tables(tree, base, patterns).files(entries + ([entry] if entry else []))
    if files:
        return _Found(sorted(files, key=lambda file: natural(file.entry.path[len(base) :])), base)
    if not matches:
        raise DataError(f"No file matches {place.name}.")
    raise DataError(f"{place.name} holds no data files. Names that start with . or _ are taken for markers.")
