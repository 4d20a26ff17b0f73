"""Each textbook algorithm runs undecorated in CPython, and compiled. Every argument must end with the same contents."""

import copy

import numpy as np
import pytest
from helpers import GPU_DEVICE, is_float
from textbook import dynamic_programming, image_filters, integrators, recurrences, solvers, sorting  # noqa: F401
from textbook.cases import CASES

import kiln

# Relative to an array's largest magnitude. The problems are well conditioned, and take at most a few hundred float32
# roundings of 6e-8 per result, some of which NumPy does in float64.
FLOAT_TOLERANCE = 2e-5


def check_algorithm(name, rng, size):
    algorithm, create_arguments = CASES[name]
    initial_arguments = create_arguments(rng, size)
    expected_arguments, actual_arguments = copy.deepcopy(initial_arguments), copy.deepcopy(initial_arguments)
    algorithm(*expected_arguments)
    assert not all(map(np.array_equal, initial_arguments, expected_arguments)), "the algorithm changed no argument"
    kiln.jit(algorithm)(*actual_arguments)
    for actual, expected in zip(actual_arguments, expected_arguments, strict=True):
        if isinstance(expected, np.ndarray) and is_float(expected.dtype):
            np.testing.assert_allclose(actual, expected, 0, FLOAT_TOLERANCE * abs(expected).max(), equal_nan=False)
        else:
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", CASES)
def test_algorithm_agrees_with_cpython(name, device, rng):
    for size in (6, 37):
        check_algorithm(name, rng, size)


@pytest.mark.parametrize("name", CASES)
def test_algorithm_agrees_with_cpython_on_gpu(name, rng):
    with kiln.Device(GPU_DEVICE):
        check_algorithm(name, rng, 9)
