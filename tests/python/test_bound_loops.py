"""Loops bound to GPU blocks and threads, compiled to CUDA C++ and run under the checker."""

import random
import re

import numpy as np
import pytest
import transr
from helpers import GPU_DEVICE, parse_kernel
from random_loops import EXTENT, LoopProgram, choose_primitive

import kiln

AXES = [f"{kind}Idx.{axis}" for kind in ("block", "thread") for axis in "xyz"]


def compute_outputs(func, device, *arguments):
    copies = [argument.copy() if isinstance(argument, np.ndarray) else argument for argument in arguments]
    with kiln.Device(device):
        func(*copies)
    return np.concatenate([np.ravel(argument) for argument in copies])


@pytest.mark.parametrize("device", ["cpu", GPU_DEVICE])
def test_transr_with_3d_grid_and_block(rng, device):
    arguments = transr.make_arguments(rng, 9, 20, 41, 3)
    s = kiln.Schedule(transr.transr.specialize(*arguments))
    transr.schedule_for_gpu(s)
    with kiln.Device(device):
        s.func()(*arguments)
    np.testing.assert_allclose(arguments[-1], transr.compute_reference(*arguments), rtol=1e-4)
    assert {"blockIdx.z", "threadIdx.x", "threadIdx.y", "threadIdx.z"} <= {
        *re.findall(r"\w+Idx\.\w", s.func().source("cuda"))
    }


@pytest.mark.parametrize(
    ("body", "expected_substrings"),
    [
        (
            """
            for i in kiln.range(x.shape[0], bind="blockIdx.x"):
                row: kiln.Var[(40,), "int64", "cache", "shared"]
                for j in kiln.range(40, bind="threadIdx.x"):
                    row[j] = x[i, j]
                for j in kiln.range(40, bind="threadIdx.x"):
                    y[i, j] = row[39 - j]
            """,
            ["__shared__", "sync_threads"],
        ),
        (
            """
            for i in kiln.range(5, bind="threadIdx.y"):
                top = -99
                for j in kiln.range(40, bind="threadIdx.x"):
                    top = max(top, x[i, j])
                y[i, 0] = top
            """,
            ["reduce<'>'"],
        ),
        (
            """
            total = 7
            for i in kiln.range(x.shape[0], bind="blockIdx.y"):
                for j in kiln.range(40, bind="threadIdx.x"):
                    total += x[i, j]
            for step in range(2):
                for i in kiln.range(x.shape[0], bind="blockIdx.x"):
                    y[i, step + 1] = y[x.shape[0] - 1 - i, step] + total
            """,
            ["atomic_add", "sync_grid"],
        ),
    ],
    ids=["shared", "reduction", "stages"],
)
def test_bindings_lower_to_expected_cuda(rng, body, expected_substrings):
    x, y = rng.integers(-9, 9, (2, 7, 40))
    func = parse_kernel("x, y", body).specialize(x, y)
    assert all(substring in func.source("cuda") for substring in expected_substrings)
    for device in (GPU_DEVICE, "cpu"):
        np.testing.assert_array_equal(compute_outputs(func, device, x, y), compute_outputs(func, "interpreter", x, y))


def check_seed(seed):
    """Checks the program of `seed` under random bindings, and returns the number of bound loops."""
    text, python_rng, rng = LoopProgram(seed).text, random.Random(seed), np.random.default_rng(seed)
    a, b, out = rng.integers(-9, 10, (3, EXTENT, EXTENT), "int32")
    arguments = [a, b, rng.integers(0, 8, EXTENT, "int32"), out, out[0].copy(), *python_rng.sample([33, 9, 4, 2, 1], 3)]
    func = kiln.parse(text).specialize(*arguments)
    s = kiln.Schedule(func)
    for attempt in range(24):
        name, *operands = choose_primitive(python_rng, str(s))
        loops = re.findall(r"for (\w+) in", str(s))
        if attempt >= 6 and loops:
            name, operands = "parallelize", (python_rng.choice(loops), python_rng.choice(AXES))
        try:
            getattr(s, name)(*operands)
        except kiln.ScheduleError:
            continue
    try:
        actual = compute_outputs(s.func(), GPU_DEVICE, *arguments)
    except (kiln.LaunchError, kiln.ScheduleError) as error:
        if error.kind != "launch-limit":
            raise
        return 0
    np.testing.assert_array_equal(actual, compute_outputs(func, "interpreter", *arguments), f"seed {seed}\n{s}")
    return str(s).count("Idx.")


@pytest.mark.parametrize("first_seed", [0, 25])
def test_random_bindings_agree_with_the_interpreter(first_seed):
    assert sum(map(check_seed, range(first_seed, first_seed + 25))) >= 25
