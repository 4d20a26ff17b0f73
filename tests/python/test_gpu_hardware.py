"""Tests that need a real GPU. Each runs in a subprocess, because it may destroy the CUDA context or hang."""

import importlib.util
import subprocess
import sys
import textwrap

import pytest
from helpers import COMPILED_DEVICE

pytestmark = pytest.mark.skipif(
    COMPILED_DEVICE != "cuda" or importlib.util.find_spec("torch") is None, reason="needs a GPU and PyTorch"
)

PREAMBLE = """
import gc
import numpy as np, pytest, torch
import kiln

@kiln.jit
def gather(x, ids, y):
    for i in range(len(ids)):
        y[i] = x[ids[i]]

@kiln.jit
def rotate(x, limit):
    i = kiln.block_idx() * kiln.block_dim() + kiln.thread_idx()
    for step in range(3):
        if i >= limit:
            return
        value = x[(i + 1) % limit]
        kiln.sync_grid()
        x[i] = value
        kiln.sync_grid()

x, y = torch.arange(8.0, device="cuda"), torch.zeros(1000, device="cuda")
valid_ids = torch.arange(1000, device="cuda") % 8
invalid_ids = valid_ids + 1
"""


def run_script(directory, text):
    """Returns the process's stderr."""
    script = directory / "script.py"
    script.write_text(PREAMBLE + textwrap.dedent(text))
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_failed_check_fails_pytorch_synchronization(tmp_path):
    script = """
        gather(x, invalid_ids, y)
        with pytest.raises(RuntimeError, match="CUDA"):
            torch.cuda.synchronize()
        with pytest.raises(kiln.KernelError, match="index 8 is out of range"):
            kiln.Device("cuda").synchronize()
    """
    assert "index 8 is out of range" in run_script(tmp_path, script)


def test_checking_device_leaves_context_usable(tmp_path):
    script = """
        with kiln.Device("cuda", check=True):
            with pytest.raises(kiln.KernelError, match="index 8 is out of range"):
                gather(x, invalid_ids, y)
            gather(x, valid_ids, y)
        assert torch.equal(y, x[valid_ids])
    """
    run_script(tmp_path, script)


@pytest.mark.parametrize("limit", [1, 70, 128, 1024])
def test_sync_grid_ignores_exited_threads(tmp_path, limit):
    script = f"""
        values = torch.arange({limit}, device="cuda")
        expected = values.roll(-3)
        rotate[16, 64](values, {limit})
        assert torch.equal(values, expected)
    """
    run_script(tmp_path, script)


def test_failed_check_aborts_sync_grid_only_in_its_launch(tmp_path):
    script = """
        short, values = kiln.zeros(100, "int64"), kiln.asarray(np.arange(1024))
        rotate[16, 64](values, 1024)
        torch.cuda._sleep(1_000_000_000)
        rotate[16, 64](short, 1024)
        rotate[16, 64](values, 1024)
        with pytest.raises(kiln.KernelError, match="out of range"):
            kiln.Device("cuda").synchronize()
        assert (values.numpy() == np.roll(np.arange(1024), -6)).all()
    """
    run_script(tmp_path, script)


def test_destructors_do_not_invalidate_capture_or_graph(tmp_path):
    script = """
        step, unused = (kiln.parse(f"def k(y):\\n    y[...] = y + {n}") for n in (1, 0.0))
        step(y)
        unused(y)
        garbage = [unused, kiln.zeros(8), torch.from_dlpack(kiln.zeros(8))]
        del unused
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step(y)
            del garbage, step
            gc.collect()
        kiln.Device("cuda").synchronize()
        graph.replay()
        graph.replay()
        assert (y == 3).all()
    """
    run_script(tmp_path, script)


def test_failing_threads_free_their_heap_arrays(tmp_path):
    script = """
        @kiln.jit
        def sum_prefix(sizes, out, index):
            t = kiln.thread_idx()
            values = kiln.cumsum(kiln.zeros(sizes[t]) + 1)
            out[t] = values[index]

        sizes, out = kiln.asarray(np.full(32, 4096)), kiln.zeros(32)
        with kiln.Device("cuda", check=True):
            for _ in range(40):
                with pytest.raises(kiln.KernelError, match="out of range"):
                    sum_prefix[1, 32](sizes, out, 4096)
            sum_prefix[1, 32](sizes, out, 9)
        assert (out.numpy() == 10).all()
    """
    run_script(tmp_path, script)
