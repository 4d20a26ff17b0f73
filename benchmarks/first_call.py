"""Prints the first-call seconds of a process's first two softmax kernels, excluding imports. latency.py runs it."""

import sys
import time
from collections.abc import Callable

import numpy as np

Softmax = Callable[[np.ndarray, np.ndarray], object]


def create_kiln_softmax() -> Softmax:
    from softmax import BLOCKS, softmax

    return lambda x, y: softmax[BLOCKS](x, y, [5, x.shape[1] + 6])


def create_halide_softmax() -> Softmax:
    import halide as hl
    from halide_rows import build_halide_pipeline

    return lambda x, y: build_halide_pipeline("softmax", x.shape[1])(*map(hl.Buffer, (x, x[0], x[0], y)))


def create_jax_softmax() -> Softmax:
    import jax

    return lambda x, y: np.copyto(y, jax.jit(jax.nn.softmax)(x))


if __name__ == "__main__":
    run_softmax = {"kiln": create_kiln_softmax, "halide": create_halide_softmax, "jax": create_jax_softmax}[
        sys.argv[1]
    ]()
    for width in (98, int(sys.argv[2])):
        x = np.random.default_rng().standard_normal((256, width), np.float32)
        y = np.zeros_like(x)
        start = time.perf_counter()
        run_softmax(x, y)
        print(time.perf_counter() - start)
        np.testing.assert_allclose(y, np.exp(x.astype("d")) / np.exp(x.astype("d")).sum(1, keepdims=True), rtol=1e-4)
