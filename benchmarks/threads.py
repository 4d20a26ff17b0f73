"""Benchmarks CUDA C++ and thread kernels against PoCL, ISPC, Oclgrind and PyTorch."""

import ctypes
import functools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import classics
import fractal
import numpy as np
import opencl
import softmax_threads
from harness import ROUND_COUNT, Candidates, Row, allocate_aligned, compare_candidates, perturb_size, sample_normal

import kiln

# For each kernel, the problem size for an unchecked launch and the size for a launch with `check=True`.
SIZES = {
    "tree_sum": ((1 << 22,), (1 << 15,)),
    "shuffle_sum": ((1 << 22,), (1 << 15,)),
    "scan": ((1 << 22,), (1 << 14,)),
    "transpose": ((2048, 2048), (256, 256)),
    "matmul": ((512, 512, 512), (64, 64, 64)),
    "histogram": ((1 << 23,), (1 << 17,)),
    "stencil": ((2048, 2048), (192, 192)),
    "bitonic_sort": ((1024,), (8,)),
    "n_body": ((32,), (4,)),
}


@functools.cache
def build_ispc_libraries() -> dict[str, ctypes.CDLL]:
    has_avx512 = "avx512f" in Path("/proc/cpuinfo").read_text() and os.environ.get("KILN_CPU") != "x86-64-v3"
    targets = ["avx512skx-i32x16", "avx2-i32x16"] if has_avx512 else ["avx2-i32x8", "avx2-i32x16"]
    libraries, source_directory = {}, Path(__file__).parent
    with tempfile.TemporaryDirectory() as directory:
        for target in targets if shutil.which("ispc") else []:
            library_path = f"{directory}/{target}"
            subprocess.run(
                [
                    "ispc",
                    "-O2",
                    "--pic",
                    "--woff",
                    f"--target={target}",
                    source_directory / "fractal.ispc",
                    "-o",
                    f"{library_path}.o",
                ],
                check=True,
            )
            subprocess.run(
                [
                    "g++",
                    "-O2",
                    "-fopenmp",
                    "-shared",
                    "-fPIC",
                    source_directory / "ispc_rows.cpp",
                    f"{library_path}.o",
                    "-o",
                    library_path,
                ],
                check=True,
            )
            libraries[target] = ctypes.CDLL(library_path)
    return libraries


def link_fractal(library: kiln.ObjectCode, target: str, defines: dict[str, int]) -> kiln.LinkedKernel:
    return kiln.link(library, kiln.Program(fractal.generate_source(target), defines=defines).compile()).get_kernel(
        "render"
    )


def measure_fractal(target: str, size: tuple[int, ...], label: str) -> Row:
    (width, height), defines = size, fractal.create_defines(*size)
    pixels = allocate_aligned((height, width, 4))
    grid = fractal.compute_grid(*size)
    expected = fractal.compute_reference(target, *size)
    kiln_launch = link_fractal(kiln.Program(fractal.LIBRARY).compile(), target, defines)[grid, fractal.BLOCK]
    pocl_launch = opencl.create_launcher(
        fractal.generate_source(target) + fractal.LIBRARY, "render", grid, fractal.BLOCK, (pixels,), defines
    )

    def run_ispc(library: ctypes.CDLL) -> np.ndarray:
        library.render_all(ctypes.c_void_p(pixels.ctypes.data), width, height, target == "julia")
        return pixels

    def check_output(output: np.ndarray) -> None:
        fractal.check_pixels(output, *expected)
        output.fill(0)

    candidates: Candidates = {
        "kiln": lambda: kiln_launch(pixels) or pixels,
        "pocl": lambda: pocl_launch() or pixels,
        **{f"ispc, {name}": functools.partial(run_ispc, library) for name, library in build_ispc_libraries().items()},
    }
    return compare_candidates(label, candidates, {"pocl": 20 if target == "mandelbrot" else 5}, check_output)


def measure_linking(label: str) -> Row:
    library, rng, samples = kiln.Program(fractal.LIBRARY).compile(), np.random.default_rng(), []
    for _ in range(ROUND_COUNT):
        # A random size avoids hits in the compilation cache.
        size = perturb_size(rng, (1024, 512))
        pixels, start = allocate_aligned((size[1], size[0], 4)), time.perf_counter()
        link_fractal(library, "mandelbrot", fractal.create_defines(*size))[1, fractal.BLOCK](pixels)
        samples.append(time.perf_counter() - start)
    return Row(label, statistics.median(samples), {"limit": 0.1}, {"limit": 1})


@functools.cache
def compile_classic_kernel(name: str) -> kiln.LinkedKernel:
    return kiln.Program(classics.SOURCE_PATH.read_text()).compile().get_kernel(name)


def create_classic_case(name: str, size: tuple[int, ...]) -> classics.Case:
    case = classics.CASES[name][0](np.random.default_rng(), *size)
    copies = {
        id(argument): allocate_aligned(argument.shape, argument.dtype.name)
        for argument in case.arguments
        if isinstance(argument, np.ndarray)
    }
    for argument in case.arguments:
        if id(argument) in copies:
            copies[id(argument)][...] = argument
    return replace(
        case,
        arguments=tuple(copies.get(id(argument), argument) for argument in case.arguments),
        output=copies[id(case.output)],
    )


@functools.cache
def measure_classic(name: str, size: tuple[int, ...], label: str) -> Row:
    case = create_classic_case(name, size)
    kiln_launch = compile_classic_kernel(name)[case.grid, case.block]
    pocl_launch = opencl.create_launcher(classics.SOURCE_PATH.read_text(), name, case.grid, case.block, case.arguments)

    def check_output(_: np.ndarray) -> None:
        case.check()
        case.output.fill(0)

    candidates = {
        "kiln": lambda: kiln_launch(*case.arguments) or case.output,
        "pocl": lambda: pocl_launch() or case.output,
    }
    return compare_candidates(label, candidates, {"pocl": 1}, check_output)


def measure_geometric_mean(label: str, rows: list[Callable[[], Row]]) -> Row:
    kiln_seconds, pocl_seconds = zip(*((row().kiln, row().baseline_seconds["pocl"]) for row in rows), strict=True)
    return Row(
        label, statistics.geometric_mean(kiln_seconds), {"pocl": statistics.geometric_mean(pocl_seconds)}, {"pocl": 2}
    )


def measure_checker(name: str, size: tuple[int, ...], label: str) -> Row:
    case = create_classic_case(name, size)
    with kiln.Device("cpu", check=True):
        kiln_seconds = kiln.benchmark(
            lambda: compile_classic_kernel(name)[case.grid, case.block](*case.arguments)
        ).median
    oclgrind_environment = {"OCL_ICD_VENDORS": "/usr/lib/oclgrind/liboclgrind-rt-icd.so", "OCLGRIND_DATA_RACES": "1"}
    command = [sys.executable, opencl.__file__, name, *map(str, size)]
    oclgrind_seconds = float(subprocess.check_output(command, env=os.environ | oclgrind_environment))
    return Row(label, kiln_seconds, {"oclgrind": oclgrind_seconds}, {"oclgrind": 10})


def measure_column_softmax(size: tuple[int, ...], label: str) -> Row:
    import torch

    x, y = sample_normal(np.random.default_rng(), size[1], size[0]), allocate_aligned(size[::-1])
    p, q = torch.from_numpy(x), torch.from_numpy(y)
    kiln_launch = softmax_threads.create_variants(x.T, y.T)["a thread for each column"]

    def check_output(output: np.ndarray) -> None:
        np.testing.assert_allclose(output[::97].T, softmax_threads.compute_reference(x[::97].T), rtol=1e-4)
        y.fill(0)

    return compare_candidates(
        label,
        {"kiln": lambda: kiln_launch() or y, "torch": lambda: torch.softmax(p, 1, out=q)},
        {"torch": 1},
        check_output,
    )


def generate_cases(rng: np.random.Generator) -> Iterator[tuple[str, Callable[[], Row]]]:
    def create_case_pair(name: str, measure: Any, base_size: tuple[int, ...]) -> list[tuple[str, Callable[[], Row]]]:
        sizes = {"": base_size, " (fresh)": perturb_size(rng, base_size)}
        labels = {f"threads: {name} {' x '.join(map(str, size))}{suffix}": size for suffix, size in sizes.items()}
        return [(label, functools.partial(measure, size, label)) for label, size in labels.items()]

    for target in fractal.INITIALIZERS:
        yield from create_case_pair(target, functools.partial(measure_fractal, target), (fractal.WIDTH, fractal.HEIGHT))
    pairs = [
        create_case_pair(f"classic {name}", functools.partial(measure_classic, name), size)
        for name, (size, _) in SIZES.items()
    ]
    yield from (row for pair in pairs for row in pair)
    for index, suffix in enumerate(["", " (fresh)"]):
        label = f"threads: classics, geometric mean{suffix}"
        yield label, functools.partial(measure_geometric_mean, label, [pair[index][1] for pair in pairs])
    for name, (_, size) in SIZES.items():
        label = f"threads: checking {name} {' x '.join(map(str, size))}"
        yield label, functools.partial(measure_checker, name, size, label)
    label = "threads: compile, link and first launch of a new device function"
    yield label, functools.partial(measure_linking, label)
    yield from create_case_pair("softmax, a thread for each column", measure_column_softmax, (19962, 10000))
