"""Compares `kiln.ops` with NumPy in float64."""

import math

import numpy as np
import pytest
from helpers import COMPILED_DEVICE, FLOAT_DTYPES, GPU_DEVICE, LAYOUTS, assert_close, copy_with_layout
from staging import wrap_with_staging

import kiln
from kiln import ops


@pytest.fixture(params=sorted({COMPILED_DEVICE, GPU_DEVICE}), autouse=True)
def ops_device(request):
    with kiln.Device(request.param) as device:
        yield device


def sample_normal(rng, shape, dtype, layout="contiguous"):
    return copy_with_layout(rng.standard_normal(shape).astype(dtype), layout)


def check_operator(name, arguments, expected, layout="contiguous", ulps=8, scale=0.0, **options):
    """Runs operator `name` with `out=`, and compares the result. `scale` is the magnitude of a result's summands."""
    dtype = next(array.dtype for array in arguments if array.dtype.kind not in "iu")
    out = copy_with_layout(np.full(np.shape(expected), 7, dtype), layout)
    wrap_with_staging(getattr(ops, name))(*arguments, **options, out=out)
    # A 16-bit result is rounded once, from float32.
    assert_close(
        out, np.asarray(expected), 1 if dtype.itemsize == 2 else ulps, scale / (64 if dtype.itemsize == 2 else 1)
    )


def logsumexp(x, axis):
    row_max = x.max(axis, keepdims=True)
    return np.log(np.exp(x - row_max).sum(axis, keepdims=True)) + row_max


AXIS_OPERATORS = {
    "softmax": (lambda x, axis: np.exp(x - logsumexp(x, axis)), 0),
    "log_softmax": (lambda x, axis: x - logsumexp(x, axis), 1),
    "logsumexp": (lambda x, axis: logsumexp(x, axis).squeeze(axis), 1),
    "sum": (np.sum, 16),
    "cumsum": (np.cumsum, 16),
}
CASES = [
    ((37, 301), -1, "float32", "contiguous"),
    ((301, 37), 0, "bfloat16", "contiguous"),
    ((3, 50, 1, 21), 1, "float64", "transposed"),
    ((5, 4, 33), -3, "float16", "sliced"),
    ((300,), 0, "float32", "reversed"),
    ((2, 1, 19), 1, "float32", "misaligned"),
]


@pytest.mark.parametrize("name", AXIS_OPERATORS)
@pytest.mark.parametrize(("shape", "axis", "dtype", "layout"), CASES)
def test_axis_operators(rng, name, shape, axis, dtype, layout):
    x, (reference, scale) = sample_normal(rng, shape, dtype, layout), AXIS_OPERATORS[name]
    check_operator(name, [x], reference(x.astype(float), axis), rng.choice(LAYOUTS), 16, scale, axis=axis)


@pytest.mark.parametrize(
    ("shape", "dtype", "layout"), [(shape, *dtype_and_layout) for shape, _, *dtype_and_layout in CASES]
)
def test_norm_and_elementwise_operators(rng, shape, dtype, layout):
    x, (weight, bias) = sample_normal(rng, shape, dtype, layout), sample_normal(rng, (2, shape[-1]), dtype)
    v, w, b = (array.astype(float) for array in (x, weight, bias))
    normalized = (v - v.mean(-1, keepdims=True)) / np.sqrt(v.var(-1, keepdims=True) + 1e-5)
    check_operator("layer_norm", [x, weight, bias], normalized * w + b, layout, scale=2)
    check_operator("rms_norm", [x], v / np.sqrt((v * v).mean(-1, keepdims=True) + 0.5), eps=0.5)
    check_operator("gelu", [x], v * (1 + np.vectorize(math.erf)(v / math.sqrt(2))) / 2, layout, scale=1)
    check_operator(
        "gelu", [x], v * (1 + np.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))) / 2, scale=1, approximate="tanh"
    )
    check_operator("transpose", [x], v.T, ulps=0)
    check_operator("sum", [x], v.sum(keepdims=True), scale=100, keepdims=True)


def test_infinities_and_empty_arrays():
    x = np.array([[-np.inf, -np.inf], [np.inf, 0], [1e30, 1e30], [np.nan, 0]], "f")
    check_operator("logsumexp", [x], [-np.inf, np.inf, 1e30, np.nan])
    check_operator("logsumexp", [x[:, :0]], [-np.inf] * 4)
    check_operator("sum", [x[:0]], [0.0, 0.0], axis=0)
    check_operator("softmax", [x[:, :0]], x[:, :0])
    check_operator("matmul", [np.ones((6, 0), "f"), np.ones((0, 7), "f")], np.zeros((6, 7)))


@pytest.mark.parametrize(
    ("left", "right", "dtype", "layout"),
    [
        ((70, 45), (45, 130), "float32", "contiguous"),
        ((70, 48), (48, 64), "float16", "transposed"),
        ((3, 5, 33), (33, 20), "bfloat16", "contiguous"),
        ((2, 1, 9, 7), (3, 7, 8), "float64", "sliced"),
        ((2, 100), (100, 300), "bfloat16", "contiguous"),
        ((300, 100), (100,), "float32", "reversed"),
        ((9,), (4, 9, 6), "float32", "misaligned"),
        ((50,), (50,), "float64", "contiguous"),
    ],
)
def test_matmul(rng, left, right, dtype, layout):
    a, b = sample_normal(rng, left, dtype, layout), sample_normal(rng, right, dtype, layout)
    check_operator("matmul", [a, b], a.astype(float) @ b.astype(float), layout, scale=10)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("batch", "sizes", "dtype", "layout"),
    [
        ((2, 3), (70, 101, 24, 40), "float32", "contiguous"),
        ((), (130, 33, 64, 64), "bfloat16", "transposed"),
        ((4,), (1, 50, 16, 16), "float64", "sliced"),
        ((2,), (20, 20, 520, 3), "float32", "contiguous"),
    ],
)
def test_attention(rng, causal, batch, sizes, dtype, layout):
    length, key_count, width, value_width = sizes
    # The keys are broadcast along the last batch axis.
    shapes = (
        (*batch, length, width),
        (*batch[:-1], *[1] * bool(batch), key_count, width),
        (*batch, key_count, value_width),
    )
    q, k, v = (sample_normal(rng, shape, dtype, layout) for shape in shapes)
    scores = q.astype(float) @ k.astype(float).swapaxes(-1, -2) / math.sqrt(width)
    scores = np.where(np.tri(length, key_count, dtype=bool) | (not causal), scores, -np.inf)
    check_operator(
        "attention", [q, k, v], np.exp(scores - logsumexp(scores, -1)) @ v.astype(float), layout, scale=2, causal=causal
    )


@pytest.mark.parametrize(
    ("kernel_size", "stride", "padding", "dtype", "layout"),
    [
        ((3, 3), 1, 1, "float32", "contiguous"),
        ((2, 5), (3, 2), (0, 4), "float64", "transposed"),
        ((1, 1), 2, 0, "float16", "sliced"),
    ],
)
def test_conv2d(rng, kernel_size, stride, padding, dtype, layout):
    x, w, bias = (sample_normal(rng, shape, dtype, layout) for shape in ((2, 3, 11, 19), (5, 3, *kernel_size), (5,)))
    (stride_h, stride_w), (top, left) = np.broadcast_to(stride, 2), np.broadcast_to(padding, 2)
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), (top, top), (left, left)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel_size, (2, 3))[:, :, ::stride_h, ::stride_w]
    expected = np.einsum("ncijpq,fcpq->nfij", windows, w.astype(float)) + bias.astype(float)[:, None, None]
    check_operator("conv2d", [x, w, bias], expected, layout, scale=5, stride=stride, padding=padding)


def test_embedding_and_transpose_with_axes(rng, ops_device):
    table, ids = sample_normal(rng, (9, 21), "float16"), rng.integers(0, 9, (3, 4), np.int32)
    check_operator("embedding", [ids, table], table[ids], "transposed", ulps=0)
    check_operator("transpose", [table[ids]], table[ids].transpose(1, 2, 0), axes=(1, -1, 0), ulps=0)
    with pytest.raises(kiln.KernelError, match="index 9 is out of range"):
        wrap_with_staging(ops.embedding)(np.array([9], np.int32), table)


@pytest.mark.parametrize("dtype", [*FLOAT_DTYPES, "int8", "uint8", "bool"])
def test_allocated_result_has_input_dtype_and_order(dtype):
    values = np.asfortranarray(np.ones((3, 200), dtype))
    result = ops.cumsum(kiln.asarray(values))
    assert result.dtype == (dtype if dtype in FLOAT_DTYPES else np.cumsum(values).dtype.name)
    assert result.strides == (result.itemsize, 3 * result.itemsize)
    np.testing.assert_array_equal(result.numpy()[:, -1].astype(float), 200)


def test_in_place_operation_and_return_type(rng, ops_device):
    x = kiln.asarray(values := sample_normal(rng, (9, 9), "float32"))
    expected = np.exp(values - logsumexp(values, 0))
    assert ops.matmul(ops.softmax(x, 0, out=x), x, out=x) is x
    np.testing.assert_allclose(x.numpy(), expected @ expected, rtol=1e-5)
    assert ops_device.name.startswith("cuda:") or type(ops.sum(values)) is np.ndarray


def test_invalid_arguments_are_rejected():
    x, ids = kiln.zeros((2, 3)), kiln.zeros(3, "int32")
    image = kiln.zeros((1, 1, 2, 2))
    for call, message in [
        (lambda: ops.softmax(ids), "`softmax` takes floats, but got an array of int32"),
        (lambda: ops.softmax([1.0]), "`x` must be an array"),
        (lambda: ops.sum(x, 2), r"got `axis` 2, which is out of range for the shape \(2, 3\)"),
        (lambda: ops.gelu(x, out=ids), r"needs an `out` of shape \(2, 3\)"),
        (lambda: ops.layer_norm(x, x), r"needs a `weight` of shape \(3,\)"),
        (lambda: ops.matmul(x, x), r"cannot multiply the shapes \(2, 3\) and \(2, 3\)"),
        (lambda: ops.attention(x, x, image.as_strided((3, 1), (4, 4))), r"takes \(\.\.\., L, D\)"),
        (lambda: ops.attention(x, x, x, out=x), "shares no memory"),
        (lambda: ops.transpose(x, (0, 0)), "got axis 0 twice"),
        (lambda: ops.embedding(x, ids), "needs integer `ids`"),
        (lambda: ops.conv2d(image, image, stride=0), r"needs `stride` in \[1, "),
        (lambda: ops.conv2d(image, kiln.zeros((1, 1, 3, 3))), "cannot fit the filters"),
    ]:
        with pytest.raises(kiln.LaunchError, match=message):
            call()


def test_attention_with_leading_negative_infinity_scores():
    q, k, v = np.ones((64, 8), "float32"), np.ones((200, 8), "float32"), np.ones((200, 4), "float32")
    k[:96] = -np.inf
    check_operator("attention", [q, k, v], v[:64])


def test_long_sum_is_accurate():
    x = np.full(1_000_000, 0.1, "float32")
    check_operator("sum", [x], x.sum(dtype="float64"), ulps=32)
    check_operator("sum", [x], x.sum(dtype="float64"), ulps=32, axis=0)
