import pickle

import numpy as np
import pytest

import kiln


def run_with_pickled_copy(func, *arrays):
    for variant in (func, pickle.loads(pickle.dumps(func))):
        arrays[-1].fill(1)
        variant(*arrays)
    return arrays[-1]


def test_padded_load_with_accelerator_annotations(device, rng):
    x = kiln.placeholder((3, 5, 1, 16), "int32", name="x")
    padded = kiln.pad(x, [1, 1, 0, 0], [1, 1, 0, 0], name="padded")
    shifted = kiln.compute(padded.shape, lambda *i: padded[i] >> 0, name="shifted")
    y = kiln.compute(padded.shape, lambda *i: shifted[i].astype("int8"), name="y")
    s = kiln.Schedule(kiln.func([x, y], name="padded_load"))
    for tensor, pragma in ((padded, "dma_copy"), (shifted, "alu")):
        s.set_scope(tensor, "acc")
        s.pragma(tensor.axis[0], pragma)
    s.pragma(y.axis[0], "dma_copy")
    assert str(s.func()).count('"acc"') == str(s.func()).count('pragma="dma_copy"') == 2
    array = rng.integers(-300, 300, x.shape, "int32")
    expected = np.pad(array, [(1, 1), (1, 1), (0, 0), (0, 0)]).astype("int8")
    np.testing.assert_array_equal(run_with_pickled_copy(s.func(), array, np.empty(y.shape, "int8")), expected)


def test_scheduled_matmul_with_symbolic_extents(device, rng):
    a, b = kiln.placeholder(("m", "k"), name="a"), kiln.placeholder(("k", "n"), name="b")
    k = kiln.reduce_axis(a.shape[1])
    c = kiln.compute(("m", "n"), lambda i, j: kiln.sum(a[i, k] * b[k, j], axis=k), name="c")
    s = kiln.Schedule(kiln.func([a, b, c]))
    s.reorder([c.axis[0], k, c.axis[1]])
    s.vectorize(c.axis[1])
    x, y = rng.standard_normal((7, 9), "f"), rng.standard_normal((9, 19), "f")
    for func in (kiln.func([a, b, c]), s.func()):
        np.testing.assert_allclose(run_with_pickled_copy(func, x, y, np.empty((7, 19), "f")), x @ y, atol=1e-5)
        with pytest.raises(kiln.LaunchError, match="`a` binds k = 9"):
            func(x, y[:8], np.empty((7, 19), "f"))


def test_padded_convolution_reduces_over_multiple_axes(device, rng):
    x, w = kiln.placeholder(("h", "w"), "int32"), kiln.placeholder((3, 3), "int32")
    padded, p, q = kiln.pad(x, [1, 1], pad_value=2), kiln.reduce_axis(3, "p"), kiln.reduce_axis(3, "q")
    y = kiln.compute(x.shape, lambda i, j: kiln.sum(padded[i + p, j + q] * w[p, q], axis=(p, q)))
    image, weights = rng.integers(-9, 9, (19, 21), "int32"), rng.integers(-9, 9, (3, 3), "int32")
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, constant_values=2), (3, 3))
    s = kiln.Schedule(kiln.func([x, w, y]))
    s.inline(padded)
    for func in (kiln.func([x, w, y]), s.func()):
        np.testing.assert_array_equal(
            run_with_pickled_copy(func, image, weights, image * 0), (windows * weights).sum((2, 3))
        )


def test_softmax_shares_one_axis_between_reductions(device, rng):
    x, k = kiln.placeholder((5, 37)), kiln.reduce_axis(37)
    row_max = kiln.compute(5, lambda i: kiln.max(x[i, k], axis=k))
    y = kiln.compute(x.shape, lambda i, j: kiln.exp(x[i, j] - row_max[i]) / kiln.sum(kiln.exp(x[i, k] - row_max[i]), k))
    array = rng.standard_normal(x.shape, "f")
    np.testing.assert_allclose(
        run_with_pickled_copy(kiln.func([x, y]), array, array * 0), np.exp(array) / np.exp(array).sum(1)[:, None], 1e-5
    )


def test_nested_reductions_to_scalar(device, rng):
    x, i, j = kiln.placeholder((4, 6), "int8"), kiln.reduce_axis(4, "i"), kiln.reduce_axis(6, "j")
    y = kiln.compute((), lambda: kiln.min(kiln.sum(x[i, j], axis=j), axis=i) + kiln.max(x[0, j], axis=j))
    array = rng.integers(-128, 128, x.shape, "int8")
    expected = array.sum(1, dtype="int8").min(keepdims=True) + array[0].max()
    assert y.dtype == "int8"
    assert run_with_pickled_copy(kiln.func([x, y]), array, np.empty((), "int8")) == expected


@pytest.mark.parametrize(
    "formula",
    ["v // 3 - v % 3", "2 - v", "-v / 4", "(v > 0) & (v != 3)", "abs(v) ** 2", "np.int16(3) * v", "~v << 1",
     "kiln.where(v < 0, v, 1)", "kiln.maximum(v, 2)", "kiln.clip(v, -1, 1)"],
)  # fmt: skip
def test_formulas_match_numpy(device, formula):
    x, array = kiln.placeholder(9, "int8"), np.arange(-4, 5, dtype="int8")
    y = kiln.compute(9, lambda i: eval(formula, {"v": x[i], "kiln": kiln, "np": np}))
    expected = eval(formula, {"v": array, "kiln": np, "np": np})
    assert y.dtype == expected.dtype.name.replace("float64", "float32")
    np.testing.assert_array_equal(run_with_pickled_copy(kiln.func([x, y]), array, np.empty(9, y.dtype)), expected)


def test_mask_guards_read(device):
    x = kiln.placeholder("n", "int64")
    y = kiln.compute("n", lambda i: kiln.gather(x, i - 1, mask=i > 0, other=7))
    assert [*run_with_pickled_copy(kiln.func([x, y]), np.arange(3), np.arange(3))] == [7, 0, 1]


def test_bounds_error_reports_formula_location(device):
    x = kiln.placeholder("n", name="x")
    y = kiln.compute("n", lambda i: x[i + 1])
    with pytest.raises(kiln.KernelError, match=r"(?s)index 4 is out of range for axis 0 of `x`.*x\[i \+ 1\]") as raised:
        kiln.func([x, y])(np.zeros(4, "f"), np.zeros(4, "f"))
    assert raised.value.file == __file__


def test_computed_output_extent_is_checked(device):
    x = kiln.placeholder("n", name="x")
    func = kiln.func([x, kiln.compute(x.shape[0] - 1, lambda i: x[i + 1] - x[i], "steps")])
    assert [*run_with_pickled_copy(func, np.arange(4, dtype="f") ** 2, np.zeros(3, "f"))] == [1, 3, 5]
    with pytest.raises(kiln.KernelError, match="`steps` must have extent 3, but it has 4"):
        func(np.zeros(4, "f"), np.zeros(4, "f"))


X, K = kiln.placeholder((4, 4), name="x"), kiln.reduce_axis(4)


def double_repeatedly(value, repeat_count):
    for _ in range(repeat_count):
        value = value + value
    return value


@pytest.mark.parametrize(
    ("build_invalid", "message"),
    [
        (lambda: kiln.compute(4, lambda i: X[i]), "has 2 axes"),
        (lambda: kiln.compute(4, lambda i, j: X[i, j]), "must take 1"),
        (lambda: kiln.compute(4, lambda i: X[i, K]), "index `k`"),
        (lambda: kiln.compute(4, lambda i: X), "needs its indices"),
        (lambda: kiln.compute(4, lambda i: None), "None"),
        (lambda: kiln.compute(4, lambda i: X[i, 0.5]), "index"),
        (lambda: kiln.compute(4, lambda i: max(X[i, 0], 0)), "kiln.maximum"),
        (lambda: kiln.compute(4, lambda i: kiln.sum(X[i, K], axis=1)), "reduce_axis"),
        (lambda: kiln.compute(4, lambda i: double_repeatedly(X[i, 0], 999)), "compute"),
        (lambda: kiln.compute(-1, lambda i: i), "must be a non-negative integer"),
        (lambda: kiln.placeholder(4, "real"), "not a dtype"),
        (lambda: kiln.placeholder(4, name="a):\n  b("), "is not a valid name"),
        (lambda: kiln.pad(X, [1]), "2 non-negative widths"),
        (lambda: kiln.func([kiln.compute(4, lambda i: X[i, i])]), "`x` is read"),
        (lambda: kiln.func([X]), "computes nothing"),
    ],
)
def test_invalid_expressions_are_rejected(build_invalid, message):
    with pytest.raises(kiln.CompileError, match=message):
        build_invalid()
