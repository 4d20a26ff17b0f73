"""Thread kernels in the kernel language, and linking them with CUDA C++."""

import pickle

import numpy as np
import pytest
import softmax_threads
from helpers import (
    COMPILED_DEVICE,
    DTYPES,
    LAYOUTS,
    NUMERIC_DTYPES,
    assert_close,
    copy_with_layout,
    parse_kernel,
    sample_array,
)

import kiln


@pytest.fixture(params=[COMPILED_DEVICE, "checked", "interpreter"])
def device(request):
    with kiln.Device("cpu", check=True) if request.param == "checked" else kiln.Device(request.param) as current_device:
        yield current_device


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("variant_index", range(4))
def test_softmax_variants_are_numerically_stable(device, rng, variant_index, order):
    x = np.asarray(rng.standard_normal((37, 5), "f") * 30, order=order)
    x[:, 0], x[:, 1], x[3:5, 2] = -3.4e38, 3.4e38, (3.4e38, -3.4e38)
    y = np.zeros_like(x)
    list(softmax_threads.create_variants(x, y, resident_threads=64).values())[variant_index]()
    np.testing.assert_allclose(y, softmax_threads.compute_reference(x), rtol=1e-5, atol=1e-37)


@pytest.mark.parametrize(("order", "uses_gangs"), [("C", True), ("F", False)])
def test_lanes_follow_the_contiguous_axis(order, uses_gangs):
    x = np.zeros((40, 50), "f", order)
    assert ("threadIdx" in softmax_threads.thread_per_column.specialize(x, x.copy(order)).source("cpu")) == uses_gangs


@kiln.jit
def block_sum(value, warp_sums):
    for distance in [16, 8, 4, 2, 1]:
        value += kiln.shuffle_down(value, distance)
    if kiln.thread_idx() % 32 == 0:
        warp_sums[kiln.thread_idx() // 32] = value
    kiln.sync_threads()
    return kiln.sum(warp_sums)


@kiln.jit
def subtract_block_sum(x):
    i = kiln.block_idx() * kiln.block_dim() + kiln.thread_idx()
    x[i] -= block_sum(x[i], kiln.shared(None, x.dtype))


@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "float64"])
def test_callee_barrier_survives_pickling(device, rng, dtype):
    x = rng.integers(-3, 4, 192).astype(dtype)
    expected = (x.reshape(2, 96) - x.reshape(2, 96).sum(1, keepdims=True)).astype(dtype).ravel()
    func = subtract_block_sum.specialize(x)
    for launchable in (subtract_block_sum, pickle.loads(pickle.dumps(func))):
        launchable[2, 96, 3 * x.itemsize](y := x.copy())
        np.testing.assert_array_equal(y, expected)
    assert "__global__" in func.source("cuda")


def test_shared_memory_read_is_not_moved_past_barrier(device):
    kernel = parse_kernel(
        "out",
        """
        tile, t = kiln.shared((2, 33), "int64"), kiln.thread_idx()
        tile[:, t] = t
        kiln.sync_threads()
        snapshot = tile[1, :] + 1
        kiln.sync_threads()
        tile[1, t] = 0
        kiln.sync_threads()
        out[t, :] = snapshot
        """,
    )
    kernel[1, 33](out := np.zeros((33, 33), int))
    assert (out == np.arange(1, 34)).all()


def test_thread_local_tile_of_dynamic_size(device):
    x = np.arange(2000).reshape(40, 50)
    parse_kernel("x", "t = kiln.thread_idx()\nkiln.sync_warp()\nx[t, 1:] = x[t, :-1]")[1, 40](y := x.copy())
    np.testing.assert_array_equal(y[:, 1:], x[:, :-1])


def test_votes_and_shuffles_of_tiles(device):
    kernel = parse_kernel(
        "out",
        """
        t = kiln.thread_idx()
        out[t, 0] = kiln.ballot(t % 3 == 0)
        out[t, 1] = kiln.warp_any(t == 40) + 2 * kiln.warp_all(t < 40)
        out[t, 2:4] = kiln.shuffle_xor(kiln.arange(2) + 10 * t, 1)
        out[kiln.shuffle(t, 31 - t % 32), 4] = kiln.shuffle_up(t, 2)
        """,
    )
    kernel[1, 64](out := np.zeros((64, 5), int))
    t = np.arange(64)
    ballots = np.repeat((t % 3 == 0).reshape(2, 32) @ (1 << t[:32]), 32)
    expected = [ballots, np.repeat([2, 1], 32), 10 * (t ^ 1), 10 * (t ^ 1) + 1, np.where(t % 32 < 2, t, t - 2)[t ^ 31]]
    np.testing.assert_array_equal(out.T, expected)


def test_divergent_loops_and_extreme_ranges(device):
    kernel = parse_kernel(
        "out, limit",
        """
        t = kiln.thread_idx(1) * kiln.block_dim() + kiln.thread_idx()
        n, steps = t + 1, 0
        while n != 1:
            n = 3 * n + 1 if n % 2 else n // 2
            steps += 1
            if steps == 50:
                return
        for _ in range(limit - t, limit, 7):
            steps += 100
        for _ in range(t - limit, -limit, -t - 1):
            steps += 1000
        out[t] = steps
        """,
    )
    kernel[1, (10, 5)](out := np.full(50, -1), 2**63 - 1)

    def count_collatz_steps(n):
        return 0 if n == 1 else 1 + count_collatz_steps(3 * n + 1 if n % 2 else n // 2)

    assert out.tolist() == [
        -1 if count_collatz_steps(t + 1) >= 50 else count_collatz_steps(t + 1) + -(-t // 7) * 100 + (t > 0) * 1000
        for t in range(50)
    ]


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_and_layout_matches_interpreter(rng, dtype):
    expressions = (
        "a * b, a - b, a // b, a % b, -abs(a), kiln.exp(a), a / b" if dtype in NUMERIC_DTYPES else "a & b, a ^ b, ~a"
    )
    kernel = parse_kernel(
        "x, y, out",
        f"""
        t = kiln.thread_idx()
        a, b = x[t], y[t]
        kiln.sync_warp()
        for i, value in enumerate([kiln.maximum(a, b), a < b, kiln.where(t % 2, a, b), kiln.sort(x)[t], {expressions}]):
            out[i, t] = value
        """,
    )
    x, y = (copy_with_layout(sample_array(rng, 70, dtype), rng.choice(LAYOUTS)) for _ in "xy")
    outputs = [copy_with_layout(np.zeros((11, 70), "float64"), rng.choice(LAYOUTS)) for _ in range(2)]
    for out, name in zip(outputs, (COMPILED_DEVICE, "interpreter"), strict=True):
        with kiln.Device(name):
            kernel[1, 70](x, y, out)
    precision = dtype if "float" in dtype else "float32"
    with np.errstate(over="ignore"):
        assert_close(outputs[0].astype(precision), outputs[1], ulps=4)


@pytest.mark.parametrize("dtype", NUMERIC_DTYPES)
def test_atomics(device, rng, dtype):
    kernel = parse_kernel(
        "x, out",
        """
        i = kiln.block_idx() * 50 + kiln.thread_idx()
        kiln.atomic_add(out, (0, i % 4), x[i] > 0)
        kiln.atomic_max(out, (1, i // 50), x[i])
        kiln.atomic_min(out, (2, i % 4), x[i])
        """,
    )
    x, out = sample_array(rng, 200, dtype, with_edge_cases=False), np.zeros((3, 4), dtype)
    if "float" in dtype:
        x[:50], x[77], out[1, 0], out[1, 2] = -np.abs(x[:50]), np.nan, -np.inf, -np.nan
    expected = [
        (x > 0).reshape(-1, 4).sum(0),
        np.maximum(x.reshape(4, -1).max(1), out[1]),
        np.minimum(x.reshape(-1, 4).min(0), 0),
    ]
    kernel[4, 50](x, out)
    assert_close(out, np.array(expected, float))


def test_errors_and_printing(device, capsys):
    kernel = parse_kernel("x", "t = kiln.thread_idx()\nprint(t, x[t : t + 2])\nkiln.sync_threads()\nx[2 * t] = 1")
    with pytest.raises(kiln.KernelError, match="index 4 is out of range for axis 0 of `x`") as raised:
        kernel[1, 3](np.arange(4))
    assert raised.value.line == 5
    assert capsys.readouterr().out == "0 [0 1]\n1 [1 2]\n2 [2 3]\n"


@pytest.mark.parametrize(
    ("body", "subscript", "error", "message"),
    [
        ("kiln.thread_idx()", 4, kiln.LaunchError, r"kernel\[grid, block\]"),
        ("x[0] = kiln.block_dim()", (1, 2048), kiln.LaunchError, "1024"),
        ("kiln.shared(2**16)[0] = 1\nx[0] = 1", (1, 1), kiln.LaunchError, "shared memory"),
        ("kiln.sync_grid()", (10**6, 64), kiln.LaunchError, "max_resident_blocks"),
        ("kiln.shared(x.shape[0])", (1, 1), kiln.CompileError, "compile time"),
        ("kiln.shared(None)[2] = 1", (1, 1, 8), kiln.KernelError, "whose extent is 2"),
    ],
)
def test_invalid_launch_is_rejected(device, body, subscript, error, message):
    with pytest.raises(error, match=message):
        parse_kernel("x", body)[subscript](np.zeros(4))


def test_unused_thread_idx_still_requires_block_shape():
    func = parse_kernel("x", "kiln.thread_idx()\nkiln.atomic_add(x, 0, 1)").specialize(x := np.zeros(1))
    pickle.loads(pickle.dumps(func))[2, 3](x)
    assert x == 6
    with pytest.raises(kiln.ScheduleError, match="uses threads"):
        kiln.Schedule(func)


shade = kiln.extern("shade", "float32", ["float32", kiln.int32])
fill = kiln.extern("fill", None, ["float16*", "const int32*"])


@kiln.jit
def apply_shade(x, rows, counts):
    t = kiln.thread_idx()
    x[t] = shade(x[t], t)
    fill(rows[t], counts[t:])


@kiln.jit
def apply_shade_to_tile(x):
    x[:] = shade(x + 1, 2)


CALLEE_SOURCE = """
    #include <cuda_fp16.h>
    __device__ float shade(float x, int n) { return x * n; }
    extern "C" __device__ void fill(half* row, const int* count) { for (int i = 0; i < *count; ++i) row[i] = 1; }
"""


@pytest.mark.parametrize("is_checked", [False, True])
def test_kernel_language_calls_cuda(is_checked):
    x, rows, counts = np.full(40, 3, "f"), np.zeros((40, 4), "e"), np.arange(40, dtype=np.int32) % 5
    funcs = pickle.loads(pickle.dumps([apply_shade.specialize(x, rows, counts), apply_shade_to_tile.specialize(x)]))
    module = kiln.link(*funcs, kiln.Program(CALLEE_SOURCE).compile())
    with kiln.Device("cpu", check=is_checked):
        module.get_kernel("apply_shade")[1, 40](x, rows, counts)
        module.get_kernel("apply_shade_to_tile")(x)
    np.testing.assert_array_equal(x, 6 * np.arange(40) + 2)
    np.testing.assert_array_equal(rows, np.arange(4) < counts[:, None])
    with pytest.raises(kiln.LaunchError, match="contiguous"):
        module.get_kernel("apply_shade")[1, 40](x, np.asfortranarray(rows), counts)


@kiln.jit
def apply_weight(x, n, table, scale: kiln.ConstExpr):
    if n == 0:
        return 0
    return x * table[n, 1] * scale


@kiln.jit
def store_shade(out):
    out[kiln.thread_idx(), 1] = shade(2, kiln.thread_idx())


def test_cuda_calls_kernel_language():
    library = kiln.Program("""
        extern __device__ float apply_weight(float x, int n, const float* table);
        extern "C" __device__ void store_shade(float* out);
        __global__ void k(float* out, const float* table) {
          out[2 * threadIdx.x] = apply_weight(0.5f, threadIdx.x, table);
          store_shade(out);
        }""").compile()
    out, table = np.zeros((6, 2), "f"), np.arange(15, dtype="f").reshape(5, 3)
    objects = (
        apply_weight.specialize(1.0, 1, table, 4),
        store_shade.specialize(out),
        kiln.Program(CALLEE_SOURCE).compile(),
    )
    kernel = kiln.link(library, *objects).get_kernel("k")
    kernel[1, 5](out, table)
    np.testing.assert_array_equal(out[:5].T, [[0, 8, 14, 20, 26], [0, 2, 4, 6, 8]])
    with pytest.raises(kiln.KernelError, match="index 5 is out of range for axis 0 of `table`"):
        kernel[1, 6](out, table)


def test_linked_thread_function_makes_caller_a_thread_kernel():
    caller = parse_kernel("x", 'kiln.extern("store_index", None, ["int32*"])(x)').specialize(x := np.zeros(4, np.int32))
    callee = kiln.Program("__device__ void store_index(int* x) { x[threadIdx.x] = threadIdx.x; }").compile()
    kiln.link(caller, callee).get_kernel("kernel")[1, 4](x)
    assert x.tolist() == [0, 1, 2, 3]


def test_link_errors():
    x = np.zeros(4, "f")
    with pytest.raises(kiln.CompileError, match=r"shade\(.*\)` is undefined") as raised:
        apply_shade_to_tile(x)
    assert "shade(x + 1" in str(raised.value)
    with pytest.raises(kiln.CompileError, match=r"does not match.*double shade\(double, int\)"):
        kiln.link(
            apply_shade_to_tile.specialize(x),
            kiln.Program("__device__ double shade(double, int) { return 0; }").compile(),
        )
    for call, message in [
        ('"a b", None, [])(', "identifier"),
        ('"f", None, ["float32*"])(x[::2]', "contiguous"),
        ('"f", None, [])(1', "0 arguments"),
    ]:
        with pytest.raises(kiln.CompileError, match=message):
            parse_kernel("x", f"kiln.extern({call})")(x)
    with pytest.raises(kiln.CompileError, match="cannot return a number"):
        apply_weight(1.0, 1, np.zeros((2, 2)), 1)


@pytest.mark.parametrize("device_name", ["cpu", "cuda-sim"])
def test_checker_allows_a_block_that_returns_before_sync_grid(device_name):
    kernel = parse_kernel("y", "if kiln.block_idx() == 1:\n    y[1] = 5\n    return\nkiln.sync_grid()\ny[0] = 7")
    y = np.zeros(2)
    with kiln.Device(device_name, check=True):
        kernel[2, 1](y)
    assert y.tolist() == [7, 5]
