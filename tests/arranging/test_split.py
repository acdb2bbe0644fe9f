import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support import Numbers, check_resume, flat, ids

import feedline as fl
from feedline.core.keys import hash_keys


def members(dataset, epoch=0):
    return sorted(flat(ids(dataset.batches(4096, epoch=epoch))))


@pytest.mark.parametrize("total", [0, 1, 10, 4096, 10_001])
def test_sizes_are_exact_and_cost_no_reading(total):
    source = Numbers([total // 3, 0, total - total // 3])
    parts = fl.from_source(source).split((0.7, 0.001, 0.299), seed=3)
    counts = [part.count() for part in parts]
    assert not source.decoded
    assert np.abs(np.array(counts) - np.array([0.7, 0.001, 0.299]) * total).max() <= 1
    rows = list(map(members, parts))
    assert list(map(len, rows)) == counts
    assert sorted(flat(rows)) == list(range(total))


def test_members_are_spread_and_follow_only_the_seed():
    def held_out(source, seed=0):
        return source.split((0.9, 0.1), seed)[1]

    rows = members(held_out(fl.from_source(Numbers([10_000]))))
    assert np.abs(np.bincount(np.array(rows) // 1000) - 100).max() < 35
    assert rows == members(held_out(fl.from_source(Numbers([1, 5000, 4999], block=77, stated=False))))
    assert rows == members(held_out(fl.from_arrow({"id": range(10_000)})).shuffle(seed=5, window=100), epoch=2)
    assert rows != members(held_out(fl.from_source(Numbers([10_000])), seed=1))


@pytest.mark.parametrize("by", [None, "id"])
@pytest.mark.parametrize(
    "before",
    [
        lambda rows: rows.shuffle(window=200),
        lambda rows: rows.shuffle(full=True),
        lambda rows: rows.shuffle().shuffle(seed=1),
        lambda rows: rows.map(lambda row: {"id": row["id"] + 5}),
        lambda rows: rows.limit(700).shuffle(),
        lambda rows: rows.filter(pc.field("id") > 99).limit(300),
        lambda rows: rows.split((0.5, 0.5))[1],
        lambda rows: rows.cache(),
    ],
)
def test_parts_are_complete_and_stable_after_other_stages(before, by):
    whole = before(fl.from_source(Numbers([400, 600])))
    parts = whole.split((0.8, 0.2), by=by)
    rows = list(map(members, parts))
    assert sorted(flat(rows)) == members(whole)
    assert 0.1 < len(rows[1]) / len(flat(rows)) < 0.3
    assert [members(part.shuffle(seed=4), epoch=1) for part in parts] == rows


def test_a_shuffled_sample_is_fixed_but_its_order_is_not():
    sample = fl.from_source(Numbers([400, 600])).shuffle().limit(100)
    train, validation = sample.split((0.8, 0.2))
    assert sorted(members(train, epoch=3) + members(validation, epoch=1)) == members(sample)
    loader = train.batches(80)
    assert len(loader) == 1
    assert ids(loader) != ids(loader)
    with pytest.raises(fl.FeedlineError, match="augment.*frozen"):
        sample.augment(lambda row, rng: row).limit(9).split((0.5, 0.5))


def test_a_parser_that_skips_lines_splits_alike_at_any_split_size(tmp_path):
    (tmp_path / "lines.txt").write_text("".join(f"{n}\n" for n in range(2000)))

    def parts(split_size):
        rows = fl.read_text(
            tmp_path, parse=lambda line: {"id": int(line)} if int(line) % 3 else None, split_size=split_size
        )
        return list(map(members, rows.split((0.5, 0.5))))

    assert parts("1KiB") == parts("1MiB")
    assert sorted(flat(parts("1KiB"))) == [n for n in range(2000) if n % 3]


def test_a_part_shards_and_resumes():
    train, _ = fl.from_arrow({"id": range(9000)}).split((0.6, 0.4))
    shuffled = train.shuffle(window=2000)
    ranks = [check_resume(lambda n=n: shuffled.batches(900, rank=n, world_size=2), steps=[1]) for n in range(2)]
    assert sorted(flat(ids(flat(ranks)))) == members(train)


def test_a_state_of_one_part_does_not_load_in_another():
    first, second = fl.from_source(Numbers([10])).split((0.5, 0.5))
    with pytest.raises(fl.StateError, match="split"):
        second.batches(2).load_state_dict(first.batches(2).state_dict())


def test_keys_stay_together_whatever_their_width_or_company():
    def held_out(keys, type):
        return {
            row["key"] for row in fl.from_arrow({"key": pa.array(keys, type)}).split((0.7, 0.3), by="key")[1].rows()
        }

    numbers, words = list(range(-100, 100)), [f"user {n}" * (n % 4) for n in range(200)]
    assert held_out(numbers * 3, pa.int32()) == held_out(numbers[::-1], pa.int64())
    assert held_out(words * 2, pa.string()) == held_out(words, pa.large_string())
    assert held_out(words[:50], pa.dictionary(pa.int8(), pa.string())) == held_out(words, pa.string()) & set(words[:50])
    assert 40 < len(held_out(numbers, pa.int16())) < 80


def test_assignments_are_those_of_every_release():
    assert members(fl.from_arrow({"id": range(20)}).split((0.7, 0.3))[1]) == [0, 3, 11, 16, 17, 19]
    assert members(fl.from_arrow({"id": range(20)}).split((0.7, 0.3), by="id")[1]) == [1, 3, 4, 5, 10, 14, 17]
    keys = [pa.array(["", "ada", "more than eight bytes", None]), pa.array([0, -1, None, 2**40])]
    assert hash_keys(keys, 0).tolist() == [0, 1360839206867210883, 5948954950490089079, 9290556324223466740]


@pytest.mark.parametrize("fractions", [(1.0,), (0.5, 0.4), (90, 10), (1.2, -0.2), (float("nan"), 0.5)])
def test_bad_fractions_are_refused(fractions):
    with pytest.raises(ValueError, match="add up to 1"):
        fl.from_arrow({"id": [1]}).split(fractions)
