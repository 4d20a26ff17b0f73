"""Prints the speed-up of each operator over the faster of eager PyTorch and `torch.compile`, and the geometric mean.

Each case is counted once: float32, contiguous, called from Python without `out=`. An argument selects rows by name.
"""

import re
import statistics
import sys
import time

from wide import IDLE_SECONDS, MIN_SPEEDUP, SIZES, Reference

# isort: split
import torch
from harness import ROUND_COUNT
from wide_interfaces import create_timer, evaluate
from wide_workloads import Workload, WorkloadFactory


def measure_speedup(workload: Workload) -> float:
    names = ", ".join(workload.values)
    torch.compiler.reset()
    compiled = torch.compile(evaluate(f"lambda {names}: {workload.torch_call}", {}, None), dynamic=False)
    values = workload.values | {"compiled": compiled}
    calls = [f"ops.{workload.operator_call}", workload.torch_call, f"compiled({names})"]
    reference = Reference(workload, torch.float32)
    for call in calls:
        assert reference.is_close(evaluate(call, values, None)), f"{call} is wrong"
    timers = [create_timer(call, values, None, is_warm=True) for call in calls]
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUND_COUNT):
        for timer, seconds in zip(timers, samples, strict=True):
            time.sleep(IDLE_SECONDS)
            seconds.append(timer())
    kiln_seconds, *peer_seconds = map(statistics.median, samples)
    return min(peer_seconds) / kiln_seconds


def main() -> None:
    pattern = " ".join(sys.argv[1:])
    factories = {size: WorkloadFactory(element_count, torch.float32, False) for size, element_count in SIZES.items()}
    workloads = {size: dict(factory.generate_operators()) for size, factory in factories.items()}
    print(f"| Operator | {' | '.join(SIZES)} |\n|---{'|---' * len(SIZES)}|")
    speedups = []
    for name in workloads["tiny"]:
        if re.search(pattern, name):
            row = [measure_speedup(workloads[size][name]()) for size in SIZES]
            print(f"| {name} | {' | '.join(f'{speedup:.2f}x' for speedup in row)} |", flush=True)
            speedups.append(row)
    if not speedups:
        sys.exit(f"no operator's name matches {pattern!r}")
    columns = zip(*speedups, strict=True)
    print(f"| Geometric mean | {' | '.join(f'{statistics.geometric_mean(column):.2f}x' for column in columns)} |")
    cases = [speedup for row in speedups for speedup in row]
    slow_count = sum(speedup < MIN_SPEEDUP for speedup in cases)
    print(f"\n{statistics.geometric_mean(cases):.2f}x over {len(cases)} cases; {slow_count} below {MIN_SPEEDUP}x")


if __name__ == "__main__":
    main()
