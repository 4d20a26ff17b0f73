"""Math functions are within 4 ulp."""

import numpy as np
import numpy_model
import pytest
from helpers import parse_kernel

FUNCTIONS = ["exp", "exp2", "log", "log2", "log1p", "sqrt", "rsqrt", "sin", "cos", "tanh", "erf", "sigmoid"]


def compute_max_ulp_error(actual, exact):
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        is_finite = np.isfinite(rounded) & (abs(rounded) < np.finfo(actual.dtype).max)
        np.testing.assert_array_equal(actual[~np.isfinite(rounded)], rounded[~np.isfinite(rounded)])
        return np.max(abs(actual - exact)[is_finite] / np.spacing(abs(rounded[is_finite])))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float32_error_is_within_4_ulp(rng, name):
    bit_pattern_samples = np.arange(0, 2**32, 9973, np.uint64).astype(np.uint32).view(np.float32)
    x = np.concatenate(
        [bit_pattern_samples, *(rng.uniform(-bound, bound, 200_000).astype("f") for bound in (1.5, 5, 150))]
    )
    y = np.empty_like(x)
    parse_kernel("x, y", f"y[:] = kiln.{name}(x)")(x, y)
    with np.errstate(invalid="ignore"):
        assert compute_max_ulp_error(y, numpy_model.evaluate(f"kiln.{name}(x)", x=x.astype("float64"))) <= 4


@pytest.mark.parametrize("name", ["log1p", "sqrt", "sin", "tanh", "erf"])
def test_odd_functions_keep_the_sign_of_zero(name):
    x, y = np.array([0.0, -0.0] * 20, "f"), np.ones(40, "f")
    parse_kernel("x, y", f"y[:] = kiln.{name}(x)")(x, y)
    assert y.tobytes() == x.tobytes()


def test_exact_values():
    x, y = np.arange(-149, 128, dtype="f"), np.empty((3, 277), "f")
    parse_kernel("x, y", "y[0], y[1], y[2] = kiln.exp2(x), kiln.log2(kiln.exp2(x)), kiln.exp(x * 0)")(x, y)
    np.testing.assert_array_equal(y, [2.0 ** x.astype("d"), x, np.ones(277)])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_float_round_trips(rng, dtype):
    convert = parse_kernel("x, y", "y[:] = x")
    halves, floats = np.arange(2**16, dtype="uint16").view(dtype), np.empty(2**16, "f")
    convert(halves, floats)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(floats, halves.astype("f"))
        ties = floats[:-1] / 2 + floats[1:] / 2
        floats = np.concatenate(
            [floats, ties, np.nextafter(ties, 0), rng.integers(0, 2**32, 2**16, "uint32").view("f")]
        )
        halves = np.empty(floats.shape, dtype)
        convert(floats, halves)
        np.testing.assert_array_equal(halves.astype("f"), floats.astype(dtype).astype("f"))
