"""Softmax over rows too long for one tile. One pass computes the maximum and the sum, and a second one normalises."""

import argparse

import numpy as np
from softmax import compute_reference

import kiln


@kiln.jit
def online_softmax(x, y, width: kiln.ConstExpr = 2048):
    row = kiln.block_idx()
    row_max, row_sum = float("-inf"), 0.0
    for column in range(0, x.shape[1], width):
        t = kiln.copy_in(x[row], [column], [width], pad_value=float("-inf")).astype("float32")
        new_max = kiln.maximum(row_max, kiln.max(t))
        # If all elements so far are -inf, subtracting the maximum would produce NaN.
        shift = 0 if new_max == float("-inf") else new_max
        row_sum = row_sum * kiln.exp(row_max - shift) + kiln.sum(kiln.exp(t - shift))
        row_max = new_max
    for column in range(0, x.shape[1], width):
        t = kiln.copy_in(x[row], [column], [width]).astype("float32")
        kiln.copy_out(kiln.exp(t - row_max) / row_sum, y[row], [column])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=64)
    values = np.random.default_rng(0).standard_normal((parser.parse_args().rows, 19962), np.float32)
    values[0, :5000] = -np.inf
    x, y = kiln.asarray(values), kiln.empty(values.shape)
    timing = kiln.benchmark(lambda: online_softmax[len(x)](x, y))
    np.testing.assert_allclose(y.numpy(), compute_reference(values), rtol=1e-5)
    print(f"online softmax {len(x)} x 19962: correct, {timing.median * 1e3:.2f} ms per call")


if __name__ == "__main__":
    main()
