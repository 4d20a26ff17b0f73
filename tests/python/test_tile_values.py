"""Value semantics of tiles: each kernel must return what CPython returns for the same function."""

import functools

import numpy as np
import pytest
from helpers import COMPILED_DEVICE, GPU_DEVICE, parse_kernel

import kiln


def update_after_read(x, y):
    a = x + 1
    b = a * 2
    a += 1
    y[:] = b + a


def subtract_snapshot(x, y):
    a = x + 1
    old = a.copy()
    a *= 2
    y[:] = a - old


def evaluate_chebyshev(x, y):
    previous, current = x * 0 + 1, x * 1
    for _ in range(len(x)):
        previous, current = current, 2 * x * current - previous
    y[:] = current


def rotate_three_tiles(x, y):
    a, b, c = x + 1, x * 2, x - 3
    for _ in range(len(x)):
        a, b, c = b, c, a
    y[:] = a * 100 + b * 10 + c


def read_scalar_before_update(x, y):
    scale, total = 1, x * 0
    for _ in range(len(x)):
        scaled = x * scale
        scale += 1
        total += scaled * scale
    y[:] = total


def keep_tile_across_inner_loop(x, y):
    a = x + 1
    doubled = a * 2
    for i in range(len(x)):
        a += 1
        y[i] = doubled[i] + a[i]


def swap_indexed_rows(x, y):
    previous, current = np.arange(len(x)), np.zeros(len(x), np.int64)
    for i in range(len(x)):
        current[i] = previous[i] + 1
        previous, current = current, previous
    y[:] = previous * 10 + current


def swap_on_break(x, y):
    a, b = x + 1, x * 3
    for i in range(len(x)):
        a = a + b
        if x[i] > 0:
            a, b = b, a
            break
        b = b - 1
    y[:] = a * 100 + b


def reverse_in_place(x, y):
    a = x + 0
    for _ in range(len(x)):
        a = a[::-1] * 2 + a
    y[:] = a


def overwrite_source_of_snapshot(x, y):
    y[:] = x
    for _ in range(len(x)):
        shifted = y + 1
        y[0] = 7
        y[:] = y + shifted


def grow_extent_after_allocation(x, y):
    length = 1
    for i in range(len(x)):
        row = np.arange(length)
        length = length + 1
        y[i] = row.sum() + length


def keep_last_match(x, y):
    for i in range(len(x)):
        if x[i] < 0:
            last = x[i]
    y[:] = last


def update_alias_in_loop(x, y):
    a = x + 1
    b = a
    for _ in range(len(x)):
        a += 1
    y[:] = b


KERNELS = [
    update_after_read,
    subtract_snapshot,
    evaluate_chebyshev,
    rotate_three_tiles,
    read_scalar_before_update,
    keep_tile_across_inner_loop,
    swap_indexed_rows,
    swap_on_break,
    reverse_in_place,
    overwrite_source_of_snapshot,
    grow_extent_after_allocation,
    keep_last_match,
    update_alias_in_loop,
]
compile_kernel = functools.cache(kiln.jit)


@pytest.mark.parametrize("device_name", [COMPILED_DEVICE, "interpreter", GPU_DEVICE, "npu-sim"])
@pytest.mark.parametrize("function", KERNELS)
def test_kernel_agrees_with_cpython(function, device_name):
    if device_name == "npu-sim" and function is grow_extent_after_allocation:
        pytest.skip("the NPU needs a bound on each tile's extent")
    x = np.array([-2, -1, 0, 1, 2])
    expected, actual = np.zeros((2, len(x)), x.dtype)
    function(x, expected)
    with kiln.Device(device_name):
        compile_kernel(function)(x, actual)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.usefixtures("device")
def test_update_that_folds_to_identity():
    y = np.ones(4, "int32")
    parse_kernel("y, offset: kiln.ConstExpr", "total = kiln.zeros(4, 'int32')\ntotal += offset\ny[:] = total")(y, 0)
    assert y.tolist() == [0] * 4


@pytest.mark.parametrize(
    "body",
    [
        "a = x + 1\nb = a\nfor i in range(n):\n    b += 1\n    b = b * 2\ny[:] = a",
        "a = x + 1\nb = a if n > 0 else x * 2\na += 1\ny[:] = b",
        "a, b = x + 1, x + 2\nfor i in range(n):\n    a[0] = i\n    y[:] += b\n    b = a",
        "a, b = x + 1, x + 2\nfor i in range(n):\n    a += 1\n    y[:] = b\n    b = a",
        "a = x + 1\nb = a.reshape(2, -1)\nfor i in range(n):\n    y[:2] += b[0]\n    a += 1",
        "a = y if n > 0 else x * 2\ny[0] = 1\ny[:] = a + 1",
        "items = [1, 2]\nalias = items\nalias += [3]\ny[0] = len(items)",
        "items = [1, 2]\nrows = [items]\nitems *= 2\ny[0] = len(rows[0])",
    ],
)
def test_write_visible_through_alias_is_rejected(body):
    with pytest.raises(kiln.CompileError) as error:
        parse_kernel("x, y, n", body).specialize(np.zeros(4), np.zeros(4), 1)
    assert error.value.kind == "stale-copy"


@pytest.mark.usefixtures("device")
def test_unshared_list_and_shared_tuple_are_extended():
    y = np.zeros(3)
    parse_kernel("y", "a = [1]\na += [2]\nb = (1,)\nc = b\nc += (2, 3)\ny[0], y[1], y[2] = len(a), len(b), len(c)")(y)
    assert y.tolist() == [2, 1, 3]


def test_reshape_copy_rejects_aliased_output():
    kernel = parse_kernel("x, y", "rows = x.reshape(2, -1)\ny[:2] = rows[1]\ny[2:] = rows[0]")
    x, y = np.arange(4.0), np.zeros(4)
    kernel(x, y)
    assert y.tolist() == [2, 3, 0, 1]
    for launch in (kernel, kiln.Func(str(kernel.specialize(x, y)))):
        with pytest.raises(kiln.LaunchError, match="`y` shares memory with `x`"):
            launch(x, x)


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    "body",
    [
        "if n > 0:\n    v = 5\ny[0] = v",
        "for i in range(n):\n    v = 5\ny[0] = v",
        "for v in range(5, 5 + n):\n    pass\ny[0] = v",
        "for i in range(3):\n    if i == 1 - 2 * (n == 0):\n        v = kiln.full(1, 5.0)\ny[:] = v",
    ],
)
def test_read_of_unbound_name_is_an_error(body):
    kernel, y = parse_kernel("y, n", body), np.zeros(1)
    kernel(y, 1)
    assert y[0] == 5
    with pytest.raises(kiln.KernelError, match="`v` is read") as error:
        kernel(y, 0)
    assert error.value.kind == "unbound-name"


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("body", "compute_expected"),
    [
        (
            "if n > 0:\n    t = x[::-1] * 2\nelse:\n    t = x + 1\ny[:] = t",
            lambda x, n: x[::-1] * 2 if n > 0 else x + 1,
        ),
        (
            "if n > 0:\n    t = x[1:] * 2\nelse:\n    t = x[:-1] * 3\ny[0] = 0\ny[1:] = t",
            lambda x, n: [0, *(x[1:] * 2 if n > 0 else x[:-1] * 3)],
        ),
        (
            "y[:] = 0\nif n > 0:\n    t = x[::n] + 1\nif n > 0:\n    y[::n] = t",
            lambda x, n: np.where(np.arange(7) % n == 0, x + 1, 0) if n > 0 else 0 * x,
        ),
        (
            "y[:] = 0\nif n > 0:\n    t = kiln.full(n, 1.0)\nif n > 0:\n    y[0] = t.sum()",
            lambda x, n: [max(n, 0), 0, 0, 0, 0, 0, 0],
        ),
    ],
)
@pytest.mark.parametrize("n", [-5, 0, 2])
def test_extent_computed_in_branch_is_usable_after_it(body, compute_expected, n):
    x, y = np.arange(7.0), np.ones(7)
    parse_kernel("x, y, n", body)(x, y, n)
    np.testing.assert_array_equal(y, compute_expected(x, n))


def test_extent_loaded_in_branch_is_rejected_after_it():
    kernel = parse_kernel(
        "x, y", "t = x * 1\nif x[0] > 0:\n    t = x[: x[1]] * 2\nelse:\n    t = x * 3\ny[0] = t.sum()"
    )
    with pytest.raises(kiln.CompileError, match="the shape of `t` is computed inside this statement"):
        kernel(np.arange(4), np.zeros(1))
