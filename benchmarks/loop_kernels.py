"""The Kiln kernels of the loop benchmark: scalar loop nests with no manual schedule."""

import math

import kiln


@kiln.jit
def matmul(a, b, c):
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            c[i, j] = 0
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


@kiln.jit
def conv2d(x, w, y):
    for n in range(y.shape[0]):
        for f in range(y.shape[1]):
            for i in range(y.shape[2]):
                for j in range(y.shape[3]):
                    accumulator = 0.0
                    for c in range(w.shape[1]):
                        for p in range(w.shape[2]):
                            for q in range(w.shape[3]):
                                accumulator += x[n, c, i + p, j + q] * w[f, c, p, q]
                    y[n, f, i, j] = accumulator


@kiln.jit
def stencil(x, y):
    for i in range(1, x.shape[0] - 1):
        for j in range(1, x.shape[1] - 1):
            y[i - 1, j - 1] = 0.2 * (x[i, j] + x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1])


@kiln.jit
def blur(x, y):
    height, width = y.shape
    blur_x = kiln.zeros((height + 2, width), "float32")
    for i in range(height + 2):
        for j in range(width):
            blur_x[i, j] = (x[i, j] + x[i, j + 1] + x[i, j + 2]) / 3
    for i in range(height):
        for j in range(width):
            y[i, j] = (blur_x[i, j] + blur_x[i + 1, j] + blur_x[i + 2, j]) / 3


@kiln.jit
def sparse_times_dense(starts, columns, values, dense, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = 0
        for p in range(starts[i], starts[i + 1]):
            for j in range(out.shape[1]):
                out[i, j] += values[p] * dense[columns[p], j]


@kiln.jit
def histogram(x, counts, low, high):
    bins = counts.shape[0]
    for b in range(bins):
        counts[b] = 0
    for i in range(x.shape[0]):
        counts[min(max(int((x[i] - low) * (bins / (high - low))), 0), bins - 1)] += 1


@kiln.jit
def window_attention(q, k, v, out, radius):
    heads, length, width = q.shape
    for h in range(heads):
        for i in range(length):
            first, last = max(i - radius, 0), min(i + radius + 1, length)
            scores = kiln.zeros(2 * radius + 1, "float32")
            for j in range(first, last):
                for d in range(width):
                    scores[j - first] += q[h, i, d] * k[h, j, d]
            max_score, total = -math.inf, 0.0
            for j in range(last - first):
                max_score = max(max_score, scores[j])
            for j in range(last - first):
                scores[j] = math.exp((scores[j] - max_score) / math.sqrt(width))
                total += scores[j]
            for d in range(width):
                out[h, i, d] = 0
            for j in range(first, last):
                for d in range(width):
                    out[h, i, d] += scores[j - first] / total * v[h, j, d]
