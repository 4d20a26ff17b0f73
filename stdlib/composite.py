"""Operations implemented in the kernel language. Each public function is exported as `kiln.<name>`."""

import kiln


def _to_compute_dtype(t):
    """Converts `t` to the dtype in which float functions compute: float64 for float64, and otherwise float32."""
    return t if t.dtype == "float64" else t.astype("float32")


def _restore_dtype(result, t):
    return result.astype(t.dtype) if t.dtype.kind == "f" else result


def _make_axis_indices(t, axis):
    """Returns the indices along `axis` of `t`, with extent 1 in the other axes for broadcasting."""
    n = t.shape[axis]
    return kiln.arange(n).reshape([n if other_axis == axis % t.ndim else 1 for other_axis in range(t.ndim)])


# Scalar and elementwise operations.


def ceildiv(a, b):
    return a // b + (a % b != 0)


def rsqrt(x):
    return _restore_dtype(1 / kiln.sqrt(_to_compute_dtype(x)), x)


def sigmoid(x):
    promoted = _to_compute_dtype(x)
    # exp(-x) overflows for negative `x` where the result is still nonzero.
    exp_neg_abs = kiln.exp(-kiln.abs(promoted))
    return _restore_dtype(kiln.where(promoted >= 0, 1, exp_neg_abs) / (1 + exp_neg_abs), x)


def square(x):
    return x * x


def sign(x):
    return kiln.where(x != x, x, (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype))


def clip(x, low, high):
    return kiln.minimum(kiln.maximum(x, low), high)


def isnan(x):
    return x != x


def isinf(x):
    return kiln.abs(x) == kiln.inf


def isfinite(x):
    return kiln.abs(x) < kiln.inf


def logical_not(x):
    return x == 0


def logical_and(a, b):
    return (a != 0) & (b != 0)


def logical_or(a, b):
    return (a != 0) | (b != 0)


def random(seed, counter):
    """Uses the first word of Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011)."""
    key, count = seed.astype("uint64"), counter.astype("uint64")
    k0, k1 = key.astype("uint32"), (key >> 32).astype("uint32")
    c0, c1, c2, c3 = count.astype("uint32"), (count >> 32).astype("uint32"), kiln.uint32(0), kiln.uint32(0)
    for _ in kiln.static_range(10):
        p0, p1 = c0.astype("uint64") * 0xD2511F53, c2.astype("uint64") * 0xCD9E8D57
        c0, c2 = (p1 >> 32).astype("uint32") ^ c1 ^ k0, (p0 >> 32).astype("uint32") ^ c3 ^ k1
        c1, c3 = p1.astype("uint32"), p0.astype("uint32")
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return (c0 >> 8).astype("int32").astype("float32") * 2.0**-24


# Shapes.


def zeros_like(t, dtype=None):
    return kiln.zeros(t.shape, t.dtype if dtype is None else dtype)


def full_like(t, fill_value, dtype=None):
    return kiln.full(t.shape, fill_value, t.dtype if dtype is None else dtype)


def ravel(t):
    return t.reshape(-1)


def expand_dims(t, axis):
    assert -t.ndim - 1 <= axis <= t.ndim, f"axis {axis} is out of range for a result with {t.ndim + 1} axes"
    position = axis % (t.ndim + 1)
    return t.reshape((*t.shape[:position], 1, *t.shape[position:]))


def squeeze(t, axis):
    assert t.shape[axis] == 1, f"axis {axis} has extent {t.shape[axis]}, not 1"
    return t.reshape([t.shape[other_axis] for other_axis in range(t.ndim) if other_axis != axis % t.ndim])


def stack(tiles, axis=0):
    return kiln.concatenate([expand_dims(tile, axis) for tile in tiles], axis)


# Reductions and ordering.


def mean(t, axis=None, keepdims=False):
    total = kiln.sum(_to_compute_dtype(t), axis=axis, keepdims=keepdims)
    return _restore_dtype(total / (t.size // total.size), t)


def var(t, axis=None, keepdims=False):
    promoted = _to_compute_dtype(t)
    return _restore_dtype(mean(square(promoted - mean(promoted, axis, keepdims=True)), axis, keepdims), t)


def _find_first_index(t, best, axis, keepdims):
    """Returns the first index along `axis` at which `t` equals `best` or is NaN."""
    assert t.shape[axis] > 0, "argmin and argmax are undefined for an empty axis"
    is_match = (t == best) | (t != t)
    return kiln.min(kiln.where(is_match, _make_axis_indices(t, axis), t.shape[axis]), axis=axis, keepdims=keepdims)


def argmax(t, axis=None, keepdims=False):
    if axis is None:
        flat_index = argmax(t.reshape(-1), 0)
        return flat_index.reshape([1] * t.ndim) if keepdims else flat_index
    return _find_first_index(t, kiln.max(t, axis=axis, keepdims=True), axis, keepdims)


def argmin(t, axis=None, keepdims=False):
    return argmax(-t if t.dtype.kind == "f" else ~t, axis, keepdims)


def take_along_axis(t, indices, axis=-1):
    assert indices.ndim == t.ndim, f"the indices have {indices.ndim} axes, but the tile has {t.ndim}"
    assert -t.ndim <= axis < t.ndim, f"axis {axis} is out of range for a tile with {t.ndim} axes"
    return t[
        tuple(
            indices if other_axis == axis % t.ndim else _make_axis_indices(t, other_axis)
            for other_axis in range(t.ndim)
        )
    ]


def sort(t, axis=-1):
    keys = t.copy()
    return take_along_axis(keys, kiln.argsort(keys, axis), axis)


def softmax(t, axis=-1):
    x = _to_compute_dtype(t)
    e = kiln.exp(x - kiln.max(x, axis=axis, keepdims=True))
    # The sum is at least 1, so its reciprocal is a normal number.
    return _restore_dtype(e * (1 / kiln.sum(e, axis=axis, keepdims=True)), t)


def log_softmax(t, axis=-1):
    x = _to_compute_dtype(t)
    shifted = x - kiln.max(x, axis=axis, keepdims=True)
    return _restore_dtype(shifted - kiln.log(kiln.sum(kiln.exp(shifted), axis=axis, keepdims=True)), t)
