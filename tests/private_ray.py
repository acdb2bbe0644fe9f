"""The environment in which a Ray cluster stays on this machine and apart from any other."""

from pathlib import Path


def private_ray_environment(folder):
    """With usage stats off, Ray still asks cloud metadata servers where it runs, unless HOME holds a cluster file."""
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(folder),
        "RAY_TMPDIR": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # not a URL, so that the report of being disabled is not sent
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps nodes on loopback
    }
