import pyarrow.parquet as pq

import feedline as fl


def test_workers_write_and_the_driver_loads_nothing(cluster, parts, tmp_path, monkeypatch):
    monkeypatch.setattr("feedline.executors.ray.blocks.RemoteBlock.load", None)
    dataset = fl.read(parts).map_batches(lambda batch: batch).with_options(executor="ray")
    assert dataset.write_parquet(tmp_path, part_rows=1700).rows == 6000
    assert pq.read_table(tmp_path).to_pylist() == pq.read_table(parts).to_pylist()
