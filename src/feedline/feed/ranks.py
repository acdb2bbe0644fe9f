"""Which rank this process is."""

from __future__ import annotations

import os
import sys
from typing import Any


def process_group() -> Any:
    """`torch.distributed`, if this program has initialised it."""
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The rank and world size: those given, else those of `torch.distributed`, else those that torchrun sets."""
    found: tuple[int | None, int | None] = None, None
    if distributed := process_group():
        found = distributed.get_rank(), distributed.get_world_size()
    elif "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        found = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if world_size is None:
        world_size = found[1] or 1
    if rank is None:
        rank = 0 if world_size == 1 else found[0]
    if rank is None or not 0 <= rank < world_size:
        raise ValueError(f"rank must be from 0 to world_size - 1; here rank={rank} and world_size={world_size}.")
    return rank, world_size
