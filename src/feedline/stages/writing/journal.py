"""What an unfinished job has done so far, as it is stored beside the parts."""

from __future__ import annotations

import base64
import json
from dataclasses import dataclass, field

import pyarrow as pa

from feedline.core.errors import StateError
from feedline.core.parcel import Mark

_VERSION = 1

Checkpoint = tuple[int, str]
"""A count of a stream's rows, and the digest of them all."""


@dataclass(frozen=True)
class Journal:
    """The first `parts` parts hold `rows` rows in `size` bytes, and the stream restarts after them from `mark`.

    `fingerprint` is None for a recipe that has none. `checkpoints` are kept for a source that cannot seek.
    """

    fingerprint: dict[str, str] | None
    schema: pa.Schema | None = None
    parts: int = 0
    rows: int = 0
    size: int = 0
    mark: Mark = ()
    checkpoints: list[Checkpoint] = field(default_factory=list)

    def encode(self) -> bytes:
        schema = None if self.schema is None else base64.b64encode(self.schema.serialize()).decode()
        return json.dumps({"version": _VERSION, **vars(self), "schema": schema}).encode()

    @classmethod
    def decode(cls, data: bytes, name: str) -> Journal:
        try:
            stored = json.loads(data)
            if stored["version"] != _VERSION:
                raise StateError(
                    f"{name} was written by another release of Feedline. "
                    "Finish the job with that release, or pass overwrite=True to start afresh."
                )
            return cls(
                None if stored["fingerprint"] is None else dict(stored["fingerprint"]),
                pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored["schema"]))),
                int(stored["parts"]),
                int(stored["rows"]),
                int(stored["size"]),
                tuple(map(int, stored["mark"])),
                [(int(rows), str(digest)) for rows, digest in stored["checkpoints"]],
            )
        except (ValueError, KeyError, TypeError, OSError):
            raise StateError(f"{name} is damaged, so its job cannot continue. Pass overwrite=True.") from None
