"""Compares directed rounding, packed integers and special functions with exact arithmetic and Python's library."""

import math
import statistics
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from helpers import compile_cuda_kernel, requires_host

pytestmark = requires_host

CUDA_TYPES = {"float32": "float", "float64": "double", "uint32": "unsigned", "int64": "long long"}
DIRECTIONS = ["rd", "ru", "rz"]


def evaluate_expressions(expressions, dtype, *operands):
    """Returns one row for each expression in the operands `x`, `y` and `z`."""
    names, count = "xyz"[: len(operands)], len(operands[0])
    operand_type = CUDA_TYPES[operands[0].dtype.name]
    kernel = compile_cuda_kernel(f"""
        #include <cuda_fp16.h>
        __global__ void k({CUDA_TYPES[dtype]}* out, {", ".join(f"const {operand_type}* {name}s" for name in names)}) {{
          const int t = blockIdx.x;
          {" ".join(f"const auto {name} = {name}s[t];" for name in names)}
          {" ".join(f"out[{i * count} + t] = {expression};" for i, expression in enumerate(expressions))}
        }}""")
    kernel[count, 1](out := np.zeros((len(expressions), count), dtype), *operands)
    return out


def assert_rounded(actual, direction, compare):
    """Asserts that `actual` is an exact value rounded in `direction`. `compare(v)` has the sign of v - exact value."""

    def compare_float(value):
        return compare(Fraction(float(value))) if np.isfinite(value) else float(value)

    sign = 1 if direction == "rd" or (direction == "rz" and compare(Fraction(0)) < 0) else -1
    with np.errstate(over="ignore", under="ignore"):
        neighbor = np.nextafter(actual, type(actual)(sign * np.inf))
    assert sign * compare_float(actual) <= 0 < sign * compare_float(neighbor), (actual, direction)


@pytest.mark.parametrize(("dtype", "letter", "fma"), [("float32", "f", "fmaf"), ("float64", "d", "fma")])
def test_directed_arithmetic(rng, dtype, letter, fma):
    limits = np.finfo(dtype)
    exponents = np.concatenate(
        [rng.integers(-3, 3, (3, 100)), rng.integers(limits.minexp - limits.nmant + 2, limits.maxexp - 1, (3, 200))], 1
    )
    x, y, z = np.ldexp(rng.uniform(1, 2, (3, 300)) * rng.choice([-1, 1], (3, 300)), exponents).astype(dtype)
    x[:10], y[:10], z[10:30] = 3, 0.5, -x[10:30] * y[10:30]
    x[30:32] = y[30:32] = [limits.max, -limits.max]
    comparisons = {
        f"__{letter}add_#(x, y)": lambda v, x, y, _: v - (x + y),
        f"__{letter}sub_#(x, y)": lambda v, x, y, _: v - (x - y),
        f"__{letter}mul_#(x, y)": lambda v, x, y, _: v - x * y,
        f"__{letter}div_#(x, y)": lambda v, x, y, _: v - x / y,
        f"__{letter}rcp_#(x)": lambda v, x, *_: v - 1 / x,
        f"__{letter}sqrt_#(fabs(x))": lambda v, x, *_: v * abs(v) - abs(x),
        f"__{fma}_#(x, y, z)": lambda v, x, y, z: v - (x * y + z),
    }
    cases = [(text, direction) for text in comparisons for direction in DIRECTIONS]
    zeros = [f"__{letter}sub_{direction}(x, x)" for direction in DIRECTIONS]
    rows = evaluate_expressions([text.replace("#", direction) for text, direction in cases] + zeros, dtype, x, y, z)
    operands = [[Fraction(float(value)) for value in values] for values in zip(x, y, z, strict=True)]
    for (text, direction), row in zip(cases, rows, strict=False):
        for actual, values in zip(row, operands, strict=True):
            assert_rounded(actual, direction, lambda v, text=text, values=values: comparisons[text](v, *values))
    assert (np.signbit(rows[-3:]) == [[True], [False], [False]]).all()


def test_directed_conversions(rng):
    x = rng.integers(-(2**63), 2**63, 100) >> rng.integers(0, 60, 100)
    x[:4] = [2**63 - 1, -(2**63), -1, 2**31 - 1]
    conversions = {
        "__ll2float_#(x)": (np.float32, x),
        "__ull2double_#(x)": (np.float64, x.astype(np.uint64)),
        "__int2float_#(x)": (np.float32, x.astype(np.int32)),
        "__double2float_#(x >> 12)": (np.float32, x >> 12),
        "__ll2half_#(x)": (np.float16, x),
        "__float2bfloat16_#(x >> 40)": (ml_dtypes.bfloat16, x >> 40),
    }
    cases = [(text, direction) for text in conversions for direction in DIRECTIONS]
    rows = evaluate_expressions([text.replace("#", direction) for text, direction in cases], "float64", x)
    for (text, direction), row in zip(cases, rows, strict=True):
        dtype, values = conversions[text]
        for actual, value in zip(row.astype(dtype), values.tolist(), strict=True):
            assert_rounded(actual, direction, lambda v, value=value: v - value)


@pytest.mark.parametrize("count", [2, 4])
def test_packed_integers(rng, count):
    signed, unsigned = np.dtype(f"i{4 // count}"), np.dtype(f"u{4 // count}")
    words = rng.choice(np.array([0, 1, 2, 0x7F, 0x80, 0xFF, 0x55], np.uint8), (3, 800)).view(np.uint32)
    (a, b, c), (p, q, _) = words.view(signed).astype(int), words.view(unsigned).astype(int)
    low, high = np.iinfo(signed).min, np.iinfo(signed).max
    unary = {"abs": abs(a), "absss": abs(a).clip(low, high), "neg": -a, "negss": (-a).clip(low, high)}
    binary = {
        "add": a + b,
        "sub": a - b,
        "addss": (a + b).clip(low, high),
        "subss": (a - b).clip(low, high),
        "addus": (p + q).clip(0, 2 * high + 1),
        "subus": (p - q).clip(0),
        "haddu": (p + q) // 2,
        "avgu": (p + q + 1) // 2,
        "avgs": np.sign(a + b) * ((abs(a + b) + 1) // 2),
        "absdiffs": abs(a - b),
        "maxs": np.maximum(a, b),
        "minu": np.minimum(p, q),
        "cmpeq": -1 * (a == b),
        "cmpgts": -1 * (a > b),
        "setleu": p <= q,
    }
    lanes = {f"__v{name}{count}(x)": value for name, value in unary.items()}
    lanes |= {f"__v{name}{count}(x, y)": value for name, value in binary.items()}
    if count == 2:
        lanes["__vimin3_s16x2(x, y, z)"] = np.minimum(np.minimum(a, b), c)
        lanes["__viaddmax_s16x2_relu(x, y, z)"] = np.maximum((a + b).astype(signed), c).clip(0)
    table = {text: value.astype(unsigned).view(np.uint32) for text, value in lanes.items()}
    table[f"__vsadu{count}(x, y)"] = abs(p - q).reshape(-1, count).sum(1)
    if count == 2:
        high_bytes = words[1].view(np.int8).reshape(-1, 4)[:, 2:]
        table["__dp2a_hi(int(x), int(y), int(z))"] = (a.reshape(-1, 2) * high_bytes).sum(1) + words[2]
        table["__vimax3_s32(x, y, z)"] = words.view(np.int32).max(0)
    for row, (text, expected) in zip(evaluate_expressions(table, "uint32", *words), table.items(), strict=True):
        np.testing.assert_array_equal(row, expected.astype(np.uint32), text)


def test_find_nth_set_bit():
    """The first four are the examples of the instruction `fns` in the PTX manual."""
    arguments = ["3, 1", "3, -1", "2, 1", "2, -1", "0, 3", "4, 0", "30, 2"]
    rows = evaluate_expressions([f"__fns(x, {text})" for text in arguments], "uint32", np.full(1, 0xAAAAAAAA, "u4"))
    assert rows[:, 0].tolist() == [3, 3, 3, 1, 5, 2**32 - 1, 2**32 - 1]


def test_inverse_error_functions(rng):
    p = np.concatenate([rng.uniform(0, 1, 100), 10 ** rng.uniform(-300, 0, 100)])
    expressions = ["normcdfinv(x)", "erfcinv(2 * x)", "erfinv(-x)", "erfinvf(x)", "norm4d(x, x, x, x)"]
    quantile, erfcinv, erfinv, erfinvf, norm = evaluate_expressions(expressions, "float64", np.append(p, [0, 1, 2]))
    expected = np.array([statistics.NormalDist().inv_cdf(value) for value in p])
    np.testing.assert_allclose(quantile, np.append(expected, [-np.inf, np.inf, np.nan]), 2e-15)
    np.testing.assert_allclose(erfcinv[:-3], -expected / math.sqrt(2), 2e-15)
    np.testing.assert_allclose([math.erf(value) for value in erfinv[:-1]], -np.append(p, [0, 1]), 1e-15)
    np.testing.assert_allclose(erfinvf[:100], -erfinv[:100], 1e-4)
    np.testing.assert_allclose(norm[:-3], 2 * p, 1e-15)


def test_scaled_complementary_error_function():
    x = np.append(np.arange(-20, 26.5, 0.25), 1e10)
    expected = [math.exp(value**2) * math.erfc(value) for value in x[:-1]] + [1e-10 / math.sqrt(math.pi)]
    np.testing.assert_allclose(evaluate_expressions(["erfcx(x)"], "float64", x)[0], expected, 2e-15)


def test_half_operators():
    x, y = np.array([[1.5, -2, np.nan, 0.25], [1.5, 3, 1, np.nan]], np.float32)
    table = {
        "+half(x) * half(y)": x * y,
        "__hgeu(half(x), half(y))": ~(x < y),
        "__hmax_nan(half(x), half(y))": np.maximum(x, y),
        "__hfma_relu(half(x), half(y), half(1))": np.maximum(x * y + 1, 0),
        "half2(x, 1) != half2(y, 2)": x != y,
        "[=] { half h = x; h++; return ++h; }()": x + 2,
    }
    np.testing.assert_array_equal(evaluate_expressions(table, "float32", x, y), list(table.values()))


def test_shuffles_without_sync_and_vector_atomics():
    source = """
        #include <new>
        __global__ void k(float4* sums, int* y) {
          atomicAdd(sums, make_float4(1, 2, threadIdx.x, __shfl_down(1.0f * threadIdx.x, 1)));
          new (y + 2 * threadIdx.x) int[2]{__shfl_xor(int(threadIdx.x), 3), __popc(__ballot(threadIdx.x < 5))};
        }"""
    compile_cuda_kernel(source)[1, 32](sums := np.zeros(4, np.float32), y := np.zeros((32, 2), np.int32))
    assert sums.tolist() == [32, 64, 496, 527]
    assert y.tolist() == [[lane ^ 3, 5] for lane in range(32)]


def test_program_may_define_an_intrinsic():
    source = "__device__ float erfinvf(float x) { return 7; }\n__global__ void k(float* y) { *y = erfinvf(*y); }"
    compile_cuda_kernel(source)[1, 1](y := np.zeros(1, np.float32))
    assert y == 7
