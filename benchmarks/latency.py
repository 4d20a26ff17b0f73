"""Benchmarks first-call latency and call overhead."""

import functools
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import loops
import numpy as np
from gpu_kernels import add
from harness import BUILD, ROOT, ROUND_COUNT, Row, build_with_kiln, compare_candidates


@functools.cache
def measure_first_calls(width: int) -> dict[str, np.ndarray]:
    """Returns the median first-call seconds of a process's first and second kernel, by runtime."""
    samples: dict[str, list[list[float]]] = {"kiln": [], "kiln, cached": [], "halide": [], "jax": []}
    for _ in range(ROUND_COUNT):
        with tempfile.TemporaryDirectory() as cache_directory:
            for label, times in samples.items():
                command = [
                    sys.executable,
                    str(Path(__file__).with_name("first_call.py")),
                    label.partition(",")[0],
                    str(width),
                ]
                output = subprocess.check_output(command, env=os.environ | {"KILN_CACHE_DIR": cache_directory})
                times.append([*map(float, output.split())])
    return {label: np.median(times, axis=0) for label, times in samples.items()}


def measure_first_call(label: str, width: int, index: int, is_cached: bool) -> Row:
    times = {name: float(seconds[index]) for name, seconds in measure_first_calls(width).items()}
    if is_cached:
        return Row(label, times["kiln, cached"], {"compiling": times["kiln"]}, {"compiling": 10})
    return Row(label, times["kiln"], {name: times[name] for name in ("halide", "jax")}, {"halide": 2})


def measure_scheduling(label: str) -> Row:
    def measure_added_seconds(name: str) -> float:
        command = [sys.executable, str(Path(__file__).with_name("first_schedule.py")), name]
        runs = [subprocess.check_output(command, env=os.environ | {"KILN_CACHE_MB": "0"}) for _ in range(3)]
        return float(np.median([*map(float, runs)]))

    seconds, name = max((measure_added_seconds(name), name) for name in ["transr", *loops.SIZES])
    return Row(f"{label}: {name}", seconds, {"limit": 0.2}, {"limit": 1})


def measure_call_overhead(label: str, library: str) -> Row:
    import numba
    import torch

    @numba.njit
    def numba_add(a: Any, b: Any, c: Any) -> None:
        for i in range(len(c)):
            c[i] = a[i] + b[i]

    x, y, z = arrays = [*np.random.default_rng().random((3, 4), np.float32)]
    p, q, r = tensors = [*map(torch.from_numpy, arrays)]
    a, b, c = tensors if library == "PyTorch" else arrays
    add(a, b, c)
    np.testing.assert_array_equal(z, x + y)
    candidates = {
        "kiln": lambda: add(a, b, c),
        "torch": lambda: torch.add(p, q, out=r),
        "numba": lambda: numba_add(x, y, z),
    }
    return compare_candidates(label, candidates, {"torch": 1}, None)


@functools.cache
def measure_native_calls() -> list[float]:
    with tempfile.TemporaryDirectory() as directory:
        build_with_kiln("native_call.cpp", f"{directory}/call")
        runs = [[*map(float, subprocess.check_output(f"{directory}/call").split())] for _ in range(ROUND_COUNT)]
    assert np.min(runs) > 0
    return [*np.median(runs, axis=0)]


def compare_with_limit(label: str, limit: float, measure: Callable[[], float]) -> Row:
    return Row(label, measure(), {"limit": limit}, {"limit": 1})


def measure_command() -> float:
    command = [BUILD / "bin" / "kiln", "run", ROOT / "examples/kernels/softmax.py", *["float32:256x98"] * 2, "-g", "56"]
    return float(np.median(timeit.repeat(lambda: subprocess.check_output(command), number=1, repeat=21)))


def measure_import() -> float:
    script = "import time; start = time.perf_counter(); import kiln; print(time.perf_counter() - start)"
    return float(np.median([float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(21)]))


def generate_cases(rng: np.random.Generator) -> Iterator[tuple[str, Callable[[], Row]]]:
    width = int(rng.integers(120, 2000))
    for is_cached in (False, True):
        for index, description in enumerate(["the process's first kernel", f"a later kernel, width {width} (fresh)"]):
            label = f"first call{' from the disk cache' * is_cached}, {description}"
            yield label, functools.partial(measure_first_call, label, width, index, is_cached)
    label = "first call, the most that automatic scheduling adds"
    yield label, functools.partial(measure_scheduling, label)
    for library in ("NumPy", "PyTorch"):
        label = f"call overhead, three {library} arrays"
        yield label, functools.partial(measure_call_overhead, label, library)
    limits = {
        f"call overhead, {kind} from C++": (200e-9, lambda index=index: measure_native_calls()[index])
        for index, kind in enumerate(["a Func", "a Kernel", "a module's kernel"])
    } | {"start-up, kiln run from the cache": (0.1, measure_command), "start-up, import kiln": (0.1, measure_import)}
    for label, (limit, measure) in limits.items():
        yield label, functools.partial(compare_with_limit, label, limit, measure)
