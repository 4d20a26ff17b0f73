"""Code paths for arrays that exceed a core's caches, or that are read along a non-contiguous axis."""

import numpy as np
import pytest
from helpers import assert_close, copy_with_layout, parse_kernel, requires_host, sample_array

import kiln

pytestmark = requires_host
# An element count that exceeds the per-core caches of any processor.
LARGE_ELEMENT_COUNT = (1 << 21) * kiln.thread_count()


@pytest.mark.parametrize("rows", [5, 31, 32, 77, 1003, 100_001])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y[:] = kiln.sum(x, axis=0)", lambda x: x.sum(0)),
        ("y[:] = kiln.max(x[1:] * 2, axis=0) - kiln.min(x, axis=0)", lambda x: (x[1:] * 2).max(0) - x.min(0)),
        (
            """
            for j in range(x.shape[1]):
                first, total, bits = x[0, j], 7, 0
                for k in range(2, len(x)):
                    total += x[k, j] - first
                    bits |= x[k, j] & k
                y[j] = total + bits
            """,
            lambda x: (x[2:] - x[0]).sum(0) + 7 + np.bitwise_or.reduce(x[2:] & np.arange(2, len(x))[:, None]),
        ),
    ],
)
def test_column_reductions(rng, rows, body, expected):
    x = rng.integers(-99, 99, (rows, LARGE_ELEMENT_COUNT // 8 // rows + 9))
    parse_kernel("x, y", body)(x, y := np.zeros(x.shape[1], "int64"))
    assert_close(y, expected(x))


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "float32", "float64"])
def test_transposes(rng, dtype):
    kernel = parse_kernel("x, y", "y[...] = x.T")
    for shape in [(1, 9), (3, 200), (15, 33), (64, 128), (131, 257), (300, 7), (5, 40, 70), (1500, 1501)]:
        x, y = sample_array(rng, shape, dtype), copy_with_layout(np.zeros(shape[::-1], dtype), "contiguous")
        kernel(x, y)
        assert y.tobytes() == x.T.tobytes()
    assert "kiln::transpose<" in kernel.specialize(x, y).source("cpu")


def test_transposed_operand_in_elementwise_expression(rng):
    a, b, c, y = rng.integers(-99, 99, (4, 70, 70), "int32")
    parse_kernel("a, b, c, y", "y.T[...] = a[::-1] + b.T * c[:, ::-1] - y.T")(a, b, c, actual := y.copy())
    assert_close(actual.T, a[::-1] + b.T * c[:, ::-1] - y.T)


@pytest.mark.parametrize("offsets", [(0, 0), (-5, 3), (40, -70), (90, 30), (500, 0)])
def test_padded_tile_is_transposed(rng, offsets):
    x, y = rng.standard_normal((150, 140), np.float32), np.zeros((100, 130), "float32")
    parse_kernel("x, y, i, j", "kiln.copy_out(kiln.copy_in(x, [i, j], [130, 100], 7).T, y, [0, 0])")(x, y, *offsets)
    i, j = np.add(offsets, 600)
    assert_close(y, np.pad(x, 600, constant_values=7)[i : i + 130, j : j + 100].T)


def test_result_is_not_materialized_before_store():
    x = np.ones((9, 9), "float32")
    source = parse_kernel("x, y", "y[...] = kiln.softmax(x)").specialize(x, x.copy()).source("cpu")
    assert source.count("kiln::parallel_for") == 1


def test_loop_over_tile_is_vectorized(rng):
    kernel = parse_kernel("x, y", "t = x * 2\nx[:] = 0\nfor i in range(len(y)):\n    y[i] = t[i] + t[0]")
    x = rng.standard_normal(101, np.float32)
    kernel(x.copy(), y := np.zeros_like(x))
    assert_close(y, 2 * x + 2 * x[0])
    assert "kiln::store(y" in kernel.specialize(x, y).source("cpu")


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_stride_two_load(rng, dtype):
    for length in (1, 15, 63, 64, 201):
        x, y = sample_array(rng, length, dtype), np.zeros((length + 1) // 2, dtype)
        parse_kernel("x, y", "y[:] = x[::2]")(x, y)
        assert_close(y, x[::2])


def test_many_consecutive_loop_nests(rng):
    nest_template = "for i in range(1, len(x)):\n    for j in range(len(x)):\n        x[i, j] += x[i - 1, j] // {}\n"
    x, kernel = rng.integers(0, 9, (4, 4)), parse_kernel("x", "".join(map(nest_template.format, range(1, 41))))
    kernel(actual := x.copy())
    with kiln.Device("interpreter"):
        kernel(x)
    assert_close(actual, x)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32", "float64"])
@pytest.mark.parametrize("rows", [5, 67, 1031])
def test_block_per_row_of_column_major_matrix(rng, rows, dtype):
    body = """
        i = kiln.block_idx()
        y[i] = x[i] - kiln.max(x[i]) + z[i, ::-1] + x[i, 0]
        """
    x, z = rng.integers(0, 30, (2, LARGE_ELEMENT_COUNT // 8 // rows + 9, rows)).astype(dtype).transpose(0, 2, 1)
    kernel, y = parse_kernel("x, z, y", body), np.zeros(x.shape, dtype)
    kernel[rows - 1](x, z, y)
    assert_close(y[:-1], (x - x.max(1, keepdims=True) + z[:, ::-1] + x[:, :1])[:-1])
    assert not y[-1].any()
    with pytest.raises(kiln.KernelError, match="out of range for axis 0"):
        kernel[rows + 200](x, z, y)


def test_only_fully_read_rows_are_transposed():
    x, y = np.ones((LARGE_ELEMENT_COUNT // 1024, 1024), "float32", "F"), np.ones(LARGE_ELEMENT_COUNT // 1024, "float32")

    def uses_transpose(body):
        return "kiln::transpose<" in parse_kernel("x, y", f"i = kiln.block_idx()\n{body}").specialize(x, y).source(
            "cpu"
        )

    assert uses_transpose("y[i] = kiln.sum(x[i])")
    assert not uses_transpose("y[i] = kiln.sum(x[i, :4])")
    assert not uses_transpose("for j in range(0, x.shape[1], 500):\n    y[i] += x[i, j]")
    assert not uses_transpose("for j in range(x.shape[1] - 4, x.shape[1]):\n    y[i] += x[i, j]")
    assert not uses_transpose("x[i] /= kiln.sum(x[i])")


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_matmul_in_each_memory_order(rng, orders):
    kernel = parse_kernel("a, b, c", "c[...] = a @ b")
    for m, k, n in [(7, 3, 5), (100, 530, 83), (301, 70, 200), (50, 0, 9)]:
        a, b = (
            rng.integers(-9, 9, s).astype("float32", order) for s, order in zip([(m, k), (k, n)], orders, strict=True)
        )
        kernel(a, b, c := np.ones((m, n), "float32"))
        assert_close(c, a @ b)
    source = kernel.specialize(a, b, c).source("cpu")
    assert "matmul_result" not in source
    assert "product" not in source


def test_slice_of_matmul(rng):
    a, b, c = rng.integers(-9, 9, (3, 2, 40, 40)).astype("float32")
    parse_kernel("a, b, c", "c[1:, :13, 5:] = (a @ b + c)[:1, 38:0:-3, :35]")(a, b, actual := c.copy())
    c[1:, :13, 5:] = (a @ b + c)[:1, 38:0:-3, :35]
    assert_close(actual, c)


def test_transposed_gather_mask_with_wrapping_index():
    x, y = np.ones((40, 40), "float32"), np.zeros((40, 40), "float32")
    body = """
        i, j = kiln.arange(40)[:, None], kiln.arange(40)
        y[...] = kiln.gather(x, (j, i), mask=j + first < first + 5, other=7)
        """
    parse_kernel("x, y, first", body)(x, y, first := 2**63 - 32)
    assert_close(y, np.where(np.arange(40) + first < first + 5, x, 7))


@pytest.mark.parametrize("body", ["y[2:n] = x[2:n] * 3", "y[2:n] += x[2:n] * 2", "y[2:n] = y[2:n] * 2 + x[2:n]"])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_short_row_elements_are_updated_once(dtype, body):
    kernel, x = parse_kernel("x, y, n", body), np.arange(42, dtype=dtype)
    for n in range(42):
        kernel(x, y := x.copy(), n)
        assert_close(y, np.where((x >= 2) & (x < n), 3 * x, x))
