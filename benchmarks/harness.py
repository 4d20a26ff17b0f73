"""Times Kiln and other implementations of the same computation, and prints a table of speed-ups."""

import ctypes
import functools
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import kiln

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "build" / "release"
ROUND_COUNT = 5
# Long enough for the worker threads of every runtime to stop spin-waiting.
IDLE_SECONDS = 0.25

# Runs the computation once and returns its output.
Candidate = Callable[[], Any]
# Keyed by runtime. An additional variant has a suffix after a comma, as in "torch, in place".
Candidates = Mapping[str, Candidate]


@dataclass
class Row:
    """Times are in seconds. The row passes if any of `targets` is met, or all of them with `needs_all_targets`."""

    name: str
    kiln: float
    baseline_seconds: dict[str, float]
    # The minimum speed-up over each baseline. "peers" is the fastest baseline that is neither a key here nor "copy".
    targets: dict[str, float] = field(default_factory=dict)
    needs_all_targets: bool = False

    def compute_speedup(self, name: str) -> tuple[str, float]:
        if name == "peers":
            peers = [peer for peer in self.baseline_seconds if peer != "copy" and peer not in self.targets]
            name = min(peers, key=self.baseline_seconds.__getitem__)
        return name, self.baseline_seconds[name] / self.kiln

    def is_met(self) -> bool:
        return (all if self.needs_all_targets else any)(
            self.compute_speedup(name)[1] >= min_speedup for name, min_speedup in self.targets.items()
        )

    def __str__(self) -> str:
        others = ", ".join(f"{name} {1e3 * seconds:.3g}" for name, seconds in self.baseline_seconds.items())
        ratios = ", ".join("{1:.2f}x {0}".format(*self.compute_speedup(name)) for name in self.targets)
        targets = (" and " if self.needs_all_targets else " or ").join(
            f"{min_speedup}x {name}" for name, min_speedup in self.targets.items()
        )
        verdict = "met" if self.is_met() else "MISSED"
        return f"| {self.name} | {1e3 * self.kiln:.3g} | {others} | {ratios} | {targets} | {verdict} |"


HEADER = "| Work | Kiln, ms | Others, ms | Speed-up | Target | |\n|---|---|---|---|---|---|"


def compare_candidates(
    name: str,
    candidates: Candidates,
    targets: dict[str, float],
    check: Callable[[Any], None] | None,
    on_gpu: bool = False,
) -> Row:
    """Checks each candidate's output, then times the candidates round-robin. Reports each runtime's fastest variant."""
    for label, run in candidates.items():
        output = run()
        if check and not label.startswith("copy"):
            try:
                check(output if on_gpu else np.asarray(output))
            except AssertionError as error:
                raise AssertionError(f"{name}: the output of {label} does not match the reference") from error
    samples: dict[str, list[float]] = {label: [] for label in candidates}
    for _ in range(ROUND_COUNT):
        for label, run in candidates.items():
            min_seconds = min((times[0] for times in samples.values() if times), default=0)
            if samples[label] and samples[label][0] > 4 * min_seconds:
                continue
            time.sleep(0 if on_gpu else IDLE_SECONDS)
            samples[label].append(kiln.benchmark(run, seconds=0.02 if on_gpu else 0.1).median)
    best_seconds: dict[str, float] = {}
    for label, times in samples.items():
        runtime = label.partition(",")[0]
        best_seconds[runtime] = min(best_seconds.get(runtime, np.inf), statistics.median(times))
    return Row(name, best_seconds.pop("kiln"), best_seconds, targets)


def print_table(title: str, cases: Iterable[tuple[str, Callable[[], Row]]], pattern: str) -> None:
    selected_cases = [measure for name, measure in cases if re.search(pattern, name)]
    if not selected_cases:
        sys.exit(f"no benchmark's name matches {pattern!r}")
    print(f"{title}\n\n{HEADER}")
    missed_count = 0
    for measure in selected_cases:
        row = measure()
        missed_count += not row.is_met()
        print(row, flush=True)
    print(f"\n{len(selected_cases) - missed_count} met, {missed_count} missed")


def perturb_size(rng: np.random.Generator, size: Iterable[int]) -> tuple[int, ...]:
    """Scales each extent by a random factor, to get a size that no implementation was tuned for."""
    return tuple(int(extent * rng.uniform(0.7, 1.3)) for extent in size)


def allocate_aligned(shape: Iterable[int], dtype: str = "float32") -> np.ndarray:
    """Returns a zeroed, cache-line-aligned array, as PyTorch and JAX allocate."""
    size = int(np.prod([*shape])) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape([*shape])


def sample_normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(dtype=np.float32, out=allocate_aligned(shape))


def build_with_kiln(source: str, output: str, *extra_options: str) -> None:
    files = [ROOT / "benchmarks" / source, *BUILD.glob("libkiln*.so")]
    options = ["-O2", "-std=c++20", f"-I{ROOT}/include", f"-Wl,-rpath,{BUILD}", *extra_options]
    subprocess.run(["g++", *files, *options, "-o", output], check=True)


@functools.cache
def _build_copy_library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as directory:
        source, library = Path(__file__).with_name("copy.cpp"), f"{directory}/copy.so"
        subprocess.run(
            ["g++", "-O2", "-march=native", "-fopenmp", "-shared", "-fPIC", source, "-o", library], check=True
        )
        return ctypes.CDLL(library)


def create_copy_candidates(x: np.ndarray, y: np.ndarray) -> Candidates:
    arguments = [*map(ctypes.c_long, (x.ctypes.data, y.ctypes.data, x.nbytes, kiln.thread_count()))]
    library = _build_copy_library()
    return {
        "copy": lambda: library.copy_with_memcpy(*arguments),
        "copy, streaming": lambda: library.copy_with_streaming_stores(*arguments),
    }
