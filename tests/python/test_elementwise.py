import numpy as np
import numpy_model
import pytest
from helpers import DTYPES, FLOAT_DTYPES, INTEGER_DTYPES, NUMERIC_DTYPES, check_expression, is_float, sample_array

SHAPE = (3, 37)


def sample_operands(rng, dtype):
    return {"a": sample_array(rng, SHAPE, dtype), "b": sample_array(rng, SHAPE, dtype)}


def stack_expressions(*expressions):
    """Combines `expressions` of one dtype into one expression, so that they need only one compilation."""
    return f"kiln.stack([{', '.join(expressions)}])"


@pytest.mark.parametrize("dtype", NUMERIC_DTYPES)
def test_arithmetic(rng, dtype):
    check_expression(
        rng,
        stack_expressions("a + b", "a - b", "a * b", "-a", "abs(a)", "kiln.maximum(a, b)", "kiln.minimum(a, b)"),
        **sample_operands(rng, dtype),
    )


@pytest.mark.parametrize("dtype", NUMERIC_DTYPES)
def test_floor_division(rng, dtype):
    values = sample_operands(rng, dtype)
    # ml_dtypes handles infinities differently from NumPy's built-in floats.
    reference_values = {name: a.astype("float32") if dtype == "bfloat16" else a for name, a in values.items()}
    expression = stack_expressions("a // b", "a % b", "a // 4", "a % 4", "a // 7", "a % 7")
    check_expression(rng, expression, numpy_model.evaluate(expression, **reference_values), dtype, **values)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_division(rng, dtype):
    check_expression(rng, "a / b", **sample_operands(rng, dtype))
    check_expression(
        rng,
        "a / b",
        ulps=2,
        a=sample_array(rng, (20, 37), dtype, with_edge_cases=False),
        b=sample_array(rng, (20, 1), dtype),
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_comparisons(rng, dtype):
    check_expression(
        rng, stack_expressions("a == b", "a != b", "a < b", "a <= b", "a > b", "a >= b"), **sample_operands(rng, dtype)
    )


@pytest.mark.parametrize("dtype", ["bool", *INTEGER_DTYPES])
def test_bitwise_operators(rng, dtype):
    check_expression(rng, stack_expressions("a & b", "a | b", "a ^ b", "~a"), **sample_operands(rng, dtype))


@pytest.mark.parametrize("dtype", INTEGER_DTYPES)
def test_shifts_and_powers(rng, dtype):
    check_expression(
        rng,
        stack_expressions("a << b", "a >> b", "a << 3", "a >> 3", "a ** (b & 7)", "a ** 2"),
        **sample_operands(rng, dtype),
    )


def test_arithmetic_on_bools(rng):
    check_expression(
        rng,
        stack_expressions("a + b", "a * b", "kiln.maximum(a, b)", "kiln.minimum(a, b)", "abs(a)"),
        **sample_operands(rng, "bool"),
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_where(rng, dtype):
    check_expression(rng, "kiln.where(c, a, b)", c=sample_array(rng, SHAPE[1:], "bool"), **sample_operands(rng, dtype))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize(
    "names", ["exp exp2 sigmoid tanh erf", "log log2 log1p sqrt rsqrt", "sin cos floor ceil round"], ids=lambda s: s[:3]
)
def test_math(rng, names, dtype):
    a = sample_array(rng, SHAPE, dtype)
    expression = stack_expressions(*(f"kiln.{name}(a)" for name in names.split()))
    check_expression(rng, expression, numpy_model.evaluate(expression, a=a.astype("float64")), dtype, ulps=4, a=a)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_float_powers(rng, dtype):
    a, b = sample_operands(rng, dtype).values()
    expression = stack_expressions("a ** b", "a ** 2", "a ** 3")
    expected = numpy_model.evaluate(expression, a=a.astype("float64"), b=b.astype("float64"))
    check_expression(rng, expression, expected, dtype, ulps=4, a=a, b=b)


@pytest.mark.parametrize("target", DTYPES)
@pytest.mark.parametrize("source", DTYPES)
def test_astype(rng, source, target):
    a = sample_array(rng, (53,), source)
    if is_float(source) and target in INTEGER_DTYPES:
        # NumPy's result is undefined for a value outside the range of `target`.
        a = sample_array(rng, (53,), source, with_edge_cases=False)
        a = abs(a) if target.startswith("u") else a
    check_expression(rng, f"a.astype('{target}')", a=a)


@pytest.mark.parametrize("target", ["float16", "bfloat16"])
def test_float64_rounds_once_to_half(rng, target):
    step = 2.0**-10 if target == "float16" else 2.0**-7
    a = np.array([1 + step / 2 + 2.0**-40, 1 + step / 2, 1 + 1.5 * step - 2.0**-40])
    check_expression(rng, f"a.astype('{target}')", np.array([1 + step, 1, 1 + step]), target, a=a)


@pytest.mark.parametrize(
    ("source", "target"),
    [("float32", "int32"), ("uint64", "float64"), ("float16", "uint16"), ("int16", "bfloat16"), ("bool", "uint8")],
)
def test_view(rng, source, target):
    a = sample_array(rng, SHAPE, source, with_edge_cases=False)
    check_expression(rng, f"a.view('{target}')", a=a)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_composites(rng, dtype):
    a = sample_array(rng, SHAPE, dtype)
    check_expression(
        rng, stack_expressions("kiln.sign(a)", "kiln.square(a)", "kiln.clip(a, -2, 3)", "kiln.zeros_like(a)"), a=a
    )
    check_expression(
        rng, stack_expressions("kiln.isnan(a)", "kiln.isinf(a)", "kiln.isfinite(a)", "kiln.logical_not(a)"), a=a
    )


@pytest.mark.parametrize(
    ("left", "right"), [((5, 1), (19,)), ((2, 1, 17), (3, 1)), ((), (33,)), ((1,), (4, 1)), ((), ())]
)
def test_broadcasting(rng, left, right):
    check_expression(rng, "a * b - a", a=sample_array(rng, left, "int32"), b=sample_array(rng, right, "int32"))


@pytest.mark.parametrize("length", [0, 1, 2, 3, 7, 8, 15, 16, 17, 31, 64, 65, 255, 257, 1000, 9001])
def test_vector_tail_lengths(rng, length):
    check_expression(rng, "a * 3 + a[::-1]", a=sample_array(rng, (length,), "int32"))
