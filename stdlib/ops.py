"""The kernels of `kiln.ops`. The caller validates the shapes, and merges and orders the axes."""

import math

import kiln


def _to_compute_dtype(x):
    """Converts `x` to the dtype in which float functions compute: float64 for float64, and otherwise float32."""
    return x if x.dtype == "float64" else x.astype("float32")


def _to_sum_dtype(x):
    return _to_compute_dtype(x) if x.dtype.kind == "f" else x


def _reshape_to_axis(vector, x, axis):
    return vector.reshape([len(vector) if other_axis == axis else 1 for other_axis in range(x.ndim)])


# Elementwise operations.


def copy(x, y):
    y[...] = x


def gelu(x, y, approximate: kiln.ConstExpr):
    v = _to_compute_dtype(x)
    if approximate:
        # (1 + tanh(u)) / 2 is the logistic function of 2u.
        y[...] = v / (1 + kiln.exp(v * (v * v * 0.044715 + 1) * -math.sqrt(8 / math.pi)))
    else:
        y[...] = 0.5 * v * (1 + kiln.erf(v * math.sqrt(0.5)))


def embedding(ids, y, table):
    y[...] = table[ids[..., None], kiln.arange(table.shape[1])]


# Operations along an axis.


def softmax(x, y, axis: kiln.ConstExpr):
    y[...] = kiln.softmax(_to_compute_dtype(x), axis)


def log_softmax(x, y, axis: kiln.ConstExpr):
    y[...] = kiln.log_softmax(_to_compute_dtype(x), axis)


def logsumexp(x, y, axis: kiln.ConstExpr):
    row_max = kiln.max(_to_compute_dtype(x), axis, keepdims=True)
    shift = kiln.where(kiln.isinf(row_max), 0, row_max)
    y[...] = kiln.log(kiln.sum(kiln.exp(_to_compute_dtype(x) - shift), axis, keepdims=True)) + shift


def sum_along_axis(x, y, axis: kiln.ConstExpr):
    y[...] = kiln.sum(_to_sum_dtype(x), axis, keepdims=True)


def grand_total(x, y):
    """Sums in chunks, which limits the rounding error and lets the chunks run in parallel."""
    if x.ndim == 0:
        y[...] = x
    else:
        chunk_size = 8192
        partial_sums = kiln.zeros(kiln.ceildiv(x.shape[-1], chunk_size), kiln.sum(_to_sum_dtype(x[..., :0])).dtype)
        for i in kiln.range(len(partial_sums), independent=True):
            partial_sums[i] = kiln.sum(_to_sum_dtype(x[..., i * chunk_size : (i + 1) * chunk_size]))
        y[...] = kiln.sum(partial_sums)


def cumsum(x, y, axis: kiln.ConstExpr):
    y[...] = kiln.cumsum(_to_sum_dtype(x), axis)


def norm(x, y, axis: kiln.ConstExpr, weight, bias, eps, centres: kiln.ConstExpr):
    v = _to_compute_dtype(x) - kiln.mean(_to_compute_dtype(x), axis, keepdims=True) if centres else _to_compute_dtype(x)
    v = v * kiln.rsqrt(kiln.mean(v * v, axis, keepdims=True) + eps)
    if weight is not None:
        v = v * _reshape_to_axis(weight, x, axis)
    y[...] = v if bias is None else v + _reshape_to_axis(bias, x, axis)


# Matmul, attention and convolution.


def matmul(a, b, c):
    c[...] = a @ b


def matmul_of_few_rows(a, b, c, rows: kiln.ConstExpr):
    """Reads `b` in place, because a packed copy would have too little reuse."""
    for i in range(rows):
        for j in range(c.shape[1]):
            dot = 0.0
            for k in range(a.shape[1]):
                dot += _to_compute_dtype(a[i, k]) * _to_compute_dtype(b[k, j])
            c[i, j] = dot


def whole_attention(q, k, v, out, scale, causal: kiln.ConstExpr):
    keys = _to_compute_dtype(k).transpose([*range(k.ndim - 2), k.ndim - 1, k.ndim - 2])
    scores = _to_compute_dtype(q) @ keys * scale
    if causal:
        scores = kiln.where(kiln.arange(k.shape[-2]) <= kiln.arange(q.shape[-2])[:, None], scores, -math.inf)
    out[...] = kiln.softmax(scores) @ _to_compute_dtype(v)


def _get_head(x, position):
    """Returns the matrix of `x` whose flat index over the leading axes is `position`."""
    for _ in kiln.static_range(x.ndim - 2):
        x, position = x[position % len(x)], position // len(x)
    return x


def tiled_attention(q, k, v, out, scale, causal: kiln.ConstExpr, tile: kiln.ConstExpr):
    """Uses an online softmax. Queries are the last axis, so no reduction crosses SIMD lanes."""
    rows, keys, width, value_width = tile
    query_tile_count = kiln.ceildiv(q.shape[-2], rows)
    head = kiln.block_idx() // query_tile_count
    first_query = kiln.block_idx() % query_tile_count * rows
    length = k.shape[-2]
    queries = _to_compute_dtype(kiln.copy_in(_get_head(q, head), [first_query, 0], [rows, width])).T * (
        scale * math.log2(math.e)
    )
    row_max = kiln.full([rows], -math.inf, queries.dtype)
    row_sum = kiln.zeros([rows], queries.dtype)
    accumulator = kiln.zeros([value_width, rows], queries.dtype)
    last_key = kiln.minimum(first_query + kiln.arange(rows), length - 1) if causal else length - 1
    for start in range(0, min(first_query + rows, length) if causal else length, keys):
        scores = _to_compute_dtype(kiln.copy_in(_get_head(k, head), [start, 0], [keys, width])) @ queries
        if start + keys > (min(first_query + 1, length) if causal else length):
            scores[...] = kiln.where((start + kiln.arange(keys))[:, None] <= last_key, scores, -math.inf)
        new_max = kiln.maximum(row_max, kiln.max(scores, axis=0))
        # If all scores of a query so far are -inf, subtracting the maximum would produce NaN.
        shift = kiln.where(new_max == -math.inf, 0, new_max)
        weights = kiln.exp2(scores - shift)
        correction = kiln.exp2(row_max - shift)
        row_sum = row_sum * correction + kiln.sum(weights, axis=0)
        values = _to_compute_dtype(kiln.copy_in(_get_head(v, head), [start, 0], [keys, value_width]))
        accumulator = kiln.matmul(values.T, weights, acc=accumulator * correction)
        row_max = new_max
    kiln.copy_out((accumulator / row_sum).T, _get_head(out, head), [first_query, 0])


def conv2d(x, weights, y, bias, window: kiln.ConstExpr, top, left):
    """Computes the convolution as a matmul. The padded input is split into one plane per stride phase, so each weight
    multiplies a contiguous range of a plane. That range spans rows, and the surplus columns are discarded."""
    kernel_height, kernel_width, stride_h, stride_w = window
    batch_size, channels, height, width = x.shape
    filter_count, term_count = y.shape[1], channels * kernel_height * kernel_width
    rows, columns = y.shape[2] + (kernel_height - 1) // stride_h, y.shape[3] + (kernel_width - 1) // stride_w
    phases = min(stride_h, kernel_height), min(stride_w, kernel_width)
    compute_dtype = "float64" if x.dtype == "float64" or weights.dtype == "float64" else "float32"
    planes = kiln.zeros((batch_size, channels, phases[0] * phases[1], (rows + 1) * columns), compute_dtype)
    sums = kiln.zeros((batch_size, filter_count, y.shape[2] * columns), compute_dtype)
    for n in range(batch_size):
        for c in range(channels):
            for i in range(rows):
                for phase in range(planes.shape[2]):
                    p, q = i * stride_h + phase // phases[1] - top, phase % phases[1] - left
                    if 0 <= p < height:
                        for j in range(columns):
                            if 0 <= j * stride_w + q < width:
                                planes[n, c, phase, i * columns + j] = x[n, c, p, j * stride_w + q]
    for n in range(batch_size):
        for f in range(filter_count):
            for m in range(y.shape[2] * columns):
                sums[n, f, m] = 0
                for k in range(term_count):
                    c, p, q = k // (kernel_height * kernel_width), k // kernel_width % kernel_height, k % kernel_width
                    phase, offset = p % stride_h * phases[1] + q % stride_w, p // stride_h * columns + q // stride_w
                    sums[n, f, m] += weights[f, k].astype(compute_dtype) * planes[n, c, phase, m + offset]
    for n in range(batch_size):
        for f in range(filter_count):
            for i in range(y.shape[2]):
                for j in range(y.shape[3]):
                    dot = sums[n, f, i * columns + j]
                    y[n, f, i, j] = dot if bias is None else dot + bias[f]
