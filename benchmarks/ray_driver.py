"""The CPU time that one Ray task costs the driver, and from it the cluster size at which the driver is the limit.

python -m benchmarks.ray_driver [--tasks 2000]
"""

import argparse
import statistics
import time

import numpy as np

import feedline as fl
from benchmarks.peers import start_ray

ROWS = 32_768  # a block of 256 KiB: large enough to go through the object store, as real ones do
TASK_SECONDS = (0.04, 0.25, 1.0)


class Blocks(fl.Source):
    def __init__(self, count):
        self.blocks = count

    def splits(self):
        return [fl.Split(number, rows=ROWS, size=8 * ROWS) for number in range(self.blocks)]

    def read(self, split):
        yield {"x": np.zeros(ROWS)}


class Model:
    def __call__(self, batch):
        return batch


def driver_seconds(dataset):
    """CPU time of all this process's threads, Ray's own included."""
    started = time.process_time()
    dataset.with_options(executor="ray").run()
    return time.process_time() - started


def seconds_per_task(build, tasks, tasks_per_block):
    """The difference between a long and a short run leaves out the cost of starting pools."""
    few, many = tasks // 10 // tasks_per_block, tasks // tasks_per_block
    runs = [driver_seconds(build(Blocks(many))) - driver_seconds(build(Blocks(few))) for _ in range(3)]
    return statistics.median(runs) / (many - few) / tasks_per_block


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=2000)
    tasks = parser.parse_args().tasks
    cases = {
        "read": (fl.from_source, 1),
        "read, then a function": (lambda source: fl.from_source(source).map_batches(lambda batch: batch), 2),
        "read, then a class": (lambda source: fl.from_source(source).map_batches(Model, workers=2), 2),
    }
    ray = start_ray()
    driver_seconds(fl.from_source(Blocks(50)))
    print("| Tasks | Driver CPU per task | Tasks/s |", *(f"Cores, {seconds:g} s tasks |" for seconds in TASK_SECONDS))
    print("|", "--- | " * (3 + len(TASK_SECONDS)))
    for name, (build, tasks_per_block) in cases.items():
        cost = seconds_per_task(build, tasks, tasks_per_block)
        cores = (f"{seconds / cost:,.0f} |" for seconds in TASK_SECONDS)
        print(f"| {name} | {cost * 1000:.2f} ms | {1 / cost:,.0f} |", *cores)
    ray.shutdown()


if __name__ == "__main__":
    main()
