import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from private_ray import private_ray_environment


@pytest.fixture(scope="module")
def cluster():
    """Two nodes on loopback, of one CPU and one logical GPU each. The driver is on the first."""
    ray = pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    # Not pytest's folder, whose path is too long for Ray's sockets.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        for name, value in private_ray_environment(folder).items():
            patch.setenv(name, value)
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False)
        node = {"num_cpus": 1, "num_gpus": 1, "node_ip_address": "127.0.0.1"}
        # Quicker than the default, but slower than Ray is to use up the retries of a task on a lost actor.
        noticing_loss = {
            "health_check_initial_delay_ms": 0,
            "health_check_period_ms": 2000,
            "health_check_failure_threshold": 5,
            "fetch_fail_timeout_milliseconds": 60_000,
        }
        cluster = Cluster()
        try:
            cluster.add_node(**node, include_dashboard=False, no_monitor=True, _system_config=noticing_loss)
            cluster.add_node(**node)
            ray.init(address=cluster.address, _node_ip_address="127.0.0.1", log_to_driver=False)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """6,000 rows with an `id` that counts them, in three files of one row group each."""
    folder, rng = tmp_path_factory.mktemp("parts"), np.random.default_rng(0)
    for part in range(3):
        ids = np.arange(part * 2000, (part + 1) * 2000)
        table = {
            "id": ids,
            "x": rng.random(2000, np.float32),
            "name": [None if n % 7 == 0 else f"n{n}" for n in ids],
            "tokens": [list(range(n % 4)) for n in ids],
        }
        pq.write_table(pa.table(table), folder / f"part-{part}.parquet")
    return str(folder)
