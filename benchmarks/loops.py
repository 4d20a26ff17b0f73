"""Benchmarks automatically scheduled loop kernels against Numba and torch.compile."""

import functools
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import loop_kernels
import numpy as np
from harness import Row, allocate_aligned, compare_candidates, perturb_size, sample_normal

SIZES = {
    "conv2d": (8, 64, 56),
    "stencil": (2048, 2048),
    "blur": (2560, 1536),
    "sparse_times_dense": (20000, 32, 64),
    "histogram": (4_000_000, 256),
    "window_attention": (8, 2048, 64, 32),
}


def make_arguments(name: str, size: tuple[int, ...]) -> tuple[list[Any], int]:
    """Returns the arguments of kernel `name` and the index of its output argument."""
    rng = np.random.default_rng()
    if name == "conv2d":
        batch, channels, image_size = size
        image = sample_normal(rng, batch, channels, image_size + 2, image_size + 2)
        return [
            image,
            sample_normal(rng, channels, channels, 3, 3),
            allocate_aligned((batch, channels, image_size, image_size)),
        ], 2
    if name in ("stencil", "blur"):
        return [sample_normal(rng, size[0] + 2, size[1] + 2), allocate_aligned(size)], 1
    if name == "sparse_times_dense":
        rows, nonzeros_per_row, width = size
        starts = np.concatenate([[0], rng.poisson(nonzeros_per_row, rows).cumsum()]).astype(np.int32)
        columns = rng.integers(0, rows, starts[-1], np.int32)
        return [
            starts,
            columns,
            sample_normal(rng, starts[-1]),
            sample_normal(rng, rows, width),
            allocate_aligned((rows, width)),
        ], 4
    if name == "histogram":
        return [sample_normal(rng, size[0]), allocate_aligned(size[1:], "int32"), -4.0, 4.0], 1
    return [*(sample_normal(rng, *size[:3]) for _ in range(3)), allocate_aligned(size[:3]), size[3]], 3


@functools.cache
def measure_kernel(name: str, size: tuple[int, ...], label: str) -> Row:
    import torch
    from loop_peers import Numba, Torch

    arguments, output_index = make_arguments(name, size)
    out, torch_function = arguments[output_index], getattr(Torch, name)
    tensors = [torch.from_numpy(argument) if isinstance(argument, np.ndarray) else argument for argument in arguments]
    expected = torch_function(
        *(argument.double() if getattr(argument, "dtype", 0) == torch.float32 else argument for argument in tensors)
    )
    scratch_arrays = [allocate_aligned((len(out) + 2, out.shape[1]))] if name == "blur" else []
    torch.compiler.reset()
    compiled_function = torch.compile(torch_function, dynamic=False)
    candidates = {
        "kiln": lambda: getattr(loop_kernels, name)(*arguments) or out,
        "numba": lambda: getattr(Numba, name)(*arguments, *scratch_arrays) or out,
        "torch": lambda: compiled_function(*tensors),
        "torch, eager": lambda: torch_function(*tensors),
    }

    def check_output(output: np.ndarray) -> None:
        # A value at the boundary between two bins may be rounded into either bin.
        np.testing.assert_allclose(output, expected, rtol=1e-4, atol=8 if name == "histogram" else 3e-4)
        out.fill(0)

    return compare_candidates(label, candidates, {"peers": 0.9}, check_output)


def measure_geometric_mean(label: str, rows: list[Callable[[], Row]]) -> Row:
    measured_rows = [row() for row in rows]
    kiln_seconds = statistics.geometric_mean(row.kiln for row in measured_rows)
    return Row(
        label,
        kiln_seconds,
        {"fastest": statistics.geometric_mean(min(row.baseline_seconds.values()) for row in measured_rows)},
        {"peers": 2},
    )


def generate_cases(rng: np.random.Generator) -> Iterator[tuple[str, Callable[[], Row]]]:
    for suffix in ("", " (fresh)"):
        rows = []
        for name, base_size in SIZES.items():
            size = perturb_size(rng, base_size) if suffix else base_size
            label = f"loops: {name} {' x '.join(map(str, size))}{suffix}"
            rows.append(functools.partial(measure_kernel, name, size, label))
            yield label, rows[-1]
        label = f"loops: geometric mean{suffix}"
        yield label, functools.partial(measure_geometric_mean, label, rows)
