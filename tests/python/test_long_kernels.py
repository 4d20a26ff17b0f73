"""Long kernels, which reach compiler code paths that short kernels do not."""

import numpy as np
import pytest
from helpers import parse_kernel

import kiln


def test_unrolled_chain_reports_the_first_index_out_of_range():
    kernel = parse_kernel("x, y", "for i in kiln.static_range(100):\n    y[i] = x[i] + i")
    x, y = np.ones(100), np.zeros(100)
    kernel(x, y)
    np.testing.assert_array_equal(y, np.arange(1, 101))
    with pytest.raises(kiln.KernelError, match="index 70 is out of range for axis 0 of `x`"):
        kernel(x[:70], y)


def test_unrolled_chain_may_stop_before_the_end_of_a_short_array():
    kernel = parse_kernel("x, y", "for i in kiln.static_range(50):\n    if x[0] > i:\n        y[i] = 1")
    y = np.zeros(5)
    kernel(np.array([3]), y)
    assert y.tolist() == [1, 1, 1, 0, 0]


def test_basic_block_of_thousands_of_instructions():
    kernel = parse_kernel("x, y", "v = x[0]\nfor i in kiln.static_range(3000):\n    v = (v ^ i) * 3\ny[0] = v")
    expected, y = 7, np.zeros(1, "uint32")
    for i in range(3000):
        expected = (expected ^ i) * 3 % 2**32
    kernel(np.array([7], "uint32"), y)
    assert y[0] == expected


@pytest.mark.parametrize("last_statement", ["v += 1", "break"])
def test_elif_chain_in_a_vector_loop(rng, last_statement):
    branches = "".join(f"        elif v < {k}:\n            v += {k % 3}\n" for k in range(2, 20))
    body = (
        "for i in range(len(x)):\n    v = x[i]\n    for _ in range(3):\n        if v < 1:\n            v += 5\n"
        f"{branches}        else:\n            {last_statement}\n    y[i] = v"
    )
    x = rng.integers(0, 25, 203, "int32")
    expected, actual = np.zeros((2, len(x)), "int32")
    exec(body, {"x": x, "y": expected})
    parse_kernel("x, y", body)(x, actual)
    np.testing.assert_array_equal(actual, expected)


def test_chain_with_thousands_of_distinct_constants():
    constants = list(map(float, range(2500)))
    kernel = kiln.parse(
        f"def kernel(x):\n    t = 0.0\n    for c in {constants}:\n        t = t * x[0] + c\n    x[0] = t"
    )
    x = np.ones(1, np.float32)
    kernel(x)
    assert x[0] == sum(constants)
