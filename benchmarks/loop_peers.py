"""Optimised Numba and PyTorch implementations of the kernels in loop_kernels.py, with the same parameters."""

import math
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from numba import prange

f32 = np.float32
parallel_jit = numba.njit(parallel=True, fastmath=True)


class Numba:
    """Loop nests in a vectorisable order, with manual `prange` annotations."""

    @staticmethod
    @parallel_jit
    def conv2d(x: Any, w: Any, y: Any) -> None:
        for task in prange(y.shape[0] * y.shape[1]):
            n, f = task // y.shape[1], task % y.shape[1]
            y[n, f] = 0
            for c in range(w.shape[1]):
                for i in range(y.shape[2]):
                    for p in range(w.shape[2]):
                        for q in range(w.shape[3]):
                            weight, source, row = w[f, c, p, q], x[n, c, i + p, q:], y[n, f, i]
                            for j in range(y.shape[3]):
                                row[j] += source[j] * weight

    @staticmethod
    @parallel_jit
    def stencil(x: Any, y: Any) -> None:
        for i in prange(y.shape[0]):
            for j in range(y.shape[1]):
                y[i, j] = f32(0.2) * (x[i + 1, j + 1] + x[i, j + 1] + x[i + 2, j + 1] + x[i + 1, j] + x[i + 1, j + 2])

    @staticmethod
    @parallel_jit
    def blur(x: Any, y: Any, blur_x: Any) -> None:
        for i in prange(blur_x.shape[0]):
            for j in range(y.shape[1]):
                blur_x[i, j] = (x[i, j] + x[i, j + 1] + x[i, j + 2]) / f32(3)
        for i in prange(y.shape[0]):
            for j in range(y.shape[1]):
                y[i, j] = (blur_x[i, j] + blur_x[i + 1, j] + blur_x[i + 2, j]) / f32(3)

    @staticmethod
    @parallel_jit
    def sparse_times_dense(starts: Any, columns: Any, values: Any, dense: Any, out: Any) -> None:
        for i in prange(out.shape[0]):
            out[i] = 0
            for p in range(starts[i], starts[i + 1]):
                value, row = values[p], dense[columns[p]]
                for j in range(out.shape[1]):
                    out[i, j] += value * row[j]

    @staticmethod
    @parallel_jit
    def histogram(x: Any, counts: Any, low: float, high: float) -> None:
        bins, thread_count = len(counts), numba.get_num_threads()
        start, scale = f32(low), f32(bins / (high - low))
        partial_counts = np.zeros((thread_count, bins + 16), counts.dtype)
        for thread_index in prange(thread_count):
            for value in x[len(x) * thread_index // thread_count : len(x) * (thread_index + 1) // thread_count]:
                partial_counts[thread_index, np.uint64(min(max(int((value - start) * scale), 0), bins - 1))] += 1
        counts[:] = partial_counts[:, :bins].sum(axis=0)

    @staticmethod
    @parallel_jit
    def window_attention(q: Any, k: Any, v: Any, out: Any, radius: int) -> None:
        heads, length, width = q.shape
        for h in prange(heads):
            scores, scale = np.empty(2 * radius + 1, f32), f32(1 / math.sqrt(width))
            for i in range(length):
                first, last = max(i - radius, 0), min(i + radius + 1, length)
                max_score, total = f32(-1e30), f32(0)
                for j in range(last - first):
                    dot, query, key = f32(0), q[h, i], k[h, first + j]
                    for d in range(width):
                        dot += query[d] * key[d]
                    scores[j], max_score = dot, max(max_score, dot)
                for j in range(last - first):
                    scores[j] = np.exp((scores[j] - max_score) * scale)
                    total += scores[j]
                out[h, i] = 0
                for j in range(last - first):
                    weight, row, value = scores[j] / total, out[h, i], v[h, first + j]
                    for d in range(width):
                        row[d] += weight * value[d]


class Torch:
    """Functions for `torch.compile`. Each returns its result."""

    @staticmethod
    def conv2d(x: Any, w: Any, _y: Any) -> Any:
        return F.conv2d(x, w)

    @staticmethod
    def stencil(x: Any, y: Any) -> Any:
        return y.copy_(0.2 * (x[1:-1, 1:-1] + x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]))

    @staticmethod
    def blur(x: Any, y: Any) -> Any:
        blur_x = (x[:, :-2] + x[:, 1:-1] + x[:, 2:]) / 3
        return y.copy_((blur_x[:-2] + blur_x[1:-1] + blur_x[2:]) / 3)

    @staticmethod
    def sparse_times_dense(starts: Any, columns: Any, values: Any, dense: Any, _out: Any) -> Any:
        """Uses `embedding_bag`, which is PyTorch's fastest kernel for this and, unlike a sparse matmul, compiles."""
        return F.embedding_bag(columns, dense, starts, mode="sum", per_sample_weights=values, include_last_offset=True)

    @staticmethod
    def histogram(x: Any, counts: Any, low: float, high: float) -> Any:
        return torch.histc(x.clamp(low, high), len(counts), low, high)

    @staticmethod
    def window_attention(q: Any, k: Any, v: Any, _out: Any, radius: int) -> Any:
        """Attends from each block of `radius` queries to the three key blocks that its windows overlap."""
        heads, length, width = q.shape
        padding = -length % radius
        queries = F.pad(q, (0, 0, 0, padding)).view(heads, -1, radius, width)
        keys, values = (
            F.pad(tensor, (0, 0, radius, radius + padding)).unfold(1, 3 * radius, radius).mT for tensor in (k, v)
        )
        rows = torch.arange(length + padding).view(-1, radius, 1)
        columns = rows[:, :1] - radius + torch.arange(3 * radius)
        mask = ((rows - columns).abs() <= radius) & (columns >= 0) & (columns < length)
        return F.scaled_dot_product_attention(queries, keys, values, mask[None]).flatten(1, 2)[:, :length]
