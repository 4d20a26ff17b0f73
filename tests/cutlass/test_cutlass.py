"""CUTLASS's kernels are right on hardware, so they must be right here."""

import itertools
import subprocess
from pathlib import Path

import pytest
from helpers import COMMAND, ROOT

INCLUDE_DIRECTORY = ROOT / "build" / "cutlass" / "cutlass_library" / "source" / "include"
ORDERS = list(itertools.product(["RowMajor", "ColumnMajor"], repeat=2))
# The swizzle spans a row of a tile: TILE_K elements of a K-major operand, and TILE_N of an MN-major B.
HOPPER_TILES = [(2, 64, 64), (1, 64, 32), (2, 32, 16), (1, 16, 64)]
CASES = [["-arch=sm_80", f"-DA_ORDER={a}", f"-DB_ORDER={b}"] for a, b in ORDERS] + [
    ["-arch=sm_90a", f"-DA_ORDER={a}", f"-DB_ORDER={b}", f"-DCLUSTER={cluster}", f"-DTILE_N={n}", f"-DTILE_K={k}"]
    for (a, b), (cluster, n, k) in zip(ORDERS, HOPPER_TILES, strict=True)
]


@pytest.mark.parametrize("options", CASES, ids="".join)
def test_gemm(tmp_path, options):
    source, program = Path(__file__).with_name("gemm.cu"), tmp_path / "gemm"
    subprocess.run([COMMAND, "cc", "-O0", "-I", INCLUDE_DIRECTORY, *options, source, "-o", program], check=True)
    assert subprocess.check_output(program, text=True) == "0 mismatches\n"
