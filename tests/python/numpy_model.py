"""A NumPy implementation of the kernel language, with which CPython can run a kernel's source as a reference."""

import builtins
import itertools
import math
from types import SimpleNamespace

import numpy as np


def _compute_overlap(tensor, offsets, shape):
    """Returns the intersection of `tensor` and the tile at `offsets`, as slices of the tensor and of the tile."""
    tensor_slices, tile_slices = [], []
    for extent, offset, size in zip(tensor.shape, offsets, shape, strict=True):
        start = min(max(offset, 0), extent)
        end = max(min(offset + size, extent), start)
        tensor_slices.append(slice(start, end))
        tile_slices.append(slice(start - offset, end - offset) if end > start else slice(0, 0))
    return tuple(tensor_slices), tuple(tile_slices)


def copy_in(tensor, offsets, shape, pad_value=0):
    tile = np.full(shape, pad_value, tensor.dtype)
    tensor_slices, tile_slices = _compute_overlap(tensor, offsets, shape)
    tile[tile_slices] = tensor[tensor_slices]
    return tile


def copy_out(tile, tensor, offsets):
    tensor_slices, tile_slices = _compute_overlap(tensor, offsets, tile.shape)
    tensor[tensor_slices] = tile[tile_slices]


def _apply_mask(index, mask, value):
    mask, value, *index = np.broadcast_arrays(mask, value, *(index if isinstance(index, tuple) else [index]))
    return mask, value, tuple(axis_index[mask] for axis_index in index)


def gather(tensor, index, mask=True, other=0):
    mask, other, index = _apply_mask(index, mask, other)
    result = other.astype(tensor.dtype)
    result[mask] = tensor[index]
    return result


def scatter(tensor, index, value, mask=True):
    mask, value, index = _apply_mask(index, mask, value)
    tensor[index] = value[mask]


def softmax(t, axis=-1):
    e = np.exp(t - t.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


class Model(SimpleNamespace):
    def __getattr__(self, name):
        return getattr(np, name)


kiln = Model(
    copy_in=copy_in,
    copy_out=copy_out,
    gather=gather,
    scatter=scatter,
    softmax=softmax,
    log_softmax=lambda t, axis=-1: np.log(softmax(t, axis)),
    rsqrt=lambda x: 1 / np.sqrt(x),
    sigmoid=lambda x: np.exp(-np.logaddexp(0, -x)),
    erf=np.vectorize(math.erf, otypes=[np.float64]),
    argsort=lambda t, axis=-1: np.argsort(t, axis, kind="stable"),
    number=lambda value, dtype: np.asarray(value).astype(dtype)[()],
    ceildiv=lambda a, b: -(-a // b),
    range=lambda *bounds, **_hints: builtins.range(*bounds),
)


def evaluate(expression, **values):
    with np.errstate(all="ignore"):
        return np.asarray(eval(expression, {"kiln": kiln}, values))


def run_kernel(text, grid, *arguments):
    """Runs the last function of `text` once for each block."""
    model = Model(**vars(kiln), block_num=lambda axis=0: grid[axis])
    namespace = {"kiln": model}
    exec(text, namespace)
    for block in itertools.product(*map(range, grid)):
        model.block_idx = lambda axis=0, block=block: block[axis]
        with np.errstate(all="ignore"):
            [*namespace.values()][-1](*arguments)
