"""Float32 tile sums have a relative error of at most 1e-5 for any length, axes and strides.

Equal summands are the worst case, because their rounding errors all have the same sign.
"""

import numpy as np
import pytest
from helpers import GPU_DEVICE, parse_kernel, requires_host

import kiln

ELEMENT_COUNT = 10**8
TENTH = np.float32(0.1)


@pytest.fixture(scope="module")
def tenths():
    return np.full(ELEMENT_COUNT, TENTH)


def evaluate_expression(expression, x, shape=()):
    y = np.zeros(shape, "float32")
    parse_kernel("x, y", f"y[...] = {expression}")(x, y)
    return y


def assert_sum(actual, count, summand=TENTH):
    np.testing.assert_allclose(actual, count * float(summand), rtol=1e-5)


@pytest.mark.parametrize(
    ("shape", "key", "axis"),
    [
        ((-1,), ..., None),
        ((-1,), np.s_[::-3], None),
        ((-1, 50, 4), np.s_[..., :3], None),
        ((2, -1), ..., 1),
        ((-1, 4), ..., 0),
        ((-1, 1000), ..., 0),
        ((-1, 5, 20), ..., (0, 1)),
        ((-1, 5, 20), ..., (0, 2)),
    ],
)
def test_sum_along_axes(tenths, shape, key, axis):
    x = tenths.reshape(shape)[key]
    result_shape = np.broadcast_to(False, x.shape).any(axis).shape
    assert_sum(evaluate_expression(f"x.sum({axis})", x, result_shape), x.size / np.prod(result_shape))


def test_sum_of_a_broadcast_that_stays_in_cache():
    assert_sum(evaluate_expression("x.sum(0)", np.broadcast_to(np.full(20, TENTH), (10**7, 20)), 20), 10**7)


def test_sum_of_padded_tile(tenths):
    assert_sum(evaluate_expression("kiln.copy_in(x, [-5], [10**7 + 5]).sum()", tenths), 10**7)


def test_mean_and_variance_of_an_image():
    image = np.full((2160, 3840, 3), 200, "uint8")
    assert_sum(evaluate_expression("kiln.mean(x)", image), 200, 1)
    image[::2] = 100
    assert_sum(evaluate_expression("kiln.var(x)", image), 2500, 1)


def test_dot_products(tenths):
    assert_sum(evaluate_expression("x @ x", tenths), ELEMENT_COUNT, TENTH * TENTH)
    rows = tenths[: 2 * 10**7].reshape(2, -1)
    assert_sum(evaluate_expression("x @ x.T", rows, (2, 2)), 10**7, TENTH * TENTH)
    assert_sum(
        evaluate_expression("kiln.matmul(x, x[0], acc=kiln.zeros(2) + x[0, 0])", rows, 2), 10**7 + 10, TENTH * TENTH
    )


@requires_host
def test_ops_sums_are_accurate(tenths):
    assert_sum(kiln.ops.sum(tenths.reshape(-1, 4)[:, :2]), ELEMENT_COUNT / 2)
    assert_sum(kiln.ops.sum(tenths.reshape(2, -1), axis=1), ELEMENT_COUNT / 2)
    assert_sum(kiln.ops.matmul(tenths, tenths), ELEMENT_COUNT, TENTH * TENTH)


@pytest.mark.parametrize("special_value", [np.inf, np.nan])
def test_infinity_and_nan_propagate_through_blocked_sum(special_value):
    x = np.ones((40_000, 3), "float32")
    x[7] = special_value
    for expression, shape in (("x.sum()", ()), ("x.sum(0)", 3), ("x[:, 0].sum()", ()), ("x.T @ x", (3, 3))):
        np.testing.assert_array_equal(evaluate_expression(expression, x, shape), special_value)


@pytest.mark.parametrize(
    ("expression", "shape", "result_shape"),
    [("x.sum(1)[kiln.block_idx()]", (1, 2**20), ()), ("x.sum(0)", (40_000, 64), 64), ("x @ x.T", (2, 3000), (2, 2))],
)
def test_sums_are_accurate_on_gpu(expression, shape, result_shape):
    y = np.zeros(result_shape, "float32")
    with kiln.Device(GPU_DEVICE):
        parse_kernel("x, y", f"y[...] = {expression}")[1](np.full(shape, TENTH), y)
    assert_sum(y, max(shape), TENTH * TENTH if "@" in expression else TENTH)
