"""Compares the functions of the CUDA device headers with NumPy."""

import math

import ml_dtypes
import numpy as np
import pytest
from helpers import assert_close, compile_cuda_kernel

import kiln

CUDA_TYPES = {
    "float32": "float",
    "float64": "double",
    "int32": "int",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
}
CUDA_TYPES |= {"float16": "__half", "bfloat16": "__nv_bfloat16", "int64": "long long"}


def evaluate_expressions(expressions, dtype, *operands, block=96, prelude=""):
    """Returns one row per expression. An expression may use operands `x`, `y` and `z`, thread index `t` and `lane`."""
    names, count = "xyz"[: len(operands)], len(operands[0])
    parameters = "".join(
        f", const {CUDA_TYPES[operand.dtype.name]}* {name}s" for name, operand in zip(names, operands, strict=True)
    )
    kernel = compile_cuda_kernel(f"""
        #include <cuda_fp16.h>
        #include <cuda_bf16.h>
        #include <cooperative_groups.h>
        #include <cooperative_groups/reduce.h>
        #include <cooperative_groups/scan.h>
        namespace cg = cooperative_groups;
        __global__ void k({CUDA_TYPES[dtype]}* out{parameters}) {{
          const int t = blockIdx.x * blockDim.x + threadIdx.x, lane = t % 32;
          if (t >= {count}) return;
          {" ".join(f"const auto {name} = {name}s[t];" for name in names)} {prelude}
          {" ".join(f"out[{i * count} + t] = {expression};" for i, expression in enumerate(expressions))}
        }}""")
    outputs = np.zeros((2, len(expressions), count), dtype)
    for out, is_checked in zip(outputs, (False, True), strict=True):
        with kiln.Device("cpu", check=is_checked):
            kernel[kiln.ceildiv(count, block), block](out, *operands)
    assert_close(outputs[1], outputs[0], ulps=1)
    return outputs[0]


def check_expressions(table, dtype, *operands, ulps=0, **options):
    for row, (expression, expected) in zip(
        evaluate_expressions(table, dtype, *operands, **options), table.items(), strict=True
    ):
        try:
            assert_close(row, np.broadcast_to(expected, row.shape), ulps)
        except AssertionError as error:
            raise AssertionError(expression) from error


@pytest.mark.parametrize(("dtype", "suffix"), [("float32", "f"), ("float32", ""), ("float64", "")])
def test_math_library(rng, dtype, suffix):
    operands = np.concatenate([rng.uniform(-9, 9, (2, 150)), [[0, 0.5, 1, np.inf, np.nan], [2, 2, 2, 2, 2]]], 1).astype(
        dtype
    )
    x, y = operands.astype(np.longdouble)

    def map_over_x(function):
        return np.array([function(value) for value in operands[0].tolist()])

    with np.errstate(all="ignore"):
        unary = {
            name: getattr(np, name)(x)
            for name in [
                "sin",
                "cos",
                "tan",
                "sinh",
                "cosh",
                "tanh",
                "exp",
                "exp2",
                "expm1",
                "log",
                "log2",
                "log10",
                "log1p",
                "sqrt",
                "cbrt",
                "floor",
                "ceil",
                "trunc",
                "rint",
                "fabs",
            ]
        }
        unary |= {"a" + name: getattr(np, "arc" + name)(x) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]}
        unary |= {"exp10": 10**x, "rsqrt": 1 / np.sqrt(x), "erf": map_over_x(math.erf), "erfc": map_over_x(math.erfc)}
        unary |= {
            "round": np.trunc(x + np.copysign(0.5, x)),
            "normcdf": map_over_x(lambda v: math.erfc(-v * math.sqrt(0.5)) / 2),
        }
        pi = np.arccos(np.longdouble(-1))
        unary |= {
            "sinpi": np.sin(pi * (x - np.rint(x))) * (-1) ** np.rint(x),
            "cospi": np.sin(pi * (0.5 - abs(x - np.rint(x)))) * (-1) ** np.rint(x),
        }
        binary = {
            "pow": x**y,
            "atan2": np.arctan2(x, y),
            **{name: getattr(np, name)(x, y) for name in ["hypot", "fmod", "fmin", "fmax", "copysign"]},
        }
        table = {f"{name}{suffix}(x)": value for name, value in unary.items()}
        table |= {f"{name}{suffix}(x, y)": value for name, value in binary.items()}
        table |= {f"fma{suffix}(x, y, y)": x * y + y, "pow(x, 2)": x * x, f"ldexp{suffix}(x, 3)": 8 * x}
        table |= {"max(x, y)": np.fmax(x, y), "isnan(x) + 2 * isinf(x)": np.isnan(x) + 2 * np.isinf(x)}
    check_expressions(table, dtype, *operands, ulps=4)


def test_float_intrinsics(rng):
    x, y = rng.uniform(0.1, 3, (2, 100)).astype("f")
    x64 = x.astype(float)
    table = {"__expf(x)": np.exp(x64), "__logf(x)": np.log(x64), "__powf(x, y)": x64**y, "__sinf(x)": np.sin(x64)}
    check_expressions(
        table | {"__fdividef(x, y)": x64 / y, "__saturatef(x - 1)": np.clip(x - 1, 0, 1)}, "float32", x, y, ulps=4
    )
    check_expressions(
        {"__fadd_rn(__fmul_rn(x, y), -x)": x * y - x, "__int_as_float(__float_as_int(x) + 1)": np.nextafter(x, 9)},
        "float32",
        x,
        y,
    )
    x = np.float32([-1e10, -2.5, -0.5, 0.5, 1.5, 2.7, 3e9, np.nan])
    table = {
        "__float2int_rn(x)": [-(2**31), -2, 0, 0, 2, 3, 2**31 - 1, 0],
        "__float2uint_ru(x)": [0, 0, 0, 1, 2, 3, 3 * 10**9, 0],
    }
    check_expressions(table | {"__float2ll_rd(x)": [-(10**10), -3, -1, 0, 1, 2, 3 * 10**9, 0]}, "int64", x)


def test_integer_intrinsics(rng):
    x, y = rng.integers(0, 2**32, (2, 100), np.uint32) >> rng.integers(0, 33, (2, 100), np.uint32)
    a, b = x.tolist(), y.tolist()
    table = {
        "__popc(x)": [value.bit_count() for value in a],
        "__clz(x)": [32 - value.bit_length() for value in a],
        "__ffs(x)": [(value & -value).bit_length() for value in a],
        "__brev(x)": [int(f"{value:032b}"[::-1], 2) for value in a],
        "__umulhi(x, y)": [p * q >> 32 for p, q in zip(a, b, strict=True)],
        "__mulhi(x, y)": (x.view(np.int32).astype(np.int64) * y.view(np.int32) >> 32).astype(np.uint32),
        "__umul64hi(~0ULL - x, y)": [(2**64 - 1 - p) * q >> 64 for p, q in zip(a, b, strict=True)],
        "__byte_perm(x, y, 0x0474)": (y & 0xFF) * 0x10001 | y >> 24 << 8 | x << 24,
        "__funnelshift_r(x, y, 36)": x >> 4 | y << 28,
        "__usad(x, y, 1)": np.maximum(x, y) - np.minimum(x, y) + 1,
        "__dp4a(x, y, 1u)": (x.view(np.uint8).astype(int) * y.view(np.uint8)).reshape(-1, 4).sum(1) + 1,
        "min(x, 7) + abs(-3)": np.minimum(x, 7) + 3,
    }
    check_expressions(table, "uint32", x, y)


@pytest.mark.parametrize(("dtype", "name"), [("float16", "half"), ("bfloat16", "bfloat16")])
def test_sixteen_bit_floats(rng, dtype, name):
    x, y = (rng.standard_normal((2, 100)) * 30).astype(dtype)
    a, b = x.astype(float), y.astype(float)
    pair = f"__halves2{name}2(x, y)"
    table = {"x + y": a + b, "__hmul(x, y)": a * b, "x / y": a / b, "-x": -a, "__hfma(x, y, x)": a * b + a}
    table |= {"x < y ? x : y": np.minimum(a, b), "__hmax(x, y)": np.maximum(a, b), "hsqrt(__habs(x))": np.abs(a) ** 0.5}
    table |= {f"__float2{name}(__{name}2float(x) * 0.3f)": x.astype("f") * np.float32(0.3), "t": np.arange(100.0)}
    table |= {
        f"__hadd2({pair}, __lowhigh2highlow({pair})).y": a + b,
        "__shfl_xor_sync(__activemask(), x, 1)": a[np.arange(100) ^ 1],
    }
    check_expressions(table, dtype, x, y)
    # The value exceeds the midpoint of two adjacent 16-bit floats by less than float32 can represent.
    eps = float(ml_dtypes.finfo(x.dtype).eps)
    assert evaluate_expressions([f"__double2{name}(x)"], dtype, np.array([1 + eps / 2 + 2.0**-40])) == 1 + eps


def test_warp_operations(rng):
    x = rng.integers(0, 6, 96, np.int32)
    t, warps = np.arange(96), x.reshape(3, 32)
    lane, bits = t % 32, 1 << np.arange(32)

    def broadcast_to_lanes(values):
        return np.repeat(values, 32)

    table = {
        "__shfl_sync(~0u, x, 35)": x[t - lane + 3],
        "__shfl_sync(~0u, x, x, 8)": x[t - t % 8 + x],
        "__shfl_up_sync(~0u, x, 3, 16)": x[np.where(t % 16 >= 3, t - 3, t)],
        "__shfl_down_sync(~0u, x * 0x100000001LL, 5)": x[np.where(lane < 27, t + 5, t)] * np.int64(0x100000001),
        "__shfl_xor_sync(~0u, double(x), 9)": x[t ^ 9],
        "__ballot_sync(~0u, x > 2)": broadcast_to_lanes((warps > 2) @ bits),
        "x > 2 ? __activemask() : 0": (x > 2) * broadcast_to_lanes((warps > 2) @ bits),
        "__any_sync(~0u, t == 40) + 2 * __all_sync(~0u, t < 70)": broadcast_to_lanes([2, 3, 0]),
        "__match_any_sync(~0u, x)": (warps[t // 32] == x[:, None]) @ bits,
        "__reduce_add_sync(~0u, x)": broadcast_to_lanes(warps.sum(1)),
        "lane < 5 ? __reduce_max_sync(0x1f, x) : 9": np.where(lane < 5, broadcast_to_lanes(warps[:, :5].max(1)), 9),
        "__syncthreads_count(x > 2)": (x > 2).sum(),
        "__syncthreads_and(t > 0) + 2 * __syncthreads_or(t == 95)": 2,
    }
    check_expressions(table, "int64", x)


def test_cooperative_groups(rng):
    x = rng.integers(0, 9, 128, np.int32)
    t, tiles, is_odd = np.arange(128), x.reshape(-1, 8), (x % 2).reshape(-1, 32)
    prelude = """
        cg::thread_block block = cg::this_thread_block();
        cg::thread_block_tile<8> tile = cg::tiled_partition<8>(block);
        cg::thread_group any = cg::tiled_partition(block, 4);
        block.sync(), tile.sync(), any.sync(), cg::sync(block);"""
    table = {
        "cg::this_grid().thread_rank() + 1000 * cg::this_grid().size()": t + 128000,
        "tile.thread_rank() + 100 * tile.meta_group_rank() + 10000 * any.thread_rank()": t % 8
        + t % 64 // 8 * 100
        + t % 4 * 10000,
        "cg::reduce(tile, x, cg::plus<int>())": np.repeat(tiles.sum(1), 8),
        "cg::reduce(cg::tiled_partition<32>(block), x, cg::greater<int>())": np.repeat(x.reshape(-1, 32).max(1), 32),
        "cg::inclusive_scan(tile, x)": tiles.cumsum(1).ravel(),
        "cg::exclusive_scan(tile, x)": tiles.cumsum(1).ravel() - x,
        "tile.shfl_down(x, 2)": x[np.where(t % 8 < 6, t + 2, t)],
        "tile.ballot(x > 4)": np.repeat((tiles > 4) @ (1 << np.arange(8)), 8),
        "x % 2 ? cg::coalesced_threads().thread_rank() : 0": (is_odd * (is_odd.cumsum(1) - 1)).ravel(),
        "x % 2 ? cg::coalesced_threads().shfl(t, 0) : 0": (
            is_odd * (is_odd.argmax(1) + 32 * np.arange(4))[:, None]
        ).ravel(),
    }
    check_expressions(table, "int64", x, block=64, prelude=prelude)


def test_grid_sync():
    kernel = compile_cuda_kernel("""
        #include <cooperative_groups.h>
        __global__ void k(int* x, int* y, int rounds) {
          const auto grid = cooperative_groups::this_grid();
          __shared__ int block_index;
          if (threadIdx.x == 0) block_index = blockIdx.x;
          for (int t = grid.thread_rank(); rounds > 0; --rounds) {
            grid.sync();
            y[t] = x[(t + 50) % grid.size()] + (block_index == blockIdx.x);
            int* const other = x;
            x = y, y = other;
          }
        }""")
    for block_count, is_checked in ((kernel.max_resident_blocks(48), False), (5, True)):
        x, y = np.arange(48 * block_count, dtype=np.int32), np.zeros(48 * block_count, np.int32)
        with kiln.Device("cpu", check=is_checked):
            kernel[block_count, 48](x, y, 4)
        np.testing.assert_array_equal(x, np.roll(np.arange(x.size), -200) + 4)
    with pytest.raises(kiln.LaunchError, match="max_resident_blocks"):
        kernel[kernel.max_resident_blocks(48) + 1, 48](x, y, 0)


@pytest.mark.parametrize("target", ["out", "staged"])
@pytest.mark.parametrize("index", ["0", "t % 3"])
def test_atomics(rng, target, index):
    updates = {"Add": np.add, "Sub": np.subtract, "Min": np.minimum, "Max": np.maximum}
    updates |= {"And": np.bitwise_and, "Or": np.bitwise_or, "Xor": np.bitwise_xor}
    kernel = compile_cuda_kernel(f"""
        __global__ void k(int (*out)[3], const int* x) {{
          __shared__ int staged[7][3];
          const int t = threadIdx.x;
          if (t < 21) staged[t / 3][t % 3] = out[t / 3][t % 3];
          __syncthreads();
          if (x[t] % 5) {{
            {"".join(f"atomic{name}(&{target}[{i}][{index}], x[t]);" for i, name in enumerate(updates))}
          }}
          __syncthreads();
          if (t < 21) out[t / 3][t % 3] = {target}[t / 3][t % 3];
        }}""")
    x, out = rng.integers(-99, 99, 200, np.int32) | 0x10, np.full((7, 3), 0x33, np.int32)
    expected, indices = out.copy(), np.arange(200) % (1 if index == "0" else 3)
    for row, update in zip(expected, updates.values(), strict=True):
        update.at(row, indices[x % 5 != 0], x[x % 5 != 0])
    kernel[1, 200](out, x)
    np.testing.assert_array_equal(out, expected)


def test_atomics_across_blocks_return_unique_old_values():
    kernel = compile_cuda_kernel("""
        #include <cuda_fp16.h>
        __global__ void k(unsigned* next, int* hit_counts, float* single, double* wide, half* narrow) {
          hit_counts[atomicAdd(next, 1)] += 1;
          atomicInc(next + 1, 9), atomicDec(next + 2, 9), atomicAdd(single, 1), atomicAdd_block(wide, 0.5);
          if (threadIdx.x == 0) atomicAdd(narrow, __float2half(1));
        }""")
    counters = np.zeros(3, np.uint32)
    hit_counts = np.zeros(99099, np.int32)
    sums = [np.zeros(1, dtype) for dtype in "fde"]
    kernel[1001, 99](counters, hit_counts, *sums)
    assert (hit_counts == 1).all()
    assert counters.tolist() == [99099, 9, 1]
    assert [total[0] for total in sums] == [99099, 49549.5, 1001]
