import pytest

import feedline as fl


@pytest.mark.parametrize(("has_function", "has_path"), [(False, True), (True, False)])
def test_a_cache_filled_on_ray_gives_the_batches_of_one_filled_on_threads(
    cluster, parts, tmp_path, has_function, has_path
):
    def epoch(executor, folder):
        dataset = fl.read_parquet(parts).select("id", "x").rename({"x": "y"})
        dataset = dataset.map_batches(lambda batch: {"id": batch["id"] + 1}) if has_function else dataset
        dataset = dataset.cache(tmp_path / folder if has_path else None).shuffle(1, 1000).with_options(executor)
        with dataset.batches(500) as loader:
            return [batch["id"].tolist() for batch in loader], dataset.explain()

    batches, explained = epoch("ray", "a")
    assert "[hit]" in explained
    assert sorted(n - has_function for batch in batches for n in batch) == list(range(6000))
    assert batches == epoch("threads", "b")[0]
