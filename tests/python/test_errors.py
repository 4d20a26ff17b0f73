"""Each invalid kernel or launch raises a specific error, and does not abort the process."""

import re

import numpy as np
import pytest
from helpers import parse_kernel, requires_host

import kiln

X = np.zeros((4, 4), "f")


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("try: pass\nfinally: pass", "unsupported-syntax", "with `if`"),
        ("with x: pass", "unsupported-syntax", "with"),
        ("f = lambda: 1", "unsupported-syntax", "kiln.jit"),
        ("d = {}", "unsupported-syntax", "tuple"),
        ("import os", "unsupported-syntax", "import"),
        ("yield 1", "unsupported-syntax", "yield"),
        ("x[0] = (1 +", "syntax", "("),
        ("x[0] = y", "undefined-name", "`y`"),
        ("x[0] = kiln.expp(1)", "undefined-name", "kiln.expp"),
        ("x[0] = a; a = 1", "unbound-name", "`a`"),
        ("x.shapes", "unknown-attribute", "shapes"),
        ("x[0, 0, 0] = 1", "too-many-indices", "3 indices"),
        ("kiln.copy_in(x, [0], [4, 4])", "wrong-rank", "`x` has 2 axes"),
        ("kiln.copy_in(x, [0, 0], x.shape)", "not-constant", "shape of a tile"),
        ("kiln.copy_in(x, [0, 0])", "wrong-arguments", "`shape`"),
        ("x[0.5] = 1", "wrong-type", "integer"),
        ("x[:] = x & x", "wrong-type", "float32"),
        ("if x > 0: pass", "ambiguous-truth", "kiln.any"),
        ("kiln.zeros(3) + kiln.zeros(4)", "shape-mismatch", "(3,) and (4,)"),
        ("kiln.zeros(3)[3]", "index-out-of-range", "extent is 3"),
        ("x.astype('complex64')", "unknown-dtype", "complex64"),
        ("kernel(x)", "nesting-too-deep", "`kernel`"),
        ("kiln.copy_in(x, [0, 0], [2**15, 2**14])", "tile-too-large", "268435456"),
        ("kiln.zeros([1] * 9)", "too-many-axes", "8"),
        ("x[0] = " + "(" * 100_000 + "1" + ")" * 100_000, "nesting-too-deep", "64"),
        ("x[0] = 1" + " + x[0]" * 100_000, "nesting-too-deep", "400"),
        ("".join(" " * i + "if x[0, 0]:\n" for i in range(70)) + " " * 70 + "pass", "nesting-too-deep", "64"),
        ("for i in [0] * 999:\n for j in [0] * 999:\n  x[i, j] = 1", "kernel-too-large", "200000"),
    ],
    ids=lambda value: value[:24],
)
def test_compile_errors(body, kind, message):
    with pytest.raises(kiln.CompileError, match=re.escape(message)) as raised:
        parse_kernel("x", body)(X)
    assert raised.value.kind == kind
    assert raised.value.line > 1


KERNEL = parse_kernel("x, n: int", "x[0, 0] = n")


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (lambda: KERNEL(X), "`kernel(x, n)` needs a value for `n`"),
        (lambda: KERNEL(X, 1, 2), "takes 2 arguments, but got 3"),
        (lambda: KERNEL(X, m=2), "has no parameter `m`"),
        (lambda: KERNEL(X, 1, n=2), "got `n` twice"),
        (lambda: KERNEL(X, 1.5), "`n` is int64, which cannot hold 1.5"),
        (lambda: KERNEL(X, 2**70), "more than 64 bits"),
        (lambda: KERNEL(X, X), "`n` must be a number"),
        (lambda: KERNEL([[1.0]], 1), "annotate the parameter with `kiln.ConstExpr`"),
        (lambda: KERNEL({}, 1), "a Python `dict`"),
        (lambda: KERNEL(X.astype("complex64"), 1), "the array for `x` has dtype complex64"),
        (lambda: KERNEL(X.astype(">f4"), 1), "byte order"),
        (lambda: KERNEL(X.astype(object), 1), "has dtype object"),
        (lambda: KERNEL(np.zeros([1] * 9), 1), "rank 9; the maximum rank is 8"),
        (lambda: KERNEL[-1](X, 1), "negative"),
        (lambda: KERNEL[2**40, 2**40](X, 1), "2**48 blocks"),
        (lambda: KERNEL[1.5](X, 1), "must consist of integers"),
        (lambda: KERNEL["2"](X, 1), "must consist of integers"),
        (lambda: KERNEL[1, 1, 1, 1](X, 1), "one to three axes"),
    ],
)
@requires_host
def test_launch_errors(launch, message):
    with pytest.raises(kiln.LaunchError, match=re.escape(message)):
        launch()


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("x[0] = x[1, :n]", "shape-mismatch"),
        ("t = kiln.zeros((n << 30, n << 30)); t[n, n] = 1; x[0, 0] = t[n, 2 * n]", "out-of-memory"),
        ("for i in range(0, 4, n - 3): pass", "zero-step"),
        ("assert n > 3", "assertion-failed"),
    ],
)
def test_kernel_errors(device, body, kind):
    with pytest.raises(kiln.KernelError) as raised:
        parse_kernel("x, n", body)[4](X, 3)
    assert (raised.value.kind, raised.value.line) == (kind, 2)


def test_maximum_expression_length_and_nesting_compile():
    y = np.ones(20, "f")
    loop_headers = "".join(" " * i + f"for i{i} in range(n):\n" for i in range(60))
    parse_kernel("y, n", loop_headers + " " * 60 + "y[:] = y" + " + y" * 390)(y, 1)
    assert (y == 391).all()
