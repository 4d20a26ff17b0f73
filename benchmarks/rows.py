"""Benchmarks row-wise operations: softmax, normalisation and GELU."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import row_kernels
import softmax as example
from harness import (
    Candidate,
    Row,
    allocate_aligned,
    compare_candidates,
    create_copy_candidates,
    perturb_size,
    sample_normal,
)

import kiln

SOFTMAX_SIZES = [(256, 98), (256, 1024), (65536, 98), (4096, 1024), (10000, 19962)]
OTHER_SIZES = [(256, 1024), (65536, 98), (4096, 1024)]


def create_tiled_launch(name: str, x: np.ndarray, y: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> Candidate:
    """Uses tiles of about 1024 elements that hold complete rows, padded to a multiple of 8."""
    width = kiln.ceildiv(x.shape[1], 8) * 8
    tile, pad_value = [kiln.ceildiv(1024, width), width], -np.inf if "softmax" in name else 0
    launch, row_function = row_kernels.map_rows[kiln.ceildiv(len(x), tile[0])], getattr(row_kernels, name)
    return lambda: launch(x, y, weight, bias, row_function, tile, pad_value) or y


def measure_kernel(name: str, shape: tuple[int, ...], targets: dict[str, float], label: str) -> Row:
    from row_peers import compute_reference, create_baselines

    rng, op = np.random.default_rng(), name.removeprefix("spelled_out_")
    arrays = x, y, weight, bias = (
        sample_normal(rng, *shape),
        allocate_aligned(shape),
        sample_normal(rng, shape[1]),
        sample_normal(rng, shape[1]),
    )
    candidates = {"kiln": create_tiled_launch(name, *arrays)}
    if (name, shape) == ("softmax", SOFTMAX_SIZES[0]):
        candidates["kiln"] = lambda: example.softmax[example.BLOCKS](x, y, example.TILE) or y
    candidates |= (
        {**create_baselines(op, *arrays), **create_copy_candidates(x, y)}
        if op == name
        else {"kiln.softmax": create_tiled_launch(op, *arrays)}
    )
    sampled_rows = slice(None, None, max(1, x.size >> 22))
    expected = compute_reference(op, x[sampled_rows], weight, bias)

    def check_output(output: np.ndarray) -> None:
        np.testing.assert_allclose(output[sampled_rows], expected, rtol=1e-4, atol=0 if op == "softmax" else 2e-5)
        y.fill(0)

    return compare_candidates(label, candidates, targets, check_output)


def generate_cases(rng: np.random.Generator) -> Iterator[tuple[str, Callable[[], Row]]]:
    cases = [
        ("softmax", size, {"copy": 0.9} if size == SOFTMAX_SIZES[-1] else {"peers": 1.5}) for size in SOFTMAX_SIZES
    ]
    cases += [("spelled_out_softmax", size, {"kiln.softmax": 0.91}) for size in SOFTMAX_SIZES[::3]]
    for name in ("log_softmax", "layer_norm", "rms_norm", "bias_gelu"):
        cases += [(name, size, {"peers": 1.5, "copy": 0.9}) for size in OTHER_SIZES]
    for name, size, targets in cases:
        for shape, suffix in ((size, ""), (perturb_size(rng, size), " (fresh)")):
            label = f"{name} {shape[0]} x {shape[1]}{suffix}"
            yield label, functools.partial(measure_kernel, name, shape, targets, label)
