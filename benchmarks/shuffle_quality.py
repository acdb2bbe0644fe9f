"""How well one epoch of label-sorted data trains under each way of shuffling: python -m benchmarks.shuffle_quality"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl

CLASSES, FEATURES, BATCH, LEARNING_RATE, SEEDS, POINTS = 10, 256, 256, 0.05, 3, 40
GROUP_ROWS = 128_000_000 // (4 * FEATURES)
ROWS = 12 * GROUP_ROWS
WINDOW = ROWS // 10
LAYOUTS = {"1 MB row groups": 1000, "128 MB row groups": GROUP_ROWS}
CENTRES = np.random.default_rng(0).normal(0, 0.18, (CLASSES, FEATURES)).astype(np.float32)

Rows = tuple[np.ndarray, np.ndarray]


def draw(rows: int, seed: int) -> Rows:
    """Overlapping Gaussian classes, sorted by label."""
    y = np.arange(rows) * CLASSES // rows
    x = np.random.default_rng(seed).standard_normal((rows, FEATURES), np.float32)
    x += CENTRES[y]
    return x, y


def accuracies(order: np.ndarray, train: Rows, test: Rows) -> list[float]:
    """Held-out accuracy as softmax regression goes through the rows once, at a constant learning rate."""
    weights, bias, curve = np.zeros((FEATURES, CLASSES), np.float32), np.zeros(CLASSES, np.float32), []
    for stretch in np.array_split(order, POINTS):
        for rows in np.array_split(stretch, len(stretch) // BATCH):
            x = train[0][rows]
            logits = x @ weights + bias
            error = np.exp(logits - logits.max(1, keepdims=True))
            error /= error.sum(1, keepdims=True)
            error[np.arange(len(rows)), train[1][rows]] -= 1
            weights -= LEARNING_RATE * x.T @ error / len(rows)
            bias -= LEARNING_RATE * error.mean(0)
        curve.append(100 * float(((test[0] @ weights + bias).argmax(1) == test[1]).mean()))
    return curve


def buffer_order(seed: int) -> np.ndarray:
    """The usual buffer: each new row takes the place of a random one, which is given out."""
    rng, held, order = np.random.default_rng(seed), list(range(WINDOW)), []
    for row, place in enumerate(rng.integers(WINDOW, size=ROWS - WINDOW).tolist(), WINDOW):
        order.append(held[place])
        held[place] = row
    return np.concatenate([order, rng.permutation(held)])


def feedline_orders(train: Rows, group_rows: int) -> list[np.ndarray]:
    table = pa.table({"id": np.arange(ROWS)} | {f"x{n}": train[0][:, n] for n in range(FEATURES)})
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(table, f"{folder}/sorted.parquet", group_rows, use_dictionary=False, compression="none")
        loaders = (fl.read(folder).shuffle(seed, window=WINDOW).batches(8192) for seed in range(SEEDS))
        return [np.concatenate([batch["id"] for batch in loader]) for loader in loaders]


def main(plot: Path) -> None:
    train, test = draw(ROWS, 1), draw(20_000, 2)
    orders: dict[str, Iterable[np.ndarray]] = {
        "uniform shuffle": (np.random.default_rng(seed).permutation(ROWS) for seed in range(SEEDS)),
        **{f"Feedline, {name}": feedline_orders(train, rows) for name, rows in LAYOUTS.items()},
        "buffer of the same size": map(buffer_order, range(SEEDS)),
        "file order": [np.arange(ROWS)],
    }
    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    for name, runs in orders.items():
        curve = np.mean([accuracies(order, train, test) for order in runs], axis=0)
        print(f"{name:<32}{curve[-1]:.1f}%", flush=True)
        axes.plot(np.arange(1, POINTS + 1) / POINTS, curve, label=f"{name}: {curve[-1]:.1f}%")
    axes.set(xlabel="share of the first epoch", ylabel="held-out accuracy, %", title="Training on data sorted by label")
    axes.legend(loc="lower right", fontsize=8)
    figure.savefig(plot, dpi=110)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "docs/shuffle-quality.png"))
