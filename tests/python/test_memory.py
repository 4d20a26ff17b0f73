"""Copies, gathers, scatters and atomics."""

import numpy as np
import numpy_model
import pytest
from helpers import (
    DTYPES,
    LAYOUTS,
    NUMERIC_DTYPES,
    assert_close,
    check_expression,
    copy_with_layout,
    parse_kernel,
    requires_host,
    sample_array,
)

import kiln

OFFSETS = [
    (0, 0),
    (2, 5),
    (-2, -7),
    (5, 30),
    (-3, 20),
    (7, 0),
    (0, -40),
    (100, 100),
    (-(2**63), 2**63 - 1),
    (1, -(2**63)),
]


@pytest.mark.parametrize("dtype", DTYPES)
def test_copies_pad_and_clip_on_every_side(device, rng, dtype):
    load_kernel = parse_kernel("x, y, i, j", "y[:] = kiln.copy_in(x[1:], [i, j], [5, 35], pad_value=1)")
    store_kernel = parse_kernel("x, y, i, j", "kiln.copy_out(kiln.copy_in(y, [0, 0], [5, 35]), x[1:, :-1], [i, j])")
    for layout in ("contiguous", rng.choice(LAYOUTS[1:])):
        for offsets in OFFSETS:
            x, y = copy_with_layout(sample_array(rng, (8, 41), dtype), layout), np.zeros((5, 35), dtype)
            load_kernel(x, y, *offsets)
            assert_close(y, numpy_model.copy_in(x[1:], offsets, (5, 35), 1))
            y, expected = sample_array(rng, (5, 35), dtype), x.copy()
            numpy_model.copy_out(y, expected[1:, :-1], offsets)
            store_kernel(x, y, *offsets)
            assert_close(x, expected)


@pytest.mark.parametrize("length", [0, 5, 16, 300, 511, 512, 600])
def test_tile_wider_than_row(device, length):
    x, y = np.arange(length, dtype="f"), np.zeros(513, "f")
    parse_kernel("x, y", "t = kiln.copy_in(x, [0], [512], pad_value=2); y[1:] = t * t; y[0] = t.sum()")(x, y)
    tile = numpy_model.copy_in(x, [0], [512], 2)
    np.testing.assert_array_equal(y, [tile.sum(), *tile * tile])


def test_copy_in_snapshots_its_source(device):
    x = np.arange(40, dtype="f")
    parse_kernel("x", "t = kiln.copy_in(x, [0], [40]); x[:] = 0; x[3] = 5; kiln.copy_out(t + x, x, [1])")(x)
    np.testing.assert_array_equal(x, [0, 0, 1, 2, 8, *range(4, 39)])


@pytest.mark.parametrize(
    "statement",
    ["x[1:] = x[:-1]", "x[:-1] += x[1:]", "x[:] = x[::-1]", "x[:] = x - x[0]", "x[:] = x.T", "x[:] = x @ x"],
)
def test_overlapping_assignment_reads_before_writing(device, statement):
    x = np.arange(400, dtype="int32").reshape(20, 20)
    expected = x.copy()
    exec(statement, {"x": expected})
    parse_kernel("x", statement)(x)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_gather(rng, dtype):
    values = {
        "a": sample_array(rng, (9, 11), dtype),
        "i": rng.integers(-5, 14, (4, 1)),
        "j": rng.integers(0, 11, 37, "int16"),
    }
    check_expression(rng, "kiln.gather(a, (i, j), mask=(i >= 0) & (i < 9), other=1)", **values)


@pytest.mark.parametrize("dtype", DTYPES)
def test_scatter_keeps_the_last_of_equal_indices(device, rng, dtype):
    x = copy_with_layout(sample_array(rng, (20,), dtype), rng.choice(LAYOUTS))
    index = rng.integers(-5, 20, 50)
    value = sample_array(rng, (50,), dtype)
    expected = x.copy()
    numpy_model.scatter(expected, index, value, index >= 0)
    parse_kernel("x, i, v", "kiln.scatter(x, i, v, mask=i >= 0)")(x, index, value)
    assert_close(x, expected)


@pytest.mark.parametrize("dtype", NUMERIC_DTYPES)
def test_atomics_return_the_old_values(device, rng, dtype):
    kernel = parse_kernel(
        "x, i, v, old",
        """
        old[0] = kiln.atomic_add(x[0], i, v, mask=i >= 0)
        old[1] = kiln.atomic_max(x[1], i, v, mask=i >= 0)
        old[2] = kiln.atomic_min(x[2], i, v, mask=i >= 0)
        old[3] = kiln.atomic_exchange(x[3], i, v, mask=i >= 0)
        old[4] = kiln.atomic_cas(x[4], i, 1, v, mask=i >= 0)
        """,
    )
    x = rng.integers(0, 3, (5, 6)).astype(dtype)
    index = rng.integers(-1, 6, 21)
    value = rng.integers(0, 5, 21).astype(dtype)
    expected, expected_old, old = x.copy(), np.zeros((5, 21), dtype), np.ones((5, 21), dtype)
    for row, update in enumerate([np.add, max, min, lambda _, v: v, lambda a, v: v if a == 1 else a]):
        for k in np.flatnonzero(index >= 0):
            expected_old[row, k] = expected[row, index[k]]
            expected[row, index[k]] = update(expected[row, index[k]], value[k])
    kernel(x, index, value, old)
    assert_close(x, expected)
    assert_close(old, expected_old)


@pytest.mark.parametrize("dtype", ["int32", "float32", "float64"])
def test_atomics_lose_no_update_between_threads(dtype):
    counts = np.zeros(3, dtype)
    parse_kernel("x", "kiln.atomic_add(x, kiln.arange(300) % 3, 1)")[2000](counts)
    np.testing.assert_array_equal(counts, [200_000] * 3)


def test_global_tensor(device):
    kernel = parse_kernel("p: kiln.GlobalAddress, n", "kiln.global_tensor(p, [n, 4])[:, 1] = 7")
    x = np.zeros((2, 6), "int8")
    kernel(x, 3)
    np.testing.assert_array_equal(x.ravel(), [0, 7, 0, 0] * 3)
    with pytest.raises(kiln.KernelError, match=r"shape \(4, 4\) does not fit in `p`, which has 12"):
        kernel(x, 4)
    with pytest.raises(kiln.LaunchError, match="contiguous"):
        kernel(x.T, 3)


@pytest.mark.parametrize("reuse", [True, False])
@requires_host
def test_tiles_too_large_for_the_stack(reuse):
    kernel = kiln.parse(f"""
@kiln.jit(reuse_alloc={reuse})
def large(x, y):
    t = kiln.cumsum(kiln.copy_in(x, [0, 0], [2048, 2048]), axis=0)
    u = kiln.cumsum(t, axis=1)
    y[kiln.block_idx()] = kiln.cumsum(u.T, axis=0)[-1, -1] - u[5, 5]
""")
    x, y = np.ones((10, 10), "int64"), np.zeros(4, "int64")
    kernel[4](x, y)
    np.testing.assert_array_equal(y, [550 + 100 * 2038 - 36] * 4)


def test_outputs_larger_than_the_caches(rng):
    """Large outputs use streaming stores. The rows of `y` start at every alignment."""
    x = rng.integers(0, 1000, (20011, 2503), "int32")
    y = np.zeros((20011, 2505), "int32")
    parse_kernel("x, y", "y[kiln.block_idx()] = x[kiln.block_idx()] + 1")[len(x)](x, y[:, 1:-1])
    assert (y[:, 1:-1] == x + 1).all()
    assert not y[:, [0, -1]].any()


def compute_philox_word(seed, counter):
    c, k = [counter % 2**32, counter >> 32, 0, 0], [seed % 2**32, seed >> 32]
    for _ in range(10):
        p, q = c[0] * 0xD2511F53, c[2] * 0xCD9E8D57
        c = [(q >> 32) ^ c[1] ^ k[0], q % 2**32, (p >> 32) ^ c[3] ^ k[1], p % 2**32]
        k = [(k[0] + 0x9E3779B9) % 2**32, (k[1] + 0xBB67AE85) % 2**32]
    return c[0]


@pytest.mark.parametrize(("seed", "first_counter"), [(0, 0), (2**40 + 3, 2**33)])
def test_random_is_philox(device, seed, first_counter):
    assert compute_philox_word(0, 0) == 0x6627E8D5, "the known answer from the Random123 library"
    y = np.empty(37, "f")
    parse_kernel("y, seed, first", "y[:] = kiln.random(seed, first + kiln.arange(37))")(y, seed, first_counter)
    np.testing.assert_array_equal(y, [(compute_philox_word(seed, first_counter + i) >> 8) / 2**24 for i in range(37)])
