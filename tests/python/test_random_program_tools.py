"""Tests of the oracle, the shrinker and the runner for random programs."""

import json
import os
import textwrap
import time

import numpy as np
import pytest
from random_programs.comparison import Outcome, compare_arrays
from random_programs.oracle import run_in_cpython
from random_programs.runner import Options, Worker, format_summary, run_seeds
from random_programs.shrinker import shrink_text
from random_programs.stand_in import UnspecifiedResultError


def run_body(body, x, output_dtype="float64"):
    out = np.zeros(1, output_dtype)
    run_in_cpython("def kernel(x, out):\n" + textwrap.indent(body, "    "), 1, [x, out])
    return out


@pytest.mark.parametrize(
    ("body", "dtype", "expected"),
    [
        ("out[0] = np.zeros(1).itemsize", "int8", 4),
        ("out[0] = (x * 0.5).itemsize", "int64", 4),
        ("out[0] = (x + x.astype('float16')).itemsize", "int64", 2),
        ("out[0] = x[0] / 3", "int64", np.float32(100) / np.float32(3)),
        ("out[0] = x[0] + x[0]", "int8", -56),
        ("out[0] = x[0] // 0 + 7 % 0", "int32", 0),
        ("out[0] = (x @ x)", "int8", 40_000),
        ("out[0] = x[:0].max()", "int8", -128),
        ("t = x.astype('int8'); t[0] = x[0] * 3; out[0] = t[0]", "int32", 44),
        ("total = 1\nfor value in x: total += value\nout[0] = total", "bfloat16", 401),
        ("a = x + 1; b = a; a += 1; out[0] = b[0]", "int32", 102),
    ],
)
def test_oracle_follows_the_language_rules(body, dtype, expected):
    assert run_body(body, np.full(4, 100, dtype))[0] == expected


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("out[0] = x[0] / 3 + 1", UnspecifiedResultError),
        ("out[0] = (x[0] * 3).astype('int8')", UnspecifiedResultError),
        ("while x[0]: pass", UnspecifiedResultError),
        ("i = 0; out[0] = x[i - 1]", IndexError),
        ("out[0] = x[0].astype('int8') + 300", OverflowError),
    ],
)
def test_oracle_raises_for_unspecified_results(body, error):
    with pytest.raises(error):
        run_body(body, np.full(1, 100, "float32"))


@pytest.mark.parametrize(("ulps", "outcome"), [(3, Outcome.AGREE), (9, Outcome.MISMATCH)])
def test_math_functions_are_compared_within_their_bound(ulps, outcome):
    expected = run_body("out[0] = kiln.sqrt(x[0])", np.ones(1, "float32"), complex)
    actual = np.array([1 + ulps * 2.0**-23])
    assert compare_arrays({"approximations": actual}, {"approximations": expected}).outcome == outcome


def test_shrinker_reduces_to_failing_construct():
    text = "def kernel(a, b):\n    a += 1\n    for i in range(3):\n        if b:\n            b = abs(a @ b) + 2\n"
    assert shrink_text(text, lambda candidate: "@" in candidate, 60) == "def kernel(a, b):\n    b = a @ b\n"


def test_worker_survives_a_crash_and_a_hang():
    worker = Worker(timeout=60)
    try:
        assert worker.call(os._exit, 3).outcome == Outcome.CRASH
        assert worker.call(abs, -2) == 2
        worker.timeout = 0.1
        assert worker.call(time.sleep, 60).outcome == Outcome.TIMEOUT
    finally:
        worker.stop()


def test_runner_resumes_from_its_progress_file(tmp_path):
    progress_path = tmp_path / "progress.jsonl"
    previous_records = [
        {"seed": 0, "device": "interpreter", "outcome": "discarded", "reason": "from the previous run"},
        {"seed": 1, "device": "interpreter", "outcome": "crash", "reason": "from the previous run"},
    ]
    progress_path.write_text("\n".join(map(json.dumps, previous_records)) + '\n{"seed": 2, "dev')
    options = Options("interpreter", shrink_timeout=0, coverage_interval=1)
    records = run_seeds(range(4), options, progress_path)
    assert [record["reason"] == "from the previous run" for record in records] == [True, False, False, False]
    assert "IR nodes reached" in format_summary(records)
    assert run_seeds(range(4), options, progress_path) == records
