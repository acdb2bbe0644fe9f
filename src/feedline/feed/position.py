"""How far a loader has got, and that position as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from feedline.core.digest import digest
from feedline.core.errors import StateError
from feedline.core.parcel import Mark
from feedline.core.recipe import Recipe
from feedline.feed.schedule import Sharing, Span

FORMAT_VERSION = 1
_SHOWN_LENGTH = 400


@dataclass(slots=True)
class Position:
    """What the user has received of an epoch: `step` batches under `sharing`.

    `spans` are the rows that were left when that sharing began; None is the whole epoch. `rows` and `mark` are one
    rank's own, and matter only if it is alone or if counts are not known.
    """

    epoch: int
    sharing: Sharing | None = None
    spans: list[Span] | None = None
    step: int = 0
    rank: int | None = None
    rows: int = 0
    mark: Mark = ()
    finished: bool = False


def summarise(recipe: Recipe) -> dict[str, Any]:
    """What a state must agree with. Long values shrink to a digest; short ones stay, so that errors can show them."""
    identity = recipe.identity()
    if recipe.shuffle:
        identity["sizes of the splits"] = [split.size for split in recipe.source.splits()]
    texts = {key: json.dumps(value, sort_keys=True, default=str) for key, value in identity.items()}
    return {key: json.loads(text) if len(text) <= _SHOWN_LENGTH else digest(text) for key, text in texts.items()}


def to_state(position: Position, summary: dict[str, Any]) -> dict[str, Any]:
    state: dict[str, Any] = json.loads(json.dumps({"version": FORMAT_VERSION, "recipe": summary, **asdict(position)}))
    return state


def from_state(state: Mapping[str, Any], summary: dict[str, Any]) -> Position:
    try:
        if state["version"] > FORMAT_VERSION:
            raise StateError(
                f"This state has format version {state['version']}, newer than the version {FORMAT_VERSION} that "
                "this release reads. Upgrade feedline."
            )
        saved = state["recipe"]
        if differing := [key for key in summary | saved if saved.get(key) != summary.get(key)]:
            details = "; ".join(f"{key}: was {saved.get(key)!r}, is now {summary.get(key)!r}" for key in differing)
            raise StateError(f"This state was saved from other data or another recipe. What differs: {details}.")
        return Position(
            epoch=int(state["epoch"]),
            sharing=state["sharing"] and Sharing(**state["sharing"]),
            spans=None if state["spans"] is None else [(int(low), int(high)) for low, high in state["spans"]],
            step=int(state["step"]),
            rank=state["rank"],
            rows=int(state["rows"]),
            mark=tuple(map(int, state["mark"])),
            finished=bool(state["finished"]),
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise StateError(f"This is not a state from Loader.state_dict(), or it is damaged ({error!r}).") from None
