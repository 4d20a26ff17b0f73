"""Tiled causal attention with an online softmax, which never materialises the full score matrix."""

import argparse
import math

import numpy as np

import kiln


@kiln.jit
def attention(q, k, v, out, width: kiln.ConstExpr, rows: kiln.ConstExpr = 64, keys: kiln.ConstExpr = 96):
    """Each block handles `rows` queries of one head. Queries are the last axis, so no reduction crosses SIMD lanes."""
    head, first_query = kiln.block_idx(1), kiln.block_idx(0) * rows
    queries = kiln.copy_in(q[head], [first_query, 0], [rows, width]).T
    # The scale is applied to the float32 scores, because scaling 16-bit queries would round them again.
    scale = math.log2(math.e) / math.sqrt(width)
    row_max = kiln.full([rows], -math.inf, "float32")
    row_sum = kiln.zeros([rows], "float32")
    accumulator = kiln.zeros([width, rows], "float32")
    for start in range(0, first_query + rows, keys):
        scores = kiln.copy_in(k[head], [start, 0], [keys, width]) @ queries
        if start + keys > first_query + 1:
            causal_mask = (start + kiln.arange(keys))[:, None] <= first_query + kiln.arange(rows)
            scores[...] = kiln.where(causal_mask, scores, -math.inf)
        new_max = kiln.maximum(row_max, kiln.max(scores, axis=0))
        weights = kiln.exp2((scores - new_max) * scale)
        correction = kiln.exp2((row_max - new_max) * scale)
        row_sum = row_sum * correction + kiln.sum(weights, axis=0)
        accumulator = kiln.matmul(
            kiln.copy_in(v[head], [start, 0], [keys, width]).T, weights, acc=accumulator * correction
        )
        row_max = new_max
    kiln.copy_out((accumulator / row_sum).T, out[head], [first_query, 0])


def compute_grid(arguments: dict) -> tuple[int, int]:
    heads, length, _ = arguments["q"].shape
    return kiln.ceildiv(length, arguments["rows"]), heads


def compute_reference(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
    scores = q.astype(np.float64) @ k.swapaxes(1, 2) / math.sqrt(q.shape[2])
    weights = np.tril(np.exp(scores - scores.max(axis=2, keepdims=True)))
    return weights / weights.sum(axis=2, keepdims=True) @ v


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=1001)
    values = np.random.default_rng(0).standard_normal((3, 4, parser.parse_args().length, 64), np.float32)
    (q, k, v), out = map(kiln.asarray, values), kiln.empty(values.shape[1:])
    timing = kiln.benchmark(lambda: attention[compute_grid](q, k, v, out, 64))
    np.testing.assert_allclose(out.numpy(), compute_reference(*values), atol=1e-5)
    print(f"causal attention {' x '.join(map(str, q.shape))}: correct, {1e3 * timing.median:.1f} ms")


if __name__ == "__main__":
    main()
