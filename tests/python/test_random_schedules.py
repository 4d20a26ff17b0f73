"""Compares random programs under random schedule primitives with the interpreter on the unscheduled program.

`python test_random_schedules.py FIRST LAST` runs more seeds, and compiles every fifth.
 A failure reports its seed, its primitives and its source.
"""

import collections
import random
import re
import sys

import numpy as np
import pytest
from helpers import GPU_DEVICE
from random_loops import EXTENT, LoopProgram, choose_primitive

import kiln

MAX_COMPILED_LOOPS = 300


def reverse_parallel_loops(text):
    """Reverses each loop annotated as order-independent, which exposes an incorrect annotation even on one core."""
    text = re.sub(r"in (kiln\.range\(.*(?:independent|bind|vectorize)=.*\)):", r"in reversed(\1):", text)
    # Reversing a loop may hide the trip count bound that a thread binding needs.
    return re.sub(r', bind="\w+Idx\.."', "", text)


def check_seed(seed, counts, should_compile=True):
    text, python_rng, rng = LoopProgram(seed).text, random.Random(seed), np.random.default_rng(seed)
    sizes = python_rng.sample(
        [python_rng.choice([0, 1, 9, 17, 33, 70]), python_rng.choice([0, 2, 8, 9, 9]), python_rng.choice([1, 4, 8])], 3
    )
    a, b, out = rng.integers(-9, 10, (3, EXTENT, EXTENT), "int32")
    arrays = [a.T if seed % 7 == 0 else a, b, rng.integers(0, 8, EXTENT, "int32"), out, out[0].copy()]

    def compute_outputs(func, device):
        copies = [array.copy() for array in arrays[3:]]
        with kiln.Device(device):
            func(*arrays[:3], *copies, *sizes)
        return np.vstack(copies)

    func, primitives = kiln.parse(text).specialize(*arrays, *sizes), []
    s = kiln.Schedule(func)
    try:
        expected = compute_outputs(func, "interpreter")
        for _ in range(python_rng.randint(3, 14)):
            previous_text = str(s)
            name, *arguments = primitive = choose_primitive(python_rng, previous_text)
            primitives.append(primitive)
            try:
                getattr(s, name)(*arguments)
                counts[name, "accepted"] += 1
            except kiln.ScheduleError:
                assert str(s) == previous_text
                counts[name, "rejected"] += 1
                primitives.pop()
        np.testing.assert_array_equal(compute_outputs(s.func(), "interpreter"), expected, "interpreted")
        np.testing.assert_array_equal(
            compute_outputs(kiln.Func(reverse_parallel_loops(str(s))), "interpreter"), expected, "reversed loops"
        )
        # LLVM needs minutes for a nest that is unrolled to a thousand loops.
        should_compile &= str(s).count("for ") < MAX_COMPILED_LOOPS
        if should_compile:
            np.testing.assert_array_equal(compute_outputs(s.func(), "cpu"), expected, "compiled")
        if should_compile and ("Idx." in str(s) or seed % 8 == 1):
            np.testing.assert_array_equal(compute_outputs(s.func(), GPU_DEVICE), expected, "as CUDA")
        if should_compile and seed % 2 == 0:
            np.testing.assert_array_equal(compute_outputs(func, "cpu"), expected, "scheduled automatically")
        if should_compile and seed % 4 == 2:
            np.testing.assert_array_equal(compute_outputs(func, GPU_DEVICE), expected, "scheduled for a GPU")
    except Exception as error:
        raise AssertionError(f"seed {seed}, sizes {sizes}, primitives {primitives}\n{text}\n{s}\n{error}") from error


def format_report(counts):
    rows = [(name, counts[name, "accepted"], counts[name, "rejected"]) for name in sorted({name for name, _ in counts})]
    rows.append(("all", *[sum(row[column] for row in rows) for column in (1, 2)]))
    return "\n".join(f"{name:16}{accepted:7} accepted{rejected:7} rejected" for name, accepted, rejected in rows)


@pytest.mark.parametrize("first_seed", range(0, 120, 60))
def test_scheduled_programs_agree_with_the_interpreter(first_seed):
    counts = collections.Counter()
    for seed in range(first_seed, first_seed + 60):
        check_seed(seed, counts)
    print(format_report(counts))
    for outcome in ("accepted", "rejected"):
        assert len({name for name, recorded_outcome in counts if recorded_outcome == outcome}) >= 10


if __name__ == "__main__":
    totals, failure_count = collections.Counter(), 0
    for current_seed in range(*map(int, sys.argv[1:])):
        try:
            check_seed(current_seed, totals, should_compile=current_seed % 5 == 0)
        except AssertionError as failure:
            failure_count += 1
            print(failure, flush=True)
    print(f"{format_report(totals)}\n{failure_count} failures")
    sys.exit(failure_count > 0)
