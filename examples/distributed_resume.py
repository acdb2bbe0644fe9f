"""Two ranks stop in mid-epoch, and three continue from their state: every row is seen exactly once.

The ranks take turns in one process here. Under torchrun, leave out rank= and world_size=.
"""

import json
import tempfile
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl

with tempfile.TemporaryDirectory() as folder:
    pq.write_table(pa.table({"id": range(100)}), f"{folder}/part-0.parquet")
    pq.write_table(pa.table({"id": range(100, 1001)}), f"{folder}/part-1.parquet")
    dataset = fl.read(folder).shuffle(seed=0)
    seen = []

    for rank in range(2):
        with dataset.to_torch(batch_size=32, rank=rank, world_size=2) as loader:
            for batch in islice(loader, 5):
                seen += batch["id"].tolist()
            checkpoint = json.dumps(loader.state_dict())  # the same on every rank
    print(f"Two ranks saw {len(seen)} rows. The state takes {len(checkpoint)} bytes.")

    for rank in range(3):
        with dataset.to_torch(batch_size=32, rank=rank, world_size=3) as loader:
            loader.load_state_dict(json.loads(checkpoint))
            for batch in loader:
                seen += batch["id"].tolist()
            print(f"Rank {rank} of 3 took {loader.stats().batches} more steps.")

    assert sorted(seen) == list(range(1001))
