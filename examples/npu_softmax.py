"""Runs softmax on the NPU simulator, and reports the modelled cycles with and without double buffering."""

import argparse
from pathlib import Path

import numpy as np
from softmax import compute_reference

import kiln

BLOCKS = 56
TILE = [4, 1024]


@kiln.jit
def softmax(x, y, tile: kiln.ConstExpr, stages: kiln.ConstExpr):
    first_row, step = kiln.block_idx() * tile[0], kiln.block_num() * tile[0]
    for row in kiln.range(first_row, x.shape[0], step, unroll_factor=stages, parallel=True):
        t = kiln.copy_in(x, [row, 0], tile, pad_value=float("-inf"))
        kiln.copy_out(kiln.softmax(t), y, [row, 0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--machine", type=Path, help="a JSON machine description")
    parser.add_argument("--trace", type=Path, help="the .json or .svg output path for the two-stage trace")
    options = parser.parse_args()

    x = np.random.default_rng(0).standard_normal((4096, 1024), np.float32)
    for stages in (1, 2):
        with kiln.Device("npu-sim", machine=options.machine) as device:
            softmax[BLOCKS](x, y := np.empty_like(x), TILE, stages)
        np.testing.assert_allclose(y, compute_reference(x), rtol=1e-5)
        print(f"unroll_factor={stages}: correct, {device.stats()}")
    if options.trace:
        device.save_trace(options.trace)


if __name__ == "__main__":
    main()
