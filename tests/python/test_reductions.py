import numpy as np
import numpy_model
import pytest
from helpers import DTYPES, FLOAT_DTYPES, check_expression, is_float, sample_array

import kiln


def evaluate_in_float64(expression, a):
    return numpy_model.evaluate(expression, a=a.astype("float64") if is_float(a.dtype) else a)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axis", [0, 1])
def test_sums(rng, axis, dtype):
    a = sample_array(rng, (19, 41), dtype, with_edge_cases=not is_float(dtype))
    for name in ("sum", "cumsum"):
        expression = f"kiln.{name}(a, axis={axis})"
        # The summation order is unspecified, so the tolerance scales with the summands.
        check_expression(
            rng,
            expression,
            evaluate_in_float64(expression, a),
            dtype if is_float(dtype) else None,
            ulps=4,
            scale=20,
            a=a,
        )


@pytest.mark.parametrize("dtype", DTYPES)
def test_prod(rng, dtype):
    a = rng.choice([1, -1, 2, 0.5], (3, 19)).astype(dtype) if is_float(dtype) else sample_array(rng, (3, 19), dtype)
    check_expression(rng, "kiln.prod(a, axis=1)", a=a)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axis", [0, 1])
def test_min_max_and_argmin_argmax(rng, axis, dtype):
    a = sample_array(rng, (19, 41), dtype, with_edge_cases=False)
    a[:3, :20] = sample_array(rng, (3, 20), dtype)
    for min_function, max_function in (("min", "max"), ("argmin", "argmax")):
        expression = f"kiln.stack([kiln.{min_function}(a, axis={axis}), kiln.{max_function}(a, axis={axis})])"
        check_expression(
            rng, expression, evaluate_in_float64(expression, a), dtype if min_function == "min" else None, a=a
        )


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 2), (1, 2)], ids=str)
def test_axes(rng, axis, keepdims):
    a = sample_array(rng, (3, 5, 21), "int32")
    check_expression(
        rng, f"kiln.sum(a, axis={axis}, keepdims={keepdims}) - a.max(axis={axis}, keepdims={keepdims})", a=a
    )
    if not isinstance(axis, tuple):
        check_expression(rng, f"kiln.argmax(a, axis={axis}, keepdims={keepdims})", a=a)


@pytest.mark.parametrize("shape", [(4, 0), (0, 4), (1, 1), (7, 2), (2, 700), (300, 3)], ids=str)
def test_sizes(rng, shape):
    a = sample_array(rng, shape, "int32")
    check_expression(rng, "kiln.concatenate([a.sum(axis=0), a.sum(axis=1), a.cumsum()])", a=a)


@pytest.mark.parametrize("axis", [0, 1])
def test_any_and_all(rng, axis):
    check_expression(
        rng, f"kiln.stack([kiln.any(a, axis={axis}), kiln.all(~a, axis={axis})])", a=rng.random((23, 37)) < 0.03
    )


@pytest.mark.parametrize("position", [0, 15, 16, 63, 98])
def test_nan_propagates_through_min_and_max(rng, position):
    a = sample_array(rng, (99,), "float32", with_edge_cases=False)
    a[position] = np.nan
    check_expression(rng, "kiln.stack([kiln.max(a), kiln.min(a)])", a=a)


@pytest.mark.parametrize("dtype", DTYPES)
def test_sorting(rng, dtype):
    a = sample_array(rng, (5, 37), dtype)
    check_expression(rng, "kiln.sort(a)", evaluate_in_float64("kiln.sort(a)", a), dtype, a=a)
    check_expression(rng, "kiln.argsort(a, axis=0)", evaluate_in_float64("kiln.argsort(a, axis=0)", a), a=a)


@pytest.mark.parametrize("dtype", DTYPES)
def test_take_along_axis(rng, dtype):
    axis = int(rng.integers(2))
    check_expression(
        rng,
        f"kiln.take_along_axis(a, i, {axis})",
        a=sample_array(rng, (19, 19), dtype),
        i=rng.integers(0, 19, (19, 19)),
    )


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize(
    "expression", ["kiln.softmax(a)", "kiln.softmax(a, axis=0)", "kiln.log_softmax(a)", "a.mean(1)", "a.var(0)"]
)
def test_composites(rng, expression, dtype):
    a = sample_array(rng, (11, 53), dtype, with_edge_cases=False)
    # The tolerance allows for rounding in the subtraction before `exp` and in each addition of a sum.
    check_expression(rng, expression, evaluate_in_float64(expression, a), dtype, ulps=8, scale=1, a=a)


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_matmul_dtypes(rng, dtype):
    a, b = (rng.integers(0, 100, shape).astype(dtype) for shape in [(7, 19), (19, 35)])
    accumulator_dtype = dtype if np.dtype(dtype).itemsize >= 4 else "float32" if is_float(dtype) else "int32"
    check_expression(rng, "a @ b", a.astype(accumulator_dtype) @ b.astype(accumulator_dtype), a=a, b=b)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 1), (1, 1)),
        ((13, 0), (0, 5)),
        ((0, 3), (3, 5)),
        ((25, 700), (700, 130)),
        ((12, 16), (16, 64)),
        ((2, 5, 7), (2, 7, 17)),
        ((3, 1, 5, 7), (2, 7, 3)),
        ((9,), (9, 20)),
        ((6, 9), (9,)),
        ((9,), (9,)),
    ],
    ids=str,
)
def test_matmul_shapes(rng, left, right):
    a, b = (rng.integers(-9, 10, shape).astype("float32") for shape in (left, right))
    check_expression(rng, "a @ b", a=a, b=b)


def test_matmul_with_accumulator_and_producers(rng):
    a, b, c = (rng.integers(-9, 10, shape) for shape in [(14, 21), (50, 21), (14, 50)])
    values = {"a": a.astype("float16"), "b": b.astype("float16"), "c": c.astype("float64")}
    check_expression(
        rng, "kiln.matmul(a + 1, abs(b).T, acc=c, precision='tf32')", c + (a + 1) @ abs(b).T, "float64", **values
    )


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
@pytest.mark.parametrize(("symbol", "reduce"), [("&", np.bitwise_and), ("|", np.bitwise_or)])
@pytest.mark.parametrize("shape", [(100, 1), (1000, 700)])
def test_bitwise_reductions_in_loops(rng, dtype, symbol, reduce, shape):
    x, y = rng.integers(0, 4, shape, dtype) * 9 ^ 0x54, np.zeros(shape[1], dtype)
    body = f"for j in range(len(y)):\n  t = x[0, j]\n  for k in range(len(x)):\n   t {symbol}= x[k, j]\n  y[j] = t"
    for order in "CF":
        kiln.parse(f"def f(x, y):\n {body}")(np.asarray(x, order=order), y)
        np.testing.assert_array_equal(y, reduce.reduce(x))
