"""Random programs against CPython. KILN_PROGRAMS sets how many run on each device.

To shrink a failure: `python tests/python/run_random_programs.py DEVICE SEED SEED+1`.
"""

import os
from collections import Counter

import numpy as np
import pytest
from helpers import COMPILED_DEVICE, GPU_DEVICE, requires_host
from random_programs.comparison import Outcome, check_program, describe_arguments, select_configurations
from random_programs.generator import generate_program
from random_programs.oracle import run_in_cpython

import kiln

MAX_DISCARDED_FRACTION = 0.1
MAX_REJECTED_FRACTION = 0.15


@pytest.mark.parametrize(
    ("device_name", "first_seed", "program_count"),
    [
        (COMPILED_DEVICE, 0, 50),
        (COMPILED_DEVICE, 100_000, 50),
        (GPU_DEVICE, 200_000, 24),
        pytest.param("npu-sim", 300_000, 24, marks=requires_host),
    ],
)
def test_programs_agree_with_cpython(device_name, first_seed, program_count):
    program_count = int(os.environ.get("KILN_PROGRAMS", program_count))
    counts, failures = Counter(), []
    for seed in range(first_seed, first_seed + program_count):
        program = generate_program(seed)
        # pytest shows this output if the test fails or crashes.
        print(f"seed {seed}", flush=True)
        for configuration in select_configurations(device_name, seed):
            result = check_program(program, configuration)
            if result.outcome != Outcome.AGREE:
                break
        counts[result.outcome] += 1
        if result.outcome.is_failure:
            header = f"seed {seed}: {result.outcome} on {configuration} ({describe_arguments(program)})"
            failures.append(f"{header}\n{result.detail}\n{program.text}")
    assert not failures, "\n".join(failures)
    assert counts[Outcome.DISCARDED] <= MAX_DISCARDED_FRACTION * program_count
    assert counts[Outcome.EXPECTED_REJECTION] <= MAX_REJECTED_FRACTION * program_count


@pytest.mark.parametrize("seed", range(1_000_000, 1_000_025))
def test_programs_of_the_cpp_tests_agree_with_cpython(seed, rng):
    text = generate_program(seed, is_portable=True).text
    actual = [rng.integers(-9, 10, shape, "int32") for shape in [(19, 21), (2, 19, 21), (2, 23)]]
    expected = [array.copy() for array in actual]
    run_in_cpython(text, 2, [*expected, 3])
    with kiln.Device("interpreter"):
        kiln.parse(text)[2](*actual, 3)
    np.testing.assert_equal(actual, expected, text)
