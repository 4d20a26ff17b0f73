"""Cases in which a result must equal Python's exactly, or else raise an error."""

import math
import pickle
import sys

import numpy as np
import numpy_model
import pytest
from helpers import COMPILED_DEVICE, GPU_DEVICE, parse_kernel

import kiln

on_every_device = pytest.mark.parametrize("device", [COMPILED_DEVICE, "interpreter", GPU_DEVICE], indirect=True)


@on_every_device
@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("body", ["y[:] = x / d", "for i in range(len(x)):\n    y[i] = x[i] / d"])
def test_division_is_correctly_rounded(rng, dtype, body):
    x = np.concatenate([np.arange(1, 100) * 49, rng.standard_normal(900)]).astype(dtype)
    kernel, y = parse_kernel("x, y, d", body), np.zeros_like(x)
    for divisor in np.array([7, 49, 0.1, 1e-30], dtype):
        kernel(x, y, divisor)
        np.testing.assert_array_equal(y, x / divisor)


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("dtype", "in_range", "out_of_range"), [("uint8", 255, 256), ("uint64", 0, -1), ("int32", -(2**31), sys.maxsize)]
)
@pytest.mark.parametrize(
    "expression", ["x + n", "kiln.clip(x, n, n)", "kiln.where(x > 20, x, n)", "kiln.copy_in(x, [1], [2], pad_value=n)"]
)
def test_python_int_never_wraps_to_the_other_dtype(dtype, in_range, out_of_range, expression):
    kernel, x, y = parse_kernel("x, y, n", f"y[:] = {expression}"), np.array([10, 200], dtype), np.zeros(2, dtype)
    kernel(x, y, in_range)
    np.testing.assert_array_equal(y, numpy_model.evaluate(expression, x=x, n=in_range))
    with pytest.raises(kiln.KernelError, match=f"{out_of_range} does not fit in {dtype}"):
        kernel(x, y, out_of_range)


@pytest.mark.usefixtures("device")
def test_python_int_is_checked_only_if_its_loop_runs():
    kernel = parse_kernel("x, n", "for i in range(len(x)):\n    for j in range(x.shape[1]):\n        x[i, j] += n")
    kernel(np.zeros((2, 0), "int8"), 200)
    kernel(np.zeros((0, 2), "int8"), 200)
    with pytest.raises(kiln.KernelError, match="200 does not fit in int8"):
        kernel(np.zeros((1, 1), "int8"), 200)


def find_range(x, y):
    low, high = math.inf, -math.inf
    for i in range(len(x)):
        low = min(low, x[i])
        if x[i] > high:
            high = x[i]
    y[0], y[1], y[2] = low, high, high - low


@on_every_device
@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("dtype", "base"), [("int32", 1_700_000_001), ("int64", 2**62 + 1), ("uint64", 2**62 + 1), ("uint8", 200)]
)
def test_infinite_initial_value_preserves_integer_precision(rng, dtype, base):
    kernel, x = kiln.jit(find_range), (base + rng.integers(0, 50, 100)).astype(dtype)
    expected, actual = np.zeros((2, 3), dtype)
    find_range(x, expected)
    kernel(x, actual)
    np.testing.assert_array_equal(actual, expected)
    limits = np.zeros(3)
    kernel(x[:0], limits)
    assert limits.tolist() == [math.inf, -math.inf, -math.inf]


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("update", ["best = max(best, x[i])", "best = x[i]"])
def test_infinite_initial_value_rejects_uint64_beyond_int64(update):
    kernel = parse_kernel("x, y", f"best = -float('inf')\nfor i in range(len(x)):\n    {update}\ny[0] = best")
    with pytest.raises(kiln.KernelError, match=f"uint64 {2**63} is combined with infinity"):
        kernel(np.array([2**63], "uint64"), np.zeros(1, "uint64"))


@pytest.mark.usefixtures("device")
def test_infinity_combined_with_integer_tile():
    kernel = parse_kernel("x, y", "y[0] = kiln.min(kiln.where(x > 5, x, float('inf')))")
    y = np.zeros(1, "int64")
    kernel(np.array([1_700_000_009, 1, 1_700_000_001]), y)
    assert y[0] == 1_700_000_001
    with pytest.raises(kiln.KernelError, match="float64 would round it"):
        kernel(np.array([2**62 + 1]), y)


@pytest.mark.usefixtures("device")
def test_functions_of_8_bit_integers_compute_in_float32():
    y = np.zeros(2)
    parse_kernel("x, y", "y[0], y[1] = kiln.exp(x[0]), kiln.sqrt(x)[0]")(np.array([20], "uint8"), y)
    np.testing.assert_allclose(y, [math.exp(20), math.sqrt(20)], rtol=1e-6)


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    "body",
    [
        "for i in range(len(y)):\n    y[i] = start + i < 0",
        "y[:] = ~(0 <= kiln.arange(len(y)) + start)",
        "y[:] = kiln.gather(y * 0, kiln.arange(len(y)), mask=0 <= kiln.arange(len(y)) + start, other=1)",
    ],
)
def test_index_that_wraps_inside_a_vector(body):
    y = np.zeros(200, "int32")
    parse_kernel("y, start", body)(y, 2**63 - 5)
    assert y.tolist() == [0] * 5 + [1] * 195


@on_every_device
@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    "loops",
    [
        "for j in range(x.shape[1]):\n    for i in range(len(x)):",
        "for i in range(len(x)):\n    for j in range(x.shape[1]):",
    ],
)
def test_loop_accumulates_a_16_bit_element_in_float32(dtype, loops):
    y = np.full(4, 16, dtype)
    parse_kernel("x, y", loops + "\n        y[j + 1] += x[i, j]")(np.ones((4080, 3), dtype), y)
    assert y.tolist() == [16, 4096, 4096, 4096]


@pytest.mark.usefixtures("device")
def test_16_bit_element_that_the_loop_reads_is_rounded_each_time():
    kernel, y = parse_kernel("x, y", "for i in range(len(x)):\n    y[0] += x[i]"), np.array([1, 2048, 1], "float16")
    kernel(y, y)
    assert y[0] == np.float16(1) + np.float16(1) + np.float16(2048) + np.float16(1)


def test_tensor_expression_rejects_output_aliasing_nonelementwise_input():
    a, b = (kiln.placeholder(("n", "n"), "float32", name=name) for name in "ab")
    k = kiln.reduce_axis("n")
    matmul = kiln.compute(a.shape, lambda i, j: kiln.sum(a[i, k] * b[k, j], axis=k), name="c")
    add_transposed = kiln.func([a, b, kiln.compute(a.shape, lambda i, j: a[i, j] + b[j, i], name="c")])
    x, w = np.arange(18, dtype="float32").reshape(2, 3, 3)
    for func, output in (
        (kiln.func([a, b, matmul]), x),
        (add_transposed, w),
        (pickle.loads(pickle.dumps(add_transposed)), w),
    ):
        with pytest.raises(kiln.LaunchError, match="`c` shares memory"):
            func(x, w, output)
    expected = x + w.T
    add_transposed(x, w, x)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize(
    ("source", "target"), [("float32", "bfloat16"), ("int32", "int16"), ("int32", "int8"), ("int64", "int32")]
)
@pytest.mark.parametrize("length", [1, 17, 33])
def test_narrowing_store_of_one_remaining_element(source, target, length):
    x, y = np.arange(3, 67).astype(source), np.ones(64, target)
    parse_kernel("x, y", f"y[kiln.span(0, {length})] = x[kiln.span(0, {length})] * 2")(x, y)
    assert y.tolist() == [*(x[:length] * 2), *[1] * (64 - length)]
