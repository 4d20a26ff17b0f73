"""Benchmarks the speed of the NPU and VTA simulators."""

import functools
from collections.abc import Callable, Iterator

import npu_softmax
import numpy as np
import vta_workloads
from harness import Row, allocate_aligned, compare_candidates, perturb_size, sample_normal

import kiln

MIN_STEPS_PER_SECOND = 20e6


def measure_npu(label: str, rows: int, columns: int) -> Row:
    x, y = sample_normal(np.random.default_rng(), rows, columns), allocate_aligned((rows, columns))
    expected, tile = npu_softmax.compute_reference(x), [npu_softmax.TILE[0], kiln.ceildiv(columns, 8) * 8]

    def run_softmax(device: kiln.Device) -> np.ndarray:
        with device:
            npu_softmax.softmax[npu_softmax.BLOCKS](x, y, tile, 2)
        return y

    def check_output(output: np.ndarray) -> None:
        np.testing.assert_allclose(output, expected, rtol=1e-5)
        y.fill(0)

    devices = {"kiln": kiln.Device("npu-sim"), "cpu": kiln.Device("cpu")}
    return compare_candidates(
        label,
        {name: functools.partial(run_softmax, device) for name, device in devices.items()},
        {"cpu": 0.05},
        check_output,
    )


def measure_vta(label: str, m: int, n: int, k: int) -> Row:
    func, inputs, expected = vta_workloads.create_matmul(np.random.default_rng(), m, n, k, [64, 16, 16])
    with kiln.Device("vta-sim") as device:
        func(*inputs, y := np.empty_like(expected))
        step_count = device.stats()["gemm_counter"]
        seconds = kiln.benchmark(lambda: func(*inputs, y)).median
    np.testing.assert_array_equal(y, expected)
    name = f"{label}: {step_count / seconds / 1e6:.0f} million steps a second"
    return Row(name, seconds, {"limit": step_count / MIN_STEPS_PER_SECOND}, {"limit": 1})


def generate_cases(rng: np.random.Generator) -> Iterator[tuple[str, Callable[[], Row]]]:
    for name, measure, size in (
        ("NPU model, softmax", measure_npu, (4096, 1024)),
        ("VTA, matmul", measure_vta, (500, 64, 64)),
    ):
        for sizes, suffix in ((size, ""), (perturb_size(rng, size), " (fresh)")):
            label = f"{name} {' x '.join(map(str, sizes))}{suffix}"
            yield label, functools.partial(measure, label, *sizes)
