"""Kernels and arrays for the driver tests."""

import subprocess
import sys
import textwrap
from pathlib import Path

import kiln

DOUBLE_SOURCE = "def double(x, y):\n    y[kiln.block_idx()] = 2 * x[kiln.block_idx()]"
GRID_SYNC_SOURCE = "def syncs(x):\n    x[kiln.block_idx(), kiln.thread_idx()] = 1\n    kiln.sync_grid()"
double = kiln.parse(DOUBLE_SOURCE)

SCRIPT_PREAMBLE = f"""
import ctypes, sys, time
sys.path.insert(0, {str(Path(__file__).parent)!r})
from conftest import FAKE as fake
from driver_helpers import *
"""


def allocate_on_gpu(*shape, device="cuda"):
    return kiln.empty(shape, device=device)


def run_script(text):
    """Runs `text` in a new process that has `fake` and this module's names. Returns its stdout and stderr."""
    command = [sys.executable, "-c", SCRIPT_PREAMBLE + textwrap.dedent(text)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout, result.stderr


class ForeignArray:
    """Imitates another library's GPU array, with the interfaces that CuPy exposes."""

    def __init__(self, array, stream):
        self.array, self.requested_streams = array, []
        self.__cuda_array_interface__ = {"stream": stream}
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream=None):
        self.requested_streams.append(stream)
        return self.array._export().__dlpack__()
