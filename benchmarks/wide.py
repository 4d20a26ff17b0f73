"""Benchmarks every operator and example against PyTorch, per interface and at random sizes, worst speed-up first."""

import argparse
import itertools
import re
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from run import prepare_imports

import kiln

prepare_imports()

import torch  # noqa: E402
from wide_interfaces import INTERFACES, create_timer, evaluate  # noqa: E402
from wide_workloads import Workload, WorkloadFactory  # noqa: E402

# The approximate element count of the largest array, by size class.
SIZES = {"tiny": 1 << 9, "core": 1 << 16, "shared": 1 << 20, "memory": 1 << 25}
DTYPES = ("float32", "bfloat16")
MIN_SPEEDUP, TARGET_MEAN_SPEEDUP = 0.9, 2
ON_GPU = kiln.Device.current().name.startswith("cuda:")
# Long enough for the worker threads of the other runtime to stop spin-waiting.
IDLE_SECONDS = 0 if ON_GPU else 0.02
# For each round after the first, the speed-up at or above which an interface skips that round.
SKIP_THRESHOLDS = (2, 1, 1, 1)


class Row(NamedTuple):
    ratio: float
    name: str
    shapes: str
    size: str
    dtype: str
    layout: str
    interface: str


class Reference:
    """PyTorch's result for a workload in a wider dtype, and the error that a result of `output_dtype` may have."""

    def __init__(self, workload: Workload, output_dtype: torch.dtype) -> None:
        has_float32 = any(tensor.dtype == torch.float32 for tensor in workload.values.values())
        dtype = torch.float64 if has_float32 else torch.float32
        values = {
            name: tensor.to(dtype) if tensor.is_floating_point() else tensor for name, tensor in workload.values.items()
        }
        self.expected = evaluate(workload.torch_call, values, None).float()
        # A matmul of 16-bit tiles rounds its operands.
        tolerance = 1e-4 if output_dtype == torch.float32 else 1e-2 if workload.operator_call else 4e-2
        self.max_error = self.expected.abs()
        self.max_error.add_(self.max_error.mean()).mul_(tolerance)

    def is_close(self, actual: torch.Tensor) -> bool:
        return bool((self.expected - actual).abs_().le_(self.max_error).all())


def measure_speedups(workload: Workload, interfaces: list[str]) -> dict[str, float]:
    """Returns the speed-up of each interface. Kiln and PyTorch each write to an output in their default layout."""
    torch_output = evaluate(workload.torch_call, workload.values, None)
    reference = Reference(workload, torch_output.dtype)
    out = (
        evaluate(f"ops.{workload.operator_call}", workload.values, None)
        if workload.operator_call
        else torch.empty_like(torch_output)
    )
    timers = {"torch": create_timer(workload.torch_call, workload.values, torch_output, is_warm=True)}
    best_seconds = {"torch": timers["torch"]()}
    for name in interfaces:
        timers[name] = INTERFACES[name](workload, out.fill_(torch.nan))
        time.sleep(IDLE_SECONDS)
        best_seconds[name] = timers[name]()
        assert reference.is_close(out), f"{workload.kernel} from {name} differs from PyTorch"
    # Close results get more rounds for both runtimes, because other load on the machine can double a round's time.
    for threshold in SKIP_THRESHOLDS:
        close_interfaces = [name for name in interfaces if threshold * best_seconds[name] > best_seconds["torch"]]
        for name in ["torch", *close_interfaces] if close_interfaces else []:
            time.sleep(IDLE_SECONDS)
            best_seconds[name] = min(best_seconds[name], timers[name]())
    return {name: best_seconds["torch"] / best_seconds[name] for name in interfaces}


def measure_rows(pattern: str) -> Iterator[Row]:
    for size, dtype, layout in itertools.product(SIZES, DTYPES, ("contiguous", "transposed")):
        factory = WorkloadFactory(SIZES[size], getattr(torch, dtype), layout == "transposed")
        # The examples' tile sizes are tuned for a CPU, and a GPU run uses the wheel, so it tests only Python operators.
        for name, create_workload in itertools.chain(
            factory.generate_operators(), () if ON_GPU else factory.generate_examples()
        ):
            available_interfaces = ["Python"] if ON_GPU else INTERFACES
            if interfaces := [
                interface
                for interface in available_interfaces
                if re.search(pattern, f"{name} {size} {dtype} {layout} {interface}")
            ]:
                workload = create_workload()
                shapes = ", ".join(
                    dict.fromkeys("x".join(map(str, tensor.shape)) for tensor in workload.values.values())
                )
                for interface, ratio in measure_speedups(workload, interfaces).items():
                    yield Row(ratio, name, shapes, size, dtype, layout, interface)


def draw_chart(rows: list[Row], path: Path) -> None:
    from matplotlib import pyplot

    names = sorted({row.name for row in rows}, key=lambda name: statistics.median(r[0] for r in rows if r[1] == name))
    figure, axes = pyplot.subplots(figsize=(9, 7), layout="constrained")
    for size_index, size in enumerate(SIZES):
        size_rows = [row for row in rows if row.size == size]
        y_positions = [names.index(row.name) + 0.15 * (1.5 - size_index) for row in size_rows]
        axes.scatter([row.ratio for row in size_rows], y_positions, 9, label=size, alpha=0.7, linewidths=0)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.5, 1, 2, 4, 8, 16, 32], [f"{tick}x" for tick in ticks], minor=False)
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel("Speed-up over PyTorch, for each dtype, layout and interface")
    axes.grid(alpha=0.2)
    axes.legend(title="Size", loc="lower right")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="selects rows by name, size, dtype, layout and interface"
    )
    parser.add_argument("--chart", type=Path, help="the output path for a scatter plot of the rows")
    options = parser.parse_args()
    if ON_GPU:
        torch.set_default_device("cuda")
    rows = sorted(measure_rows(options.pattern))
    print("| Speed-up | Work | Shapes | Size | Dtype | Layout | Interface |\n|---|---|---|---|---|---|---|")
    for ratio, *fields in rows:
        print(f"| {ratio:.2f}x | {' | '.join(fields)} |")
    print(
        f"\n| Rows | Geometric mean (target {TARGET_MEAN_SPEEDUP}x) | Least | Below {MIN_SPEEDUP}x |\n|---|---|---|---|"
    )
    for group in ("all", *SIZES, *DTYPES, *INTERFACES, "operators", "examples"):
        ratios = [row.ratio for row in rows if group in (*row, "all", "examples" if ".py" in row.name else "operators")]
        if ratios:
            mean, below_count = statistics.geometric_mean(ratios), sum(ratio < MIN_SPEEDUP for ratio in ratios)
            print(f"| {group} | {mean:.2f}x | {ratios[0]:.2f}x | {below_count} of {len(ratios)} |")
    if options.chart:
        draw_chart(rows, options.chart)


if __name__ == "__main__":
    main()
