"""Layer norm with one block per row. A row is a view, so one compiled kernel handles every width."""

import argparse

import numpy as np

import kiln


@kiln.jit
def layer_norm(x, weight, bias, y, eps=1e-5):
    row = x[kiln.block_idx()].astype("float32")
    deviations = row - kiln.mean(row)
    y[kiln.block_idx()] = deviations * kiln.rsqrt(kiln.mean(deviations * deviations) + eps) * weight + bias


def compute_reference(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    x64 = x.astype(np.float64)
    return (x64 - x64.mean(-1, keepdims=True)) / np.sqrt(x64.var(-1, keepdims=True) + 1e-5) * weight + bias


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    rng, row_count = np.random.default_rng(0), parser.parse_args().rows
    values = [rng.standard_normal(shape, np.float32) for shape in ((row_count, 771), 771, 771)]
    (x, weight, bias), y = map(kiln.asarray, values), kiln.empty((row_count, 771))
    timing = kiln.benchmark(lambda: layer_norm[row_count](x, weight, bias, y))
    np.testing.assert_allclose(y.numpy(), compute_reference(*values), atol=1e-5)
    print(f"layer norm {row_count} x 771: correct, {timing.median * 1e6:.0f} us per call")


if __name__ == "__main__":
    main()
