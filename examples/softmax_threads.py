"""Times four implementations of softmax over the columns of a column-major array."""

import argparse
from collections.abc import Callable

import numpy as np

import kiln

Array = np.ndarray | kiln.Array
FLOAT32_LOWEST = float(np.finfo(np.float32).min)


@kiln.jit
def thread_per_column(x, y):
    j = kiln.block_idx() * kiln.block_dim() + kiln.thread_idx()
    if j < x.shape[1]:
        y[:, j] = kiln.exp(x[:, j] - kiln.max(x[:, j]))
        y[:, j] /= kiln.sum(y[:, j])


@kiln.jit
def resident_grid(x, y, maxima, sums):
    """All threads run grid-stride loops over the elements, in memory order."""
    thread_index, step = kiln.block_idx() * kiln.block_dim() + kiln.thread_idx(), kiln.block_num() * kiln.block_dim()
    rows = x.shape[0]
    for j in range(thread_index, x.shape[1], step):
        maxima[j], sums[j] = FLOAT32_LOWEST, 0
    kiln.sync_grid()
    for k in range(thread_index, x.size, step):
        kiln.atomic_max(maxima, k // rows, x[k % rows, k // rows])
    kiln.sync_grid()
    for k in range(thread_index, x.size, step):
        i, j = k % rows, k // rows
        y[i, j] = kiln.exp(x[i, j] - maxima[j])
        kiln.atomic_add(sums, j, y[i, j])
    kiln.sync_grid()
    for k in range(thread_index, x.size, step):
        y[k % rows, k // rows] /= sums[k // rows]


@kiln.jit
def merge_partials(running_max, running_sum, other_max, other_sum):
    """Merges two (maximum, sum of exponentials) pairs, where each sum is scaled by its own maximum."""
    new_max = kiln.maximum(running_max, other_max)
    return new_max, running_sum * kiln.exp(running_max - new_max) + other_sum * kiln.exp(other_max - new_max)


@kiln.jit
def block_per_column(x, y, threads: kiln.ConstExpr[int]):
    maxima, sums = kiln.shared(threads, x.dtype), kiln.shared(threads, x.dtype)
    t, j = kiln.thread_idx(), kiln.block_idx()
    running_max, running_sum = FLOAT32_LOWEST, 0.0
    for i in range(t, x.shape[0], threads):
        running_max, running_sum = merge_partials(running_max, running_sum, x[i, j], 1.0)
    maxima[t], sums[t] = running_max, running_sum
    kiln.sync_threads()
    half = threads // 2
    while half > 0:
        if t < half:
            maxima[t], sums[t] = merge_partials(maxima[t], sums[t], maxima[t + half], sums[t + half])
        kiln.sync_threads()
        half //= 2
    for i in range(t, x.shape[0], threads):
        y[i, j] = kiln.exp(x[i, j] - maxima[0]) / sums[0]


@kiln.jit
def tile_softmax(x, y):
    j = kiln.block_idx()
    y[:, j] = kiln.softmax(x[:, j])


def create_variants(x: Array, y: Array, resident_threads: int = 1024) -> dict[str, Callable[[], None]]:
    columns = x.shape[1]
    maxima, sums = kiln.empty(columns), kiln.empty(columns)
    block_count = min(
        resident_grid.max_resident_blocks(resident_threads),
        256 if kiln.Device.current().name.startswith("cuda:") else 16,
    )
    return {
        "a thread for each column": lambda: thread_per_column[kiln.ceildiv(columns, 1024), 1024](x, y),
        "a resident grid, with atomics": lambda: resident_grid[block_count, resident_threads](x, y, maxima, sums),
        "a block for each column": lambda: block_per_column[columns, 256](x, y, 256),
        "tiles": lambda: tile_softmax[columns](x, y),
    }


def compute_reference(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x.astype(np.float64) - x.max(0))
    return weights / weights.sum(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=19962)
    parser.add_argument("--columns", type=int, default=10000)
    options = parser.parse_args()

    values = np.random.default_rng(0).standard_normal((options.columns, options.rows), np.float32).T
    x, y = kiln.asarray(values), kiln.empty(values.shape, order="F")
    sampled_columns = slice(None, None, max(options.columns // 50, 1))
    print(f"{options.rows} x {options.columns}, float32, on {kiln.Device.current().name}")
    for name, run in create_variants(x, y).items():
        y.fill(0)
        seconds = kiln.benchmark(run).median
        np.testing.assert_allclose(
            y.numpy()[:, sampled_columns], compute_reference(values[:, sampled_columns]), rtol=1e-4
        )
        print(f"{name:32}{1e3 * seconds:9.1f} ms   correct")


if __name__ == "__main__":
    main()
