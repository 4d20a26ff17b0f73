"""Compares random thread kernels with a sequential model. As a script, it takes a range of seeds."""

import sys

import numpy as np
import pytest
from helpers import COMPILED_DEVICE
from random_threads import KernelGenerator

import kiln


def check_seed(seed):
    generator = KernelGenerator(seed)
    expected = generator.create_arguments()
    generator.run_model(*expected)
    cuda_kernel = kiln.Program(generator.format_cuda()).compile().get_kernel("kernel")
    runs = [(cuda_kernel, COMPILED_DEVICE, False)]
    if seed % 3 == 0:
        runs.append((cuda_kernel, "cpu", True))
    if seed % 3 == 1:
        parsed_kernel = kiln.parse(generator.format_python())
        runs += [
            (parsed_kernel, "cpu", True) if seed % 2 == 0 else (parsed_kernel, COMPILED_DEVICE, False),
            (parsed_kernel, "interpreter", False),
        ]
    for launchable, device, is_checked in runs:
        arguments = generator.create_arguments()
        with kiln.Device(device, check=is_checked):
            launchable[generator.block_count, generator.block](*arguments)
        for actual, expected_array in zip(arguments[2:4], expected[2:4], strict=True):
            np.testing.assert_array_equal(
                actual, expected_array, f"{launchable} on {device}, {is_checked=}\n{generator.format_cuda()}"
            )


@pytest.mark.parametrize("seed", range(90))
def test_random_kernel_matches_sequential_model(seed):
    check_seed(seed)


if __name__ == "__main__":
    for current_seed in range(*map(int, sys.argv[1:])):
        print(current_seed, end=" ", flush=True)
        check_seed(current_seed)
