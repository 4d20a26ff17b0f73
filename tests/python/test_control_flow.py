"""Scalar control flow, compile-time values and function calls."""

import numpy as np
import numpy_model
import pytest
from helpers import parse_kernel, requires_host

import kiln

PROGRAMS = {
    "while": """
        steps = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        y[0] = steps
    """,
    "break and continue": """
        for i in range(x.shape[0]):
            if x[i] % 2:
                continue
            elif i > n:
                break
            y[i] = i
        y[-1] = i
    """,
    "nested loops": """
        for i in range(n, 0, -3):
            for j in range(i % 4):
                y[i] += x[j] * j
    """,
    "early return": """
        for i in range(30):
            for j in range(30):
                y[i] += 1
                if i * j > n:
                    return
    """,
    "swap": """
        a, b = 0, 1
        for _ in range(n):
            a, b = b, a + b
        y[0] = a
    """,
    "short circuit": """
        for i in range(60):
            if i < len(x) and x[i] > 3 or i == 50:
                y[0] += 1
        y[1] = 0 < n < 100 and not n == 5
    """,
    "iteration": """
        for i, (a, b) in enumerate(zip(x, reversed(x))):
            y[i] = max(a, b) - min(a, 3)
        for row in x.reshape(4, -1):
            y[0] += sum(row)
    """,
    "run-time local": """
        t = kiln.zeros((n, 3), "int64")
        for i in range(n):
            t[i, i % 3] += x[i]
        y[:3] = t.sum(axis=0)
    """,
    "view sees writes": """
        part = y[5:n]
        y[6] = 9
        part[2:] = part[1]
    """,
    "lists": """
        weights = [2 * k for k in range(4) if k != 1]
        for k, weight in enumerate(weights + [n]):
            y[k] = weight * len(weights)
    """,
    "carried tile": """
        total = kiln.zeros((8,), "int64")
        for i in kiln.range(0, 40, 8, parallel=True):
            total = total * 2 + kiln.copy_in(x, [i], [8])
        y[:8] = total
    """,
    "huge step": """
        for i in range(2**63 - 10, 2**63 - 1, n):
            y[0] += 1
        for i in range(5, -(2**63), -(2**62)):
            y[1] += 1
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_control_flow_matches_python(device, rng, name):
    x, y, expected = rng.integers(0, 10, 40), np.zeros(40, "int64"), np.zeros(40, "int64")
    text = "def kernel(x, y, n):" + PROGRAMS[name]
    numpy_model.run_kernel(text, [1], x, expected, 27)
    func = kiln.parse(text).specialize(x, y, 27)
    for variant in (func, kiln.Func(str(func))):
        y[:] = 0
        variant(x, y, 27)
        np.testing.assert_array_equal(y, expected)


@kiln.jit
def find_index(x, value):
    for i in range(len(x)):
        if x[i] == value:
            return i, True
    return -1, False


@kiln.jit
def double(t):
    return t * 2


@kiln.jit
def apply_function(
    x, y, function: kiln.ConstExpr, repeat_count: kiln.ConstExpr[int] = 1, *, bias=None, dtype: kiln.ConstExpr = "int32"
):
    t = x.astype(dtype)
    for _ in kiln.static_range(repeat_count):
        t = function(t)
    if bias is not None:
        t = t + bias
    y[:] = t


def test_calls_return_tuples(device):
    @kiln.jit
    def search(x, y):
        y[0], y[1] = find_index(x, 7)
        y[2], y[3] = find_index(value=70, x=x[::-1])

    y = np.zeros(4, "int64")
    search(np.arange(5, 10), y)
    assert y.tolist() == [2, 1, -1, 0]


def test_keywords_defaults_and_none(device):
    x, y = np.arange(3) + 0.5, np.zeros(3)
    apply_function(x, y, double)
    assert y.tolist() == [0, 2, 4]
    apply_function(x, repeat_count=3, function=double, y=y, bias=x)
    assert y.tolist() == [0.5, 9.5, 18.5]
    apply_function(x, y, kiln.square, bias=1, dtype=np.float32)
    assert y.tolist() == [1.25, 3.25, 7.25]


@pytest.mark.parametrize("dtype", ["int8", kiln.int8, np.int8, np.dtype("int8")], ids=repr)
def test_dtype_spellings(dtype):
    y = np.zeros(1)
    apply_function(np.array([100]), y, double, dtype=dtype)
    assert y[0] == -56


def test_untaken_constexpr_branch_is_not_compiled():
    kernel = parse_kernel("y, mode: kiln.ConstExpr", "if mode == 'set':\n    y[0] = 1\nelse:\n    y[0, 0] = missing")
    y = np.zeros(1)
    kernel(y, "set")
    assert y[0] == 1
    with pytest.raises(kiln.CompileError, match="`missing` is not defined"):
        kernel(y, "other")


@pytest.mark.parametrize("grid", [(3, 4, 2), [3, 4, 2.0], lambda p: (3, p["y"].shape[1], np.int64(p["depth"]))])
def test_grids(device, grid):
    kernel = parse_kernel(
        "y, depth=2", "y[kiln.block_idx(), kiln.block_idx(1), kiln.block_idx(axis=2)] += kiln.block_num(1)"
    )
    y = np.zeros((3, 4, 2))
    kernel[grid](y)
    assert (y == 4).all()


def test_print(device, capsys):
    kernel = parse_kernel(
        "x", "print('block', kiln.block_idx(), f'of {kiln.block_num()}:', x[0, 0], x > 1, end='%s \"\\n')"
    )
    kernel[2](np.array([[0.5, 2], [3, 0]], "float16"))
    line = 'of 2: 0.5 [[False True]\n [True False]]%s "\n'
    assert capsys.readouterr().out == f"block 0 {line}block 1 {line}"


@requires_host
def test_tile_assert_reports_first_failure(device):
    kernel = parse_kernel("x", "assert x < 50, f'{x} is \"too\" large */'")
    kernel(np.arange(50))
    with pytest.raises(kiln.KernelError, match=r'50 is "too" large \*/'):
        kernel(np.arange(70))


def test_identifiers_reserved_in_cpp():
    kernel = parse_kernel(
        "new, f32, worker, KILN_LIBM, __x",
        "auto = grid = f32 + worker; 和 = KILN_LIBM * __x; new[0] = auto * grid + 和",
    )
    y = np.zeros(1)
    kernel(y, 1, 2, 3, 4)
    assert y[0] == 21
