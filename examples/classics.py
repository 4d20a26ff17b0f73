"""Runs the kernels of classics.cu, compares their results with NumPy, and runs them again under the race checker."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import kiln

SOURCE_PATH = Path(__file__).with_suffix(".cu")
Generator = np.random.Generator


@dataclass
class Case:
    """A launch and its expected result. `output` is one of `arguments`, and is zero-initialised."""

    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: tuple[Any, ...]
    output: np.ndarray
    expected: np.ndarray

    def check(self) -> None:
        # Float sums may cancel, so the tolerance is relative to the largest expected magnitude.
        tolerance = 1e-5 * np.abs(self.expected).max() if self.output.dtype.kind == "f" else 0
        np.testing.assert_allclose(self.output, self.expected, rtol=0, atol=tolerance)


def split_into_blocks(x: np.ndarray, size: int) -> np.ndarray:
    return np.pad(x, (0, -len(x) % size)).reshape(-1, size)


def create_sum_case(rng: Generator, n: int) -> Case:
    x, sums = rng.standard_normal(n, np.float32), np.zeros(kiln.ceildiv(n, 256), np.float32)
    return Case((len(sums),), (256,), (x, sums, n), sums, split_into_blocks(x, 256).sum(1, np.float64))


def create_scan_case(rng: Generator, n: int) -> Case:
    x, sums = rng.integers(-99, 99, n, np.int32), np.zeros(n, np.int32)
    return Case((kiln.ceildiv(n, 256),), (256,), (x, sums, n), sums, split_into_blocks(x, 256).cumsum(1).ravel()[:n])


def create_transpose_case(rng: Generator, rows: int, columns: int) -> Case:
    x, y = rng.standard_normal((rows, columns), np.float32), np.zeros((columns, rows), np.float32)
    return Case((kiln.ceildiv(columns, 32), kiln.ceildiv(rows, 32)), (32, 8), (x, y, rows, columns), y, x.T)


def create_matmul_case(rng: Generator, m: int, n: int, k: int) -> Case:
    a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
    c = np.zeros((m, n), np.float32)
    return Case((kiln.ceildiv(n, 16), kiln.ceildiv(m, 16)), (16, 16), (a, b, c, m, n, k), c, a.astype(float) @ b)


def create_histogram_case(rng: Generator, n: int) -> Case:
    x, counts = rng.integers(0, 256, n, np.uint8), np.zeros(256, np.uint32)
    return Case((min(kiln.ceildiv(n, 256), 128),), (256,), (x, counts, n), counts, np.bincount(x, minlength=256))


def create_stencil_case(rng: Generator, rows: int, columns: int) -> Case:
    x, y = rng.standard_normal((rows, columns), np.float32), np.zeros((rows, columns), np.float32)
    offsets = [(2, 2), *((2, offset) for offset in (0, 1, 3, 4)), *((offset, 2) for offset in (0, 1, 3, 4))]
    padded = np.pad(x, 2)
    mean = np.mean([padded[r : r + rows, c : c + columns] for r, c in offsets], axis=0)
    return Case((kiln.ceildiv(columns, 16), kiln.ceildiv(rows, 16)), (16, 16), (x, y, rows, columns), y, mean)


def create_sort_case(rng: Generator, block_count: int) -> Case:
    x, y = rng.integers(-(10**6), 10**6, (block_count, 512), np.int32), np.zeros((block_count, 512), np.int32)
    return Case((block_count,), (512,), (x, y), y, np.sort(x))


def create_n_body_case(rng: Generator, block_count: int) -> Case:
    bodies, accelerations = rng.random((block_count * 128, 4), np.float32), np.zeros((block_count * 128, 4), np.float32)
    expected = np.zeros(accelerations.shape)
    for i, body in enumerate(bodies.astype(float)):
        displacements = bodies[:, :3] - body[:3]
        expected[i, :3] = bodies[:, 3] * ((displacements**2).sum(1) + 0.01) ** -1.5 @ displacements
    return Case((block_count,), (128,), (bodies, accelerations, len(bodies)), accelerations, expected)


# For each kernel: the function that creates its case, and a small size that leaves a partial last block.
CASES: dict[str, tuple[Callable[..., Case], tuple[int, ...]]] = {
    "tree_sum": (create_sum_case, (3001,)),
    "shuffle_sum": (create_sum_case, (3001,)),
    "scan": (create_scan_case, (3001,)),
    "transpose": (create_transpose_case, (70, 45)),
    "matmul": (create_matmul_case, (37, 50, 41)),
    "histogram": (create_histogram_case, (50001,)),
    "stencil": (create_stencil_case, (45, 70)),
    "bitonic_sort": (create_sort_case, (3,)),
    "n_body": (create_n_body_case, (2,)),
}


def main() -> None:
    module = kiln.link(kiln.Program(SOURCE_PATH.read_text(), name=SOURCE_PATH).compile())
    for name, (create_case, size) in CASES.items():
        for device in (kiln.Device.current(), kiln.Device("cpu", check=True)):
            case = create_case(np.random.default_rng(0), *size)
            with device:
                device_arguments = [
                    argument if isinstance(argument, int) else kiln.asarray(argument) for argument in case.arguments
                ]
                module.get_kernel(name)[case.grid, case.block](*device_arguments)
            case.output[...] = device_arguments[
                [argument is case.output for argument in case.arguments].index(True)
            ].numpy()
            case.check()
        print(f"{name}: correct, and free of races")


if __name__ == "__main__":
    main()
