"""Automatic scheduling of loop kernels: the chosen schedules, and results at sizes that use threads and vectors."""

import textwrap

import loop_kernels
import numpy as np
import pytest
from helpers import copy_with_layout, parse_kernel, requires_host, run_python

import kiln


def format_auto_schedule(kernel, *arguments):
    s = kiln.Schedule(kernel.specialize(*arguments))
    s.auto_schedule("cpu")
    return str(s)


def check_against_unscheduled(kernel, *arguments, rtol=0):
    """Compares with the unscheduled loops, which test_random_schedules.py compares with the interpreter."""
    results = []
    for func in (kiln.Schedule(kernel.specialize(*arguments)).func(), kernel):
        copies = [argument.copy("K") if isinstance(argument, np.ndarray) else argument for argument in arguments]
        func(*copies)
        results.append([argument for argument in copies if isinstance(argument, np.ndarray)])
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol)


# Each kernel body, over matrices `x` and `y` and vectors `u` and `ids`, and a substring of its expected schedule.
PROGRAMS = {
    "total": (
        """
        t = 0
        for i in range(n):
            for j in range(m):
                t += x[i, j] * j
        u[0] = t
        """,
        'bind="cpu"',
    ),
    "column sums": (
        """
        for i in range(n):
            for j in range(m):
                u[j] += x[i, j]
        """,
        "vectorize",
    ),
    "maximum by if": (
        """
        t = x[0, 0]
        for i in range(n):
            for j in range(m):
                if x[i, j] > t:
                    t = x[i, j]
        u[0] = t
        """,
        "vectorize",
    ),
    "histogram": (
        """
        for i in range(n):
            for j in range(m):
                u[(x[i, j] * j) % m] += 1
        """,
        'bind="cpu"',
    ),
    "scatter rows": (
        """
        for i in range(n):
            for j in range(m):
                y[ids[i], j] += x[i, j]
        """,
        "vectorize",
    ),
    "gather rows": (
        """
        for i in range(n):
            for j in range(m):
                y[i, j] = x[ids[i], j]
        """,
        "vectorize",
    ),
    "transpose": (
        """
        for i in range(min(n, m)):
            for j in range(min(n, m)):
                y[j, i] = x[i, j]
        """,
        "_outer",
    ),
    "recurrence": (
        """
        for j in range(m):
            for i in range(1, n):
                y[i, j] = y[i - 1, j] * 3 + x[i, j]
        """,
        "vectorize",
    ),
    "clamped": (
        """
        for i in range(n):
            for j in range(m):
                for d in range(-2, 3):
                    y[i, j] += x[i, min(max(j + d, 0), m - 1)] * d
        """,
        "vectorize",
    ),
    "periodic": (
        """
        for i in range(n):
            for j in range(m):
                y[i, j] = x[i, (j - 1) % m] - x[(i + 1) % n, j]
        """,
        "vectorize",
    ),
    "border": (
        """
        for i in range(n):
            for j in range(m):
                if i == 0 or j == 0 or j == m - 1:
                    y[i, j] = 9
                else:
                    y[i, j] = x[i - 1, j - 1] + x[i, j + 1]
        """,
        "vectorize",
    ),
    "escape time": (
        """
        for i in range(n):
            for j in range(m):
                v, steps = x[i, j] + 20, 0
                while v != 1:
                    v, steps = (v * 3 + 1 if v & 1 else v >> 1), steps + 1
                y[i, j] = steps
        """,
        "vectorize",
    ),
    "triangle": (
        """
        for i in range(min(n, m)):
            for j in range(i):
                u[i] += x[i, j] * x[j, j]
        """,
        'bind="cpu"',
    ),
    "distances": (
        """
        for i in range(n):
            for j in range(min(n, m)):
                for k in range(m):
                    y[i, j] += abs(x[i, k] - x[j, k])
        """,
        "vectorize",
    ),
    "two matmuls": (
        """
        h = kiln.zeros((n, 24), 'int32')
        for i in range(n):
            for j in range(24):
                for k in range(m):
                    h[i, j] += x[i, k] * x[j % n, k]
            for o in range(m):
                for j in range(24):
                    y[i, o] += max(h[i, j], 0) * x[j % n, o]
        """,
        "kiln.matmul",
    ),
    "shared scratch": (
        """
        t = kiln.zeros(m, 'int32')
        for i in range(n):
            for j in range(m):
                t[j] = x[i, j] * 2
            for j in range(m):
                y[i, j] = t[m - 1 - j]
        """,
        'x.shape[0], independent=True, bind="cpu"',
    ),
    "rows of tiles": (
        """
        for i in range(n):
            y[i] = x[i] - kiln.max(x[i])
        """,
        'bind="cpu"',
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_auto_schedule_preserves_results(rng, name):
    body, expected_text = PROGRAMS[name]
    kernel = parse_kernel("x, y, u, ids", "n, m = x.shape" + textwrap.dedent(body))
    for (n, m), layout in (
        ((301, 157), "contiguous"),
        ((1, 1), "contiguous"),
        ((9001, 3), "contiguous"),
        ((70, 90), "transposed"),
    ):
        x, y = (copy_with_layout(rng.integers(-9, 10, (n, m), "int32"), layout) for _ in range(2))
        arguments = x, y, rng.integers(-9, 10, m, "int32"), rng.integers(0, n, n)
        check_against_unscheduled(kernel, *arguments)
    assert expected_text in format_auto_schedule(kernel, *[np.ascontiguousarray(argument) for argument in arguments])


def test_benchmark_kernels_are_scheduled(rng):
    def sample_normal(*shape):
        return rng.standard_normal(shape, "f")

    starts = np.concatenate([[0], rng.poisson(3, 500).cumsum()])
    sparse_arguments = (
        starts,
        rng.integers(0, 90, starts[-1]),
        sample_normal(starts[-1]),
        sample_normal(90, 107),
        sample_normal(500, 107),
    )
    cases = [
        (loop_kernels.matmul, "kiln.matmul", [sample_normal(101, 530), sample_normal(530, 75), sample_normal(101, 75)]),
        (
            loop_kernels.conv2d,
            "vectorize",
            [sample_normal(2, 5, 21, 45), sample_normal(13, 5, 3, 3), sample_normal(2, 13, 19, 43)],
        ),
        (loop_kernels.stencil, "vectorize", [sample_normal(700, 523), sample_normal(698, 521)]),
        (loop_kernels.blur, "blur_x: kiln.Var[(18,", [sample_normal(205, 301), sample_normal(203, 299)]),
        (loop_kernels.sparse_times_dense, "vectorize", sparse_arguments),
        (loop_kernels.histogram, 'bind="cpu"', [sample_normal(100_003), np.ones(37, "int32"), -2.0, 2.0]),
        (loop_kernels.window_attention, "vectorize", [*(sample_normal(3, 99, 27) for _ in range(4)), 7]),
    ]
    for kernel, expected_text, arguments in cases:
        assert expected_text in format_auto_schedule(kernel, *arguments)
        check_against_unscheduled(kernel, *arguments, rtol=2e-4)


def test_large_reduction_target_uses_atomics(rng):
    kernel = parse_kernel(
        "x, ids, y",
        "for i in range(len(x)):\n    v = x[i]\n    while v > 1:\n        v = v // 2\n    y[ids[i]] += v + 1",
    )
    arguments = rng.integers(0, 99, 3000), rng.integers(0, 5, 3000), np.zeros(5_000_000, "int64")
    s = kiln.Schedule(kernel.specialize(*arguments))
    s.parallelize("i")
    assert ("atomic_add" in s.func().source("cpu")) == (kiln.thread_count() > 1)
    s.func()(*arguments)
    np.testing.assert_array_equal(arguments[2][:5], np.bincount(arguments[1], np.minimum(arguments[0], 1) + 1))


def test_sums_preserve_negative_zero():
    kernel = parse_kernel(
        "x, y",
        "for i in range(len(y)):\n    for j in range(len(x)):\n        if x[j] > i:\n            y[i] += x[j] * 0",
    )
    y = np.full(40, -0.0, "f")
    kernel(np.arange(20, dtype="f"), y)
    np.testing.assert_array_equal(np.signbit(y), np.arange(40) >= 19)
    parse_kernel("x, y", "for i in range(len(x)):\n    y[0] += x[i]")(y[19:].copy(), y[-1:])
    assert np.signbit(y[-1])


def test_guarded_access_may_violate_hoisted_bounds_check():
    kernel = parse_kernel("x, y", "for i in range(len(x)):\n    if x[i] > 0:\n        y[i] = x[i]")
    x, y = np.array([1, 2, 0, 0]), np.zeros(2, int)
    kernel(x, y)
    assert [*y] == [1, 2]
    with pytest.raises(kiln.KernelError, match="index 2 is out of range for axis 0 of `y`"):
        kernel(x + 1, y)


def test_dead_element_is_still_bounds_checked():
    body = """
    n = len(x)
    t = kiln.zeros(n, 'int64')
    for i in range(n):
        t[i] = x[i + 1]
    for i in range(n - 1):
        y[i] = t[i]
    """
    with pytest.raises(kiln.KernelError, match="index 9 is out of range"):
        parse_kernel("x, y", body)(np.zeros(9, int), np.zeros(9, int))


@requires_host
def test_wide_matmul_result_is_not_materialized(tmp_path):
    script = '''
nearest = kiln.parse("""
def nearest(q, table, best):
    for i in range(len(q)):
        for j in range(len(table)):
            dot = 0.0
            for k in range(8):
                dot += q[i, k] * table[j, k]
            best[i] = max(best[i], dot)
""")
nearest(np.ones((192, 8), "f"), np.ones((10**6, 8), "f"), best := np.zeros(192, "f"))
# `ru_maxrss` would include the peak of the parent process.
peak_kilobytes = next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line)
print(best.min(), peak_kilobytes < 400_000)
'''
    assert run_python(tmp_path, script, KILN_NUM_THREADS="2") == "8.0 True\n"


def test_intermediate_larger_than_memory_is_shrunk():
    body = """
    t = kiln.zeros((n, n), 'int64')
    for i in range(n):
        for j in range(i, i + 1):
            t[i, j] += i
            y[i] = t[i, j]
    """
    y = np.zeros(10**6, int)
    parse_kernel("y, n", body)(y, len(y))
    np.testing.assert_array_equal(y, np.arange(len(y)))


@pytest.mark.parametrize("body", ["t += i ^ 5", "v = i\n        while v != -1:\n            v = v & 7\n        t += v"])
@requires_host
def test_sigint_interrupts_vector_loop(tmp_path, body):
    text = f"def spin(y, n):\n    t = 0\n    for i in kiln.range(n, vectorize=True):\n        {body}\n    y[0] = t"
    script = f"""
import os, signal, threading
kernel = kiln.parse({text!r})
kernel(np.zeros(1, int), 0)
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    kernel(np.zeros(1, int), 2**60)
except KeyboardInterrupt:
    print("stopped")
"""
    assert run_python(tmp_path, script) == "stopped\n"


@pytest.mark.parametrize(
    ("start", "update"),
    [
        ("x[0]", "t += x[i] + 1"),
        ("x[0]", "t += x[i] - x[i]"),
        ("x[0]", "t *= x[i] - x[i]"),
        ("x[0]", "t *= x[i] * 0 + 1"),
        ("x[0] > 99", "t |= x[i] == x[i]"),
        ("x[0] < 99", "t &= x[i] < x[i]"),
        ("x[0] < 99", "t &= x[i] <= x[i]"),
    ],
)
@pytest.mark.parametrize("count", [0, 5, 100_003])
def test_constant_folded_reduction_update(rng, start, update, count):
    kernel = parse_kernel("x, y, n", f"t = {start}\nfor i in range(n):\n    {update}\ny[0] = t")
    check_against_unscheduled(kernel, rng.integers(1, 10, count + 1, "int32"), np.zeros(1, "int32"), count)
