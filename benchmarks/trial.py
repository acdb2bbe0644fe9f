"""One timed epoch of one contender, in a process of its own: python -m benchmarks.trial MODULE.NAME FOLDER BATCH"""

from __future__ import annotations

import gc
import importlib
import json
import os
import resource
import subprocess
import sys
import time
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas  # noqa: F401  (Arrow would import it on first use, inside the clock)
import psutil

PEER_SECONDS = 15


def settle() -> None:
    """Gives every contender the same start.

    Imports leave a full collection pending. And some hypervisors take back memory that has been free for two seconds,
    which makes its next use many times slower, so that a result would depend on the trial before it.
    """
    gc.collect()
    if os.environ.get("BENCH_COLD"):
        time.sleep(5)
    else:
        subprocess.run([sys.executable, "-c", "import numpy; numpy.ones(1 << 30, 'u1')"], check=True)


def measure(contender: str, folder: Path, batch: int) -> dict[str, Any]:
    """A slow file reader is stopped early, and its rate is that of the part it read."""
    module, name = contender.split(".")
    epoch = getattr(importlib.import_module(f"benchmarks.{module}"), name)(folder, batch)
    may_stop = module == "peers" and folder.name != "users"
    settle()
    resident, rows, first, answers = psutil.Process().memory_info().rss, 0, None, []
    started = time.perf_counter()
    for tensors in epoch():
        rows += len(tensors["id" if "id" in tensors else "class"])
        seconds = time.perf_counter() - started
        first = first or seconds
        if "answer" in tensors:
            answers += zip(tensors["id"].tolist(), np.asarray(tensors["answer"].tolist()).tolist())
        if may_stop and seconds > PEER_SECONDS:
            break
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "rows": rows,
        "seconds": seconds,
        "rate": rows / seconds,
        "first_batch": first,
        "memory": peak - resident,
        "answers": zlib.crc32(repr(sorted(answers)).encode()),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(measure(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))), flush=True)
