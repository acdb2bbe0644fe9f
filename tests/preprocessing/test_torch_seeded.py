"""Transforms that draw from torch's global generator."""

import time
from itertools import islice

import pytest

import feedline as fl

torch = pytest.importorskip("torch")


def loader(**options):
    def jitter(x):
        first = torch.rand(()).item()
        time.sleep(0.0005)  # lets another thread in between the draws
        return x + first + torch.rand(()).item()

    rows = fl.from_items([{"x": 0.0}] * 96).shuffle(seed=0)
    return rows.augment(fl.TorchSeeded(jitter, column="x"), seed=1, **options).batches(16)


def values(batches):
    return [x for batch in batches for x in batch["x"].tolist()]


def test_results_differ_by_row_and_epoch_and_leave_the_generator_alone():
    before, batches = torch.get_rng_state(), loader(workers=3)
    assert len({*values(batches), *values(batches)}) == 192
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("options", [{"workers": 1}, {"workers": 4}, {"workers": 2, "executor": "processes"}])
def test_results_are_the_same_on_any_workers_and_after_a_resume(options):
    with loader(executor="inline") as whole, loader(workers=2) as first, loader(**options) as second:
        expected, seen = values(whole), values(islice(first, 2))
        second.load_state_dict(first.state_dict())
        first.close()
        assert seen + values(second) == expected
