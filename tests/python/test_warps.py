"""Divergent warps: warp operations inside branches, and locks that lanes contend for."""

import numpy as np
import pytest
from helpers import compile_cuda_kernel, parse_kernel, requires_host

import kiln

pytestmark = requires_host
THREADS = np.arange(64)
LANES = THREADS % 32


@pytest.fixture(params=["cpu", "cuda-sim"], autouse=True)
def cpu_or_simulator(request):
    with kiln.Device(request.param):
        yield


def run_block(body):
    kernel = compile_cuda_kernel(f"__global__ void k(int* y) {{ const int t = threadIdx.x, lane = t % 32;\n{body}\n}}")
    kernel[1, 64](y := np.zeros(64, np.int32))
    return y


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            "if (lane < 16) y[t] = __shfl_xor_sync(~0u, t * t, 16); else y[t] = 1 + __shfl_xor_sync(~0u, 7 - t, 16);",
            np.where(LANES < 16, 7 - (THREADS ^ 16), 1 + (THREADS ^ 16) ** 2),
        ),
        (
            "if (lane % 2) y[t] = __ballot_sync(~0u, lane < 3); else y[t] = 1 + __ballot_sync(~0u, lane < 7);",
            0b1010111 + (LANES % 2 == 0),
        ),
        (
            "if (lane < 8) y[t] = __any_sync(0xffff, 0); else if (lane < 16) y[t] = 2 * __any_sync(0xffff, t == 9);",
            np.repeat([1, 2, 0, 0, 0, 0, 0, 0], 8),
        ),
        (
            "if (lane < 16) y[t] = __reduce_add_sync(~0u, 1); else y[t] = __reduce_add_sync(~0u, 2) + 1;",
            48 + (LANES >= 16),
        ),
        (
            "if (lane < 16) { __syncwarp(); y[t] = 2 * y[t + 16]; } else { y[t] = t; __syncwarp(); }",
            np.where(LANES < 16, 2 * (THREADS + 16), THREADS),
        ),
        # The upper lanes first shuffle among themselves, while the lower ones wait for them.
        (
            "if (lane < 16) y[t] = __shfl_sync(~0u, t, 31); "
            "else y[t] = -__shfl_sync(~0u, __shfl_xor_sync(0xffff0000, t, 1), 0);",
            np.where(LANES < 16, THREADS - LANES + 30, LANES - THREADS),
        ),
        ("for (int i = 0; i < 2; ++i) if (lane % 2 == i) y[t] = __ballot_sync(~0u, 1);", -1),
    ],
)
def test_warp_operation_pairs_lanes_from_two_branches(body, expected):
    np.testing.assert_array_equal(run_block(body), expected)


def test_kernel_language_pairs_votes_from_two_branches():
    body = """
        t = kiln.thread_idx()
        if t < 16:
            y[t] = kiln.ballot(t > 2)
        else:
            y[t] = kiln.ballot(t > 20) + 1
    """
    parse_kernel("y", body)[1, 32](y := np.zeros(32, np.uint32))
    assert y.tolist() == [0xFFE0FFF8] * 16 + [0xFFE0FFF9] * 16


def test_mask_that_spans_a_branch_and_its_join_is_an_error():
    with pytest.raises(kiln.KernelError) as raised:
        run_block(
            "if (lane < 16) y[t] = __shfl_xor_sync(~0u, t, 16); if (y[t] == 0) y[t] = __shfl_xor_sync(~0u, t, 16);"
        )
    assert raised.value.kind in ("divergent-warp", "inactive-lane")
    assert raised.value.line == 2


def test_lane_waits_for_mbarrier_that_its_own_warp_signals():
    body = r"""
        __shared__ unsigned long long mbarriers[2];
        const unsigned address = __cvta_generic_to_shared(mbarriers + t / 32);
        if (lane == 0) asm volatile("mbarrier.init.shared.b64 [%0], 31;" ::"r"(address) : "memory");
        __syncthreads();
        if (lane == 0) {
          asm volatile("{.reg .pred p; L: mbarrier.test_wait.parity.shared.b64 p, [%0], 0; @!p bra L;}"
                       ::"r"(address) : "memory");
          for (int i = 1; i < 32; ++i) y[t] += y[t + i];
        } else {
          y[t] = 1;
          asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
        }"""
    np.testing.assert_array_equal(run_block(body), np.where(LANES == 0, 31, 1))


def test_deadlock_names_each_waiting_warp():
    body = """__shared__ volatile int flag;
        flag = 0;
        __syncthreads();
        if (t < 32) while (flag == 0) {}
        __syncthreads();
        flag = 1;"""
    expected = r"(?s):5:\d+: .*threads 0 to 31 of block 0 wait here for this memory.*:6:\d+: .*threads 32 to 63"
    with pytest.raises(kiln.KernelError, match=expected):
        run_block(body)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            "if (lane < 16) y[t] = __ballot_sync(0xffff, 1); else y[t] = __shfl_sync(0xffff0000, t, 20);",
            np.where(LANES < 16, 0xFFFF, THREADS - LANES + 20),
        ),
        (
            "if (lane < 16) y[t] = __shfl_xor_sync(~0u, t, 1); else y[t] = -__shfl_xor_sync(~0u, t, 2);",
            np.where(LANES < 16, THREADS ^ 1, -(THREADS ^ 2)),
        ),
        (
            "if (lane >= 8) return; y[t] = __ballot_sync(~0u, 1); __syncwarp(); y[t] += __ballot_sync(~0u, lane < 2);",
            np.where(LANES < 8, 258, 0),
        ),
        (
            "for (int i = lane; i < 4; ++i) y[t] += __popc(__ballot_sync(~0u, 1)); y[t] += __all_sync(~0u, 1);",
            np.tile([11, 10, 8, 5, *[1] * 28], 2),
        ),
        (
            "if (lane < 4) y[t] = __ballot_sync(~0u, 1); __syncthreads(); if (lane > 3) __syncwarp();",
            np.where(LANES < 4, 15, 0),
        ),
    ],
    ids=["disjoint-masks", "sources-in-the-branch", "returned-lanes", "shrinking-loop", "barrier-between"],
)
def test_independent_warp_operations_in_branches(body, expected):
    np.testing.assert_array_equal(run_block(body), expected)


ACQUIRE_AND_RELEASE = {
    "compare-and-swap": ("while (atomicCAS(lock, 0, 1) != 0) {}", "atomicExch(lock, 0);"),
    "backoff": ("for (int n = 1; atomicExch(lock, 1); n = n % 8 + 1) delay += n;", "atomicExch(lock, 0);"),
    "ticket": (
        "const int turn = atomicAdd(lock, 1); while (((volatile int*)lock)[1] != turn) {}",
        "atomicAdd(lock + 1, 1);",
    ),
}


@pytest.mark.parametrize("block_size", [20, 64, 100])
@pytest.mark.parametrize("lock", ACQUIRE_AND_RELEASE)
def test_lanes_contend_for_a_lock_between_warp_operations(lock, block_size):
    acquire, release = ACQUIRE_AND_RELEASE[lock]
    kernel = compile_cuda_kernel(f"""
        __global__ void k(int* lock, int* total, int* y, int count) {{
          const int t = threadIdx.x;
          int value = t, delay = 0;
          for (int i = 0; i < count; ++i) {{
            value = __shfl_xor_sync(~0u, value, 1) + i;
            if (t % 3 == i) continue;
            {acquire}
            __threadfence();
            *total += value;
            __threadfence();
            {release}
          }}
          __syncthreads();
          y[blockIdx.x * blockDim.x + t] = delay < 0 ? 0 : value + __popc(__ballot_sync(~0u, t % 32 < 3));
        }}""")
    total, y = np.zeros(1, np.int32), np.zeros((3, block_size), np.int32)
    kernel[3, block_size](np.zeros(2, np.int32), total, y, 3)
    t = np.arange(block_size)
    values = [t ^ 1, t + 1, (t ^ 1) + 3]
    assert total == 3 * sum(value[t % 3 != i].sum() for i, value in enumerate(values))
    np.testing.assert_array_equal(y, [values[-1] + 3] * 3)


def test_subwarp_holds_lock_across_warp_operations():
    kernel = compile_cuda_kernel("""
        __global__ void k(int* lock, int* total) {
          const unsigned t = threadIdx.x, mask = 0xffu << (t & 24);
          if (t % 8 == 0) while (atomicCAS(lock, 0, 1) != 0) {}
          __syncwarp(mask);
          const int sum = __reduce_add_sync(mask, int(t));
          if (t % 8 != 0) return;
          __threadfence();
          *total += sum;
          __threadfence();
          atomicExch(lock, 0);
        }""")
    kernel[2, 64](np.zeros(1, np.int32), total := np.zeros(1, np.int32))
    assert total == 2 * THREADS.sum()


def test_lane_spins_on_flag_from_same_warp():
    y = run_block("""
        __shared__ volatile int flags[64];
        flags[t] = 0;
        __syncthreads();
        if (lane < 31) while (flags[t + 1] == 0) {}
        flags[t] = lane < 31 ? flags[t + 1] + 1 : 1;
        if (lane < 4) y[t] = __popc(__ballot_sync(~0u, 1));
        __syncthreads();
        y[t] += __shfl_xor_sync(~0u, int(flags[t]), 1);""")
    np.testing.assert_array_equal(y, 32 - (LANES ^ 1) + 4 * (LANES < 4))
