"""The Kiln kernels of the row benchmark: untuned tile kernels over the rows of a matrix."""

import math

import kiln


@kiln.jit
def map_rows(x, y, weight, bias, row_function: kiln.ConstExpr, tile: kiln.ConstExpr, pad_value: kiln.ConstExpr):
    row = kiln.block_idx() * tile[0]
    t = kiln.copy_in(x, [row, 0], tile, pad_value=pad_value)
    w, b = kiln.copy_in(weight, [0], tile[1:]), kiln.copy_in(bias, [0], tile[1:])
    kiln.copy_out(row_function(t, w, b, x.shape[1]), y, [row, 0])


@kiln.jit
def softmax(t, _weight, _bias, _width):
    return kiln.softmax(t)


@kiln.jit
def spelled_out_softmax(t, _weight, _bias, _width):
    e = kiln.exp(t - kiln.max(t, axis=1, keepdims=True))
    return e / kiln.sum(e, axis=1, keepdims=True)


@kiln.jit
def log_softmax(t, _weight, _bias, _width):
    shifted = t - kiln.max(t, axis=1, keepdims=True)
    return shifted - kiln.log(kiln.sum(kiln.exp(shifted), axis=1, keepdims=True))


@kiln.jit
def layer_norm(t, weight, bias, width):
    deviations = kiln.where(kiln.arange(t.shape[1]) < width, t - kiln.sum(t, axis=1, keepdims=True) / width, 0)
    return (
        deviations * kiln.rsqrt(kiln.sum(deviations * deviations, axis=1, keepdims=True) / width + 1e-5) * weight + bias
    )


@kiln.jit
def rms_norm(t, weight, _bias, width):
    return t * kiln.rsqrt(kiln.sum(t * t, axis=1, keepdims=True) / width + 1e-5) * weight


@kiln.jit
def bias_gelu(t, _weight, bias, _width):
    v = t + bias
    return 0.5 * v * (1 + kiln.erf(v * math.sqrt(0.5)))
