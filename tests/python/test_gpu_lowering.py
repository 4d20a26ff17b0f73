"""Language semantics that need special handling in the CUDA lowering."""

import re
import textwrap

import numpy as np
import pytest
from helpers import COMPILED_DEVICE, GPU_DEVICE, copy_with_layout, parse_kernel, run_command

import kiln

requires_simulator = pytest.mark.skipif(GPU_DEVICE == "cuda", reason="needs the simulator")


@pytest.fixture(autouse=True)
def gpu():
    with kiln.Device(GPU_DEVICE) as device:
        yield device


@pytest.mark.parametrize(
    "body",
    [
        "if x[0] > 0:\n    x[:] = x - 1",
        "if x[0] < 0:\n    pass\nelse:\n    x[:] = x - 1",
        "for i in range(x[0] - 2):\n    x[:] = x - 1",
        "for i in range(x[0], 4):\n    x[:] = x - 1",
        "for i in range(x[0] + len(x) - 3):\n    x[i] = 2",
        "while True:\n    if x[0] == 3:\n        x[:] = x - 1\n        break",
    ],
)
@pytest.mark.parametrize("has_grid", [False, True])
def test_body_writes_value_read_by_condition(body, has_grid):
    x = np.full((2, 300), 3)
    kernel = parse_kernel("rows", f"x = rows[{'kiln.block_idx()' if has_grid else 0}]\n{body}")
    kernel[2 if has_grid else 1](x)
    assert (x[: 2 if has_grid else 1] == 2).all()


def test_misaligned_array_gets_no_automatic_atomics():
    counts = copy_with_layout(np.zeros(4, "f"), "misaligned")
    parse_kernel("keys, counts", "for i in range(len(keys)):\n    counts[keys[i]] += 1")(np.arange(1000) % 4, counts)
    assert (counts == 250).all()


@pytest.mark.parametrize(("index", "grid"), [("0", 4), ("kiln.thread_idx()", (1, 4))])
def test_atomic_on_misaligned_array_is_rejected(index, grid):
    with pytest.raises(kiln.LaunchError, match="`counts` to be multiples of 4 bytes"):
        parse_kernel("counts", f"kiln.atomic_add(counts, {index}, 1)")[grid](
            copy_with_layout(np.zeros(4, "f"), "misaligned")
        )


@pytest.mark.parametrize("grid", [(1, 70000, 1), (2, 1, 65536)])
def test_grid_may_exceed_cuda_limits(grid):
    body = "out[kiln.block_idx(0), kiln.block_idx(1), kiln.block_idx(2)] = "
    body += "kiln.block_idx(1) + kiln.block_idx(2) - kiln.block_num(1) * kiln.block_num(2)"
    out = np.zeros(grid, int)
    parse_kernel("out", body)[grid](out)
    assert (out.reshape(grid[0], -1) == np.arange(-max(grid), 0)).all()


@pytest.mark.parametrize("name", sorted({COMPILED_DEVICE, GPU_DEVICE, "interpreter"}))
@pytest.mark.parametrize("block", [48, (8, 5), 64])
def test_shuffle_from_missing_thread_returns_own_value(name, block):
    body = """
        t = kiln.thread_idx(1) * kiln.block_dim(0) + kiln.thread_idx(0)
        out[0, t] = kiln.shuffle_down(t, 5)
        out[1, t] = kiln.shuffle_xor(t, 16)
        out[2, t] = kiln.shuffle(t, 20)
        out[3, t] = kiln.shuffle_up(t, 5)
    """
    t = np.arange(np.prod(block))
    with kiln.Device(name):
        parse_kernel("out", body)[1, block](out := np.zeros((4, len(t)), int))
    sources = np.array([t + 5, t ^ 16, t // 32 * 32 + 20, t - 5])
    np.testing.assert_array_equal(out, np.where((sources // 32 == t // 32) & (sources < len(t)), sources, t))


@pytest.mark.parametrize(("size", "storage"), [("min(n, 8)", "local"), ("n", "workspace"), ("sizes[t]", "heap")])
def test_thread_local_array_uses_heap_only_for_data_dependent_size(rng, size, storage):
    body = f"""
        t = kiln.block_idx() * kiln.block_dim() + kiln.thread_idx()
        values = kiln.zeros({size}, "int64")
        for i in range(len(values)):
            values[x[t, i]] = i
        for i in range(len(values)):
            x[t, i] = values[i]
    """
    kernel, x = parse_kernel("x, sizes, n", body), rng.permuted(np.tile(np.arange(8), (120, 1)), axis=1)
    expected, sizes = x.argsort(axis=1), np.full(120, 8)
    kernel[3, 40](x, sizes, 8)
    np.testing.assert_array_equal(x, expected)
    source = kernel.specialize(x, sizes, 8).source("cuda")
    assert {"local": "values[8];", "workspace": "i64* values", "heap": "Heap<i64>"}[storage] in source
    assert ("Heap" in source) == ("values_memory.release()" in source) == (storage == "heap")


def test_loosely_bounded_thread_local_array_uses_heap():
    body = """
        t = kiln.thread_idx()
        values = kiln.zeros(min(sizes[t], n), "int64")
        values[t % 2] = t
        sizes[t] = values.sum()
    """
    parse_kernel("sizes, n", body)[1, 32](sizes := np.full(32, 4), 1 << 40)
    np.testing.assert_array_equal(sizes, np.arange(32))


def test_fma_contracts_only_within_expression(rng):
    x, y = rng.uniform(1e9, 1e10, (4, 256)).astype("f"), np.zeros((4, 256), "f")
    parse_kernel("x, y, s", "y[kiln.block_idx()] = kiln.softmax(x[kiln.block_idx()] * s)")[4](x, y, 0.3)
    np.testing.assert_array_equal(y, x == x.max(axis=1, keepdims=True))


@requires_simulator
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("body", "fma_count"),
    [("p = x[0] * x[1]\ny[0] = p\ny[1] = p - x[2]", 0), ("y[0] = x[0] * x[1] + x[2]\ny[1] = x[3] - x[4] * x[5]", 2)],
)
def test_ptx_has_no_contractible_operations(tmp_path, body, fma_count, dtype):
    (path := tmp_path / "k.py").write_text("def k(x, y):\n" + textwrap.indent(body, "    "))
    ptx = run_command("compile", path, f"{dtype}:8", f"{dtype}:8", "--emit", "ptx", "-d", "sm_90")
    assert len(re.findall(r"\bfma\.rn", ptx)) == fma_count
    assert not re.findall(r"\b(?:add|sub|mul)\.f(?:32|64)", ptx)


@requires_simulator
@pytest.mark.parametrize("name", ["sm_88", "sm_103", "sm_110", "sm_121"])
def test_recent_architectures_compile(name):
    with kiln.Device(name):
        parse_kernel("x", "x[:] = x + 1")(x := np.zeros(8, "f"))
    assert (x == 1).all()
