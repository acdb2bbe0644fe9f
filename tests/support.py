"""Helpers that many tests share."""

import json
import time
from collections import Counter

import numpy as np

import feedline as fl


def ids(batches, column="id"):
    """Each batch's ids, as lists."""
    return [np.asarray(batch[column]).tolist() for batch in batches]


def flat(lists):
    return [value for values in lists for value in values]


def plain(batch):
    return {name: np.asarray(column).tolist() for name, column in batch.items()}


def through_json(state):
    return json.loads(json.dumps(state))


def check_resume(make_loader, make_other=None, steps=None):
    """A state taken after any batch continues, in a new loader, with exactly the batches that were still to come.

    Also checks the epoch after, and a second resume from the resumed loader. Returns the first epoch's batches.
    """
    make_other = make_other or make_loader
    loader = make_loader()
    batches, states = [], [through_json(loader.state_dict())]
    for batch in loader:
        batches.append(plain(batch))
        states.append(through_json(loader.state_dict()))
    next_epoch = [plain(batch) for batch in loader]

    for step in range(len(states)) if steps is None else sorted({step % len(states) for step in steps}):
        resumed = make_other()
        resumed.load_state_dict(states[step])
        rest, second_state = [], None
        for batch in resumed:
            rest.append(plain(batch))
            second_state = second_state or through_json(resumed.state_dict())
        assert rest == batches[step:], f"after step {step}"
        if second_state and step % 3 == 0:
            again = make_loader()
            again.load_state_dict(second_state)
            assert [plain(batch) for batch in again] == batches[step + 1 :], f"after steps {step} and {step + 1}"
    assert [plain(batch) for batch in resumed] == next_epoch
    return batches


def eventually(condition, seconds=20):
    """Whether the condition comes true; the limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


class Numbers(fl.Source):
    """Consecutive ids in splits of the given lengths, yielded `block` rows at a time. Counts what it decodes."""

    def __init__(self, lengths, block=1000, row_size=8, stated=True):
        self.lengths, self.block, self.bytes_per_row, self.stated = lengths, block, row_size, stated
        self.decoded = Counter()

    def splits(self):
        starts = np.cumsum([0, *self.lengths]).tolist()
        return [
            fl.Split((start, rows), rows, rows * self.bytes_per_row) if self.stated else fl.Split((start, rows))
            for start, rows in zip(starts, self.lengths)
        ]

    def read(self, split):
        start, rows = split.key
        for first in range(start, start + rows, self.block):
            values = np.arange(first, min(first + self.block, start + rows))
            self.decoded[start] += len(values)
            yield {"id": values}
