import json

import numpy as np
import pytest
from support import ids

import feedline as fl

DATA = fl.from_items([{"id": number} for number in range(20)])


def same(value, *_):
    return value


def test_numpy_integers_give_the_state_that_plain_ones_do():
    def state(number, flag):
        data = DATA.shuffle(number(1)).augment_batches(same, number(2), number(4), workers=number(1))
        loader = data.batches(number(3), epoch=number(1), rank=number(1), world_size=number(2), drop_last=flag(1))
        first = json.dumps(loader.state_dict())
        loader.set_epoch(number(5))
        return first, ids(loader), json.dumps(loader.state_dict())

    assert state(np.int64, np.bool_) == state(int, bool)


def test_a_torch_dataset_takes_numpy_integers():
    pytest.importorskip("torch")
    dataset = DATA.shuffle().to_torch_dataset(np.int32(4), epoch=np.int64(1))
    dataset.set_epoch(np.int64(3))
    assert ids(dataset) == ids(DATA.shuffle().batches(4, epoch=3))


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: DATA.batches(3.0), "batch_size"),
        (lambda: DATA.batches(3, rank="0", world_size=2), "rank"),
        (lambda: DATA.batches(3).set_epoch(1.5), "epoch"),
        (lambda: DATA.map_batches(same, batch_size=3.0), "batch_size"),
        (lambda: DATA.map(same, workers=1.5), "workers"),
        (lambda: DATA.with_options(workers=1.5), "workers"),
        (lambda: DATA.augment(same, seed=None), "seed"),
        (lambda: DATA.shuffle(window=1e5), "window"),
        (lambda: DATA.limit(1e3), "limit"),
    ],
)
def test_a_number_that_is_no_integer_is_refused_by_name(call, name):
    with pytest.raises(TypeError, match=f"^{name} must be an integer"):
        call()


@pytest.mark.parametrize("method", ["batches", "to_torch", "to_torch_dataset", "to_tf"])
def test_an_unknown_feed_option_names_the_method(method):
    with pytest.raises(TypeError, match=rf"^{method}\(\) has no option 'droplast'. Did you mean 'drop_last'"):
        getattr(DATA, method)(4, droplast=True)


@pytest.mark.parametrize("method", ["map", "flat_map", "filter", "map_batches", "augment", "augment_batches"])
def test_an_unknown_function_option_names_the_method(method):
    with pytest.raises(TypeError, match=rf"^{method}\(\) has no option 'concurrency'.* workers"):
        getattr(DATA, method)(same, concurrency=2)
