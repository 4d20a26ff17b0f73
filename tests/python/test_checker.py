"""`check=True` detects each class of error, and reports the lines and threads of both accesses."""

import re

import classics
import numpy as np
import pytest
from helpers import compile_cuda_kernel, find_line_number, parse_kernel, run_python

import kiln


@pytest.fixture(autouse=True)
def checking_device():
    with kiln.Device("cpu", check=True):
        yield


def parse_line_numbers(error):
    return [int(number) for number in re.findall(r"^\S+?:(\d+):\d+: ", str(error), re.M)]


# Each entry is a kernel of classics.cu, a text replacement that injects a bug, the expected error kind, and a
# substring of each reported source line.
MUTATIONS = [
    ("tree_sum", "+ half];\n    __syncthreads();", "+ half];\n", "data-race", ["partial[t] +="] * 2),
    (
        "tree_sum",
        "partial[t + half];\n    __syncthreads();",
        "partial[t + half], __syncthreads();\n",
        "divergent-barrier",
        ["partial[t] +="],
    ),
    (
        "shuffle_sum",
        "float total = warp_sum(i < n ? x[i] : 0.0f);",
        "float total = i < n ? warp_sum(x[i]) : 0.0f;",
        "inactive-lane",
        ["__shfl_down"],
    ),
    (
        "shuffle_sum",
        "lane < blockDim.x / 32 ? warp_totals[lane] : 0.0f",
        "warp_totals[lane]",
        "uninitialized-read",
        ["warp_sum(warp_totals"],
    ),
    ("scan", ": 0;\n    __syncthreads();", ": 0;\n", "data-race", ["prefix_sums[t] +=", "const int addend"]),
    ("transpose", "__syncthreads();\n  column", "\n  column", "uninitialized-read", ["= tile[threadIdx.x]"]),
    (
        "transpose",
        "column < rows && row + j < columns",
        "row + j < columns",
        "uninitialized-read",
        ["= tile[threadIdx.x]"],
    ),
    (
        "matmul",
        "b_tile[i][tx];\n    __syncthreads();",
        "b_tile[i][tx];\n",
        "data-race",
        ["a_tile[ty][tx] =", "sum += a_tile"],
    ),
    ("histogram", "atomicAdd(&block_counts[x[i]], 1)", "++block_counts[x[i]]", "data-race", ["++block_counts"] * 2),
    (
        "histogram",
        "atomicAdd(&counts[threadIdx.x], block_counts[threadIdx.x])",
        "counts[threadIdx.x] += block_counts[threadIdx.x]",
        "data-race",
        ["counts[threadIdx.x] +="] * 2,
    ),
    ("stencil", "row >= 0 && row < rows &&", "row < rows &&", "out-of-bounds", ["tile[r][c] = row"]),
    (
        "bitonic_sort",
        "      }\n      __syncthreads();\n    }",
        "      }\n    }\n    __syncthreads();",
        "data-race",
        ["const int a = keys", "keys[partner] = a"],
    ),
    (
        "n_body",
        "    }\n    __syncthreads();\n  }\n  accelerations",
        "    }\n\n  }\n  accelerations",
        "data-race",
        ["tile[threadIdx.x] = bodies", "const float dx"],
    ),
]


@pytest.mark.parametrize(
    ("name", "original", "replacement", "kind", "lines"),
    MUTATIONS,
    ids=[f"{mutation[0]}-{mutation[3]}" for mutation in MUTATIONS],
)
def test_injected_bug_in_classic_is_reported(rng, name, original, replacement, kind, lines):
    assert classics.SOURCE_PATH.read_text().count(original) == 1
    source = classics.SOURCE_PATH.read_text().replace(original, replacement)
    create_case, size = classics.CASES[name]
    case = create_case(rng, *size)
    with pytest.raises(kiln.KernelError, match=r"thread [\d(, )]+ of block") as raised:
        compile_cuda_kernel(source, name)[case.grid, case.block](*case.arguments)
    assert (raised.value.kind, parse_line_numbers(raised.value)) == (
        kind,
        [find_line_number(source, marker) for marker in lines],
    )


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("x[t + 1] = 1;", "out-of-bounds", r"thread 63 of block 0 writes `x\[64\]`.*has 64 elements"),
        ("y[t] = x[t - 1];", "out-of-bounds", r"thread 0 of block 0 reads `x\[-1\]`"),
        ("(t % 2 ? x : y)[t * 999999] = 1;", "out-of-bounds", "thread 1 .* outside all of the kernel's arrays"),
        ("__shared__ int a[63], b[64]; b[t] = a[t] = t;", "out-of-bounds", r"`a\[63\]`"),
        ("extern __shared__ int d[]; d[t] = 1;", "out-of-bounds", r"`d\[10\]`"),
        ("int values[4] = {}; values[t] = 1; y[t] = values[x[t]];", "out-of-bounds", "thread 4 .* local array"),
        ("y[t] = table[t];", "out-of-bounds", r"`table\[4\]`"),
        ("int* both[] = {x, y}; both[x[0] + 1][t + 64] = 1;", "out-of-bounds", "outside all of the kernel's arrays"),
        ("extern __shared__ int d[]; ((int*)((size_t)d & ~15))[t] = 1;", "out-of-bounds", "thread 10"),
        ("memcpy(y, x, 4 * t + 260);", "out-of-bounds", "thread 0"),
        ("*(int*)(0L * t + x[0]) = 1;", "out-of-bounds", "address 0x0"),
        ("if (t == 5) *(int4*)y = *(int4*)(x + 1);", "misaligned-access", r"thread 5 .*`x\[1\]`.*16 bytes"),
        ("__shared__ int a; atomicAdd(&a, 1);", "uninitialized-read", r"`a\[0\]`"),
        ("__shared__ int a; if (blockIdx.x == 0) a = 1; __syncthreads(); y[t] = a;", "uninitialized-read", "block 1"),
        ("x[0] = t;", "data-race", "thread 1 of block 0 writes .* thread 0 of block 0"),
        ("if (t == 9) x[0] += 1;", "data-race", "thread 9 of block 1 reads .* thread 9 of block 0"),
        ("atomicAdd(x, 1); if (t == 63) y[0] = x[0];", "data-race", "atomically writes it here"),
        ("((char*)x)[t] = t; y[t] = x[0];", "data-race", "global memory"),
        ("__shared__ int a[64]; a[t] = t; __syncwarp(); y[t] = a[t % 32];", "data-race", "thread 32 .* thread 0"),
        ("if (t < 16) __syncthreads(); y[t] = 1; return;", "divergent-barrier", "thread 0 .* thread 16"),
        (
            "if (t < 32) __syncthreads(); else __syncthreads();",
            "divergent-barrier",
            "thread 32 of block 0 waits at this",
        ),
        ("for (int i = 0; i <= t / 40; ++i) __syncthreads();", "divergent-barrier", "thread 40 .* thread 0"),
        ("if (blockIdx.x) cooperative_groups::this_grid().sync();", "divergent-barrier", "block 0 has finished"),
        ("if (t % 32 < 16) y[t] = __shfl_sync(0xffff, t, 20);", "inactive-lane", "lane 20.* thread 20"),
        ("y[t] = __shfl_sync(0xffff, t, 0);", "inactive-lane", "thread 16 .* 0x0000ffff"),
    ],
)
def test_error_is_reported_with_kind_and_thread(body, kind, message):
    kernel = compile_cuda_kernel(f"""#include <cooperative_groups.h>
        __constant__ int table[4];
        __global__ void k(int* x, int* y) {{ const int t = threadIdx.x;
          {body}
        }}""")
    x, y = np.zeros((2, 64), np.int32)
    with pytest.raises(kiln.KernelError, match="(?s)" + message) as raised:
        kernel[2, 64, 40](x, y)
    assert (raised.value.kind, raised.value.line) == (kind, 4)


@pytest.mark.parametrize(
    "body",
    [
        "x[0] = 1;",
        "((char*)x)[blockIdx.x * 64 + t] = t;",
        "__shared__ int a[64]; a[t] = t; __syncwarp(); y[t] = a[t ^ 31];",
        "__shared__ int a[64]; a[t] = t; __syncwarp(0xffffu << (t & 16)); y[t] = a[t ^ 15];",
        "__shared__ int a[2][64]; int *p = a[0], *q = a[1]; p[t] = t;"
        "for (int i = 0; i < x[0] + 3; ++i) { __syncthreads(); q[t] = p[63 - t];"
        " int* r = p; p = q, q = r; } y[t] = p[t];",
        "y[t] = (t % 2 ? table : x)[t % 4];",
    ],
)
def test_correct_kernel_has_no_false_positive(body):
    kernel = compile_cuda_kernel(
        f"__constant__ int table[4];\n__global__ void k(int* x, int* y) {{ int t = threadIdx.x; {body} }}"
    )
    checked_output, unchecked_output = np.zeros((2, 2, 64), np.int32)
    kernel[2, 64](*checked_output)
    with kiln.Device("cpu", check=False):
        kernel[2, 64](*unchecked_output)
    np.testing.assert_array_equal(checked_output, unchecked_output)


def test_race_through_aliased_parameters():
    kernel = compile_cuda_kernel("__global__ void k(const int* x, int* y) { y[threadIdx.x] = x[threadIdx.x ^ 1] + 1; }")
    with pytest.raises(kiln.KernelError, match="race"):
        kernel[1, 2](x := np.zeros(2, np.int32), x)


def test_thread_kernel_error_uses_source_indices():
    kernel = parse_kernel(
        "x",
        """
        tile = kiln.shared(8, "int64")
        tile[kiln.thread_idx()] = 1
        x[1, kiln.thread_idx() // 2] = tile[kiln.thread_idx()] * kiln.thread_idx()
        """,
    )
    with pytest.raises(kiln.KernelError, match=r"thread 1 of block 0 writes `x\[1, 0\]`") as raised:
        kernel[1, 8](np.zeros((4, 2), int).T[::-1])
    assert parse_line_numbers(raised.value) == [4, 4]
    with pytest.raises(kiln.KernelError, match=r"`tile\[0\]`, which is uninitialised"):
        parse_kernel("x", "tile = kiln.shared(8)\nx[0] = tile[0]")[1, 1](np.zeros(1))


@pytest.mark.parametrize(
    ("grid", "body", "message", "lines"),
    [
        (
            4,
            "t = x[:8] + kiln.block_idx()\nkiln.copy_out(t, y, [kiln.block_idx() * 7])",
            r"block 1 writes `y\[7\]`.* block 0",
            [3, 3],
        ),
        (
            (2, 2),
            "y[kiln.block_idx()] = 1\ny[9] = y[1]",
            r"block \(1, 0, 0\) writes `y\[1\]`.*block \(0, 0, 0\) reads",
            [2, 3],
        ),
        (2, "kiln.atomic_add(y, 0, 1)\ny[1 + kiln.block_idx()] = y[0]", "block 1 atomically writes", [2, 3]),
        (
            1,
            "for i in kiln.range(1, 9, parallel=True):\n    y[i] = y[i - 1] + 1",
            r"i = 2 reads `y\[1\]`.* i = 1",
            [3, 3],
        ),
    ],
)
def test_race_between_blocks_or_parallel_iterations(grid, body, message, lines):
    with pytest.raises(kiln.KernelError, match="(?s)" + message) as raised:
        parse_kernel("x, y", body)[grid](*np.zeros((2, 40), "f"))
    assert (raised.value.kind, parse_line_numbers(raised.value)) == ("data-race", lines)


@pytest.mark.parametrize(
    "body",
    [
        "kiln.copy_out(kiln.copy_in(x, [kiln.block_idx() * 7], [9]), y, [kiln.block_idx() * 7])",
        "kiln.atomic_add(y, kiln.arange(4), x[:4])",
        "for _ in range(2):\n    for i in kiln.range(10, parallel=True):\n        y[kiln.block_idx() * 10 + i] += x[i]",
        "for i in kiln.range(10, parallel=True):\n    if i == 3:\n        return\n    y[kiln.block_idx() * 10 + i] = i",
    ],
)
def test_race_free_blocks_and_iterations_pass(body):
    x, (checked_output, unchecked_output) = np.arange(40, dtype="f"), np.zeros((2, 40), "f")
    parse_kernel("x, y", body)[4](x, checked_output)
    with kiln.Device("interpreter"):
        parse_kernel("x, y", body)[4](x, unchecked_output)
    np.testing.assert_array_equal(checked_output, unchecked_output)


def test_environment_variable_enables_checker(tmp_path):
    script = """
        try:
            kiln.Program("__global__ void k(int* x) { x[1] = 1; }").compile().get_kernel("k")[1, 1](np.zeros(1, "i"))
        except kiln.KernelError as error:
            print(error.kind, kiln.Device("cpu").check, kiln.Device("cpu", check=False).check)
    """
    assert run_python(tmp_path, script, KILN_CHECK="1") == "out-of-bounds True False\n"


def test_last_block_may_reset_its_counter():
    kernel = compile_cuda_kernel("""
        __device__ unsigned finished_count;
        __global__ void k(int* parts, int* total) {
          parts[blockIdx.x] = blockIdx.x;
          __threadfence();
          if (atomicAdd(&finished_count, 1) != gridDim.x - 1) return;
          for (int i = 0; i < gridDim.x; ++i) *total += parts[i];
          finished_count = 0;
        }""")
    parts, total = np.zeros(4, np.int32), np.zeros(1, np.int32)
    for _ in range(2):
        kernel[4, 1](parts, total)
    assert total[0] == 12


@pytest.mark.parametrize(("max_reports", "expected_lines"), [(None, [2]), (2, [2, 3]), (9, [2, 3, 4, 5])])
def test_checker_goes_on_past_races(max_reports, expected_lines):
    kernel = compile_cuda_kernel("""__global__ void k(int* y) {
          y[0] = threadIdx.x;
          y[1] = threadIdx.x;
          y[2] = threadIdx.x;
          y[3] = 0;
        }""")
    with kiln.Device("cuda-sim", max_reports=max_reports), pytest.raises(kiln.KernelError) as raised:
        kernel[3, 64](np.zeros(3, np.int32))
    assert raised.value.kind == "data-race"
    assert [int(line) for line in re.findall(r":(\d+):\d+: .*error: ", str(raised.value))] == expected_lines


def test_spin_on_global_memory_that_nobody_writes_times_out():
    kernel = compile_cuda_kernel("__global__ void k(int* lock) { while (atomicCAS(lock, 0, 1) != 0) {} }")
    with pytest.raises(kiln.KernelError, match="thread 0 of block 1 waits here for this memory") as raised:
        kernel[2, 1](np.zeros(1, np.int32))
    assert raised.value.kind == "deadlock"
