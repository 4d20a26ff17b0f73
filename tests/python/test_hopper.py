"""Hopper's asynchronous instructions, and the checker's rules for them."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import compile_cuda_kernel, find_line_number, requires_host

import kiln

GEMM = Path(__file__).with_name("pipelined_gemm.cu").read_text()
HOPPER = {"__CUDA_ARCH__": 900}


def check_gemm(rng, source, m=200, n=72, k=328):
    a, b = (rng.standard_normal(shape).astype("e") for shape in ((m, k), (n, k)))
    arrays = [kiln.asarray(array, device=kiln.Device.current()) for array in (a, b, np.zeros((m, n), "f"))]
    maps = map(kiln.TensorMap, arrays, [(128, 64), (32, 64), (64, 64)], [128, 128, 0])
    grid = (-(-m // 256) * 2, -(-n // 64))
    compile_cuda_kernel(source, "gemm", defines=HOPPER)[grid, 288, 2 * 192 * 128](*maps, -(-k // 64))
    np.testing.assert_allclose(arrays[2].numpy(), np.float64(a) @ np.float64(b).T, atol=1e-3)


def test_pipelined_gemm(rng):
    check_gemm(rng, GEMM)


def test_pipelined_gemm_passes_checker_and_nvrtc(rng):
    with kiln.Device("sm_90"):
        check_gemm(rng, GEMM)


REMOVED_LINES = {
    "init fence": "data-race",
    "first cluster barrier": "data-race|uninitialized-read|inactive-block",
    "empty wait": "data-race|invalid-operand",
    "full wait": "data-race|uninitialized-read",
    "wgmma fence": "missing-fence",
    "wgmma commit": "data-race",
    "stage wait": "data-race",
    "accumulator wait": "missing-wait",
    "proxy fence": "missing-fence",
    "named barrier": "data-race|uninitialized-read",
    "store commit": "missing-wait",
    "store wait": "missing-wait",
    "last cluster barrier": "inactive-block",
}


def test_every_labelled_line_is_removed():
    assert re.findall(r";  // (.*)", GEMM) == list(REMOVED_LINES)


@pytest.mark.parametrize(("label", "kinds"), REMOVED_LINES.items())
def test_missing_wait_or_fence_is_reported(rng, label, kinds):
    with kiln.Device("cuda-sim"), pytest.raises(kiln.KernelError) as raised:
        check_gemm(rng, re.sub(f".*// {label}\n", "\n", GEMM))
    assert raised.value.kind in kinds.split("|")


@requires_host
@pytest.mark.parametrize(
    ("old", "new", "kind", "message"),
    [
        ('"r"(stage_bytes)', '"r"(stage_bytes + 16)', "deadlock", "`full[0]`, which expects 16 more bytes"),
        ('"r"(stage_bytes)', '"r"(stage_bytes - 16)', "deadlock", "has received 16 bytes more than it expects"),
        ("[%0], 4;", "[%0], 5;", "deadlock", "`empty[0]`, which lacks 1 of 5 arrivals"),
        ("%0, 128;", "%0, 160;", "deadlock", "barrier 1, at which 128 of 160 threads have arrived"),
        ('::"r"(stage),', '::"r"(stage + 64),', "misaligned-access", "64 bytes past a multiple of 128"),
        ('"r"(column), "r"(row +', '"r"(column + 1), "r"(row +', "misaligned-access", "the box's start"),
    ],
)
def test_faults_that_hang_or_trap_a_gpu_need_no_checker(rng, old, new, kind, message):
    with pytest.raises(kiln.KernelError, match=re.escape(message)) as raised:
        check_gemm(rng, GEMM.replace(old, new))
    assert raised.value.kind == kind
    if "full[0]" in message:
        assert f":{find_line_number(GEMM, '// full wait')}:" in str(raised.value)


TRANSFER_BOX = r"""
#include <cuda.h>
__global__ void k(const __grid_constant__ CUtensorMap source, const __grid_constant__ CUtensorMap sums,
                  int* image, int count, int3 start) {
  __shared__ __align__(1024) int box[2048];
  __shared__ unsigned long long mbarrier;
  const unsigned address = __cvta_generic_to_shared(box), signal = __cvta_generic_to_shared(&mbarrier);
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;"
               "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(signal), "r"(4 * count) : "memory");
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.tile.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4}], [%5];"
               ::"r"(address), "l"(&source), "r"(start.z), "r"(start.y), "r"(start.x), "r"(signal) : "memory");
  asm volatile("{.reg .pred p; L%=: mbarrier.test_wait.parity.shared.b64 p, [%0], 0; @!p bra L%=;}"
               ::"r"(signal) : "memory");
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
               ::"l"(image), "r"(address), "r"(4 * count) : "memory");
  asm volatile("cp.reduce.async.bulk.tensor.3d.global.shared::cta.add.tile.bulk_group [%0, {0, 0, 0}], [%1];"
               ::"l"(&sums), "r"(address) : "memory");
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}"""


@requires_host
@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
def test_boxes_are_padded_swizzled_and_clipped(rng, swizzle):
    box = (2, 8, swizzle // 4 or 12)
    source, sums = rng.integers(1, 99, (2, 3, 6, 20), np.int32)
    image, expected_sums = np.zeros(np.prod(box), np.int32), sums.copy()
    with kiln.Device("cuda-sim"):
        maps = [kiln.TensorMap(array[..., :18], box, swizzle) for array in (source, sums)]
        compile_cuda_kernel(TRANSFER_BOX)[1, 1](*maps, image, image.size, (1, -1, -4))
    expected = np.pad(source[..., :18], [(0, 0), (1, 9), (4, 32)])[1:3, :8, : box[2]]
    # The CUDA programming guide's pattern: the index of a 16-byte chunk is XORed with that of its 128-byte row.
    chunks = np.arange(image.size // 4)
    np.testing.assert_array_equal(
        image.reshape(-1, 4)[chunks ^ chunks // 8 % max(swizzle // 16, 1)], expected.reshape(-1, 4)
    )
    expected_sums[:2, :, : min(box[2], 18)] += expected[:, :6, :18]
    np.testing.assert_array_equal(sums, expected_sums)


@requires_host
def test_store_through_map_of_read_only_array_is_rejected():
    x, y = np.zeros((2, 2, 8, 4), np.int32)
    y.flags.writeable = False
    kernel = compile_cuda_kernel(TRANSFER_BOX, defines=HOPPER)
    kernel[1, 1](kiln.TensorMap(y, y.shape), kiln.TensorMap(x, x.shape), np.zeros(64, np.int32), 64, (0, 0, 0))
    with pytest.raises(kiln.LaunchError, match="read-only"):
        kernel[1, 1](kiln.TensorMap(x, x.shape), kiln.TensorMap(y, y.shape), np.zeros(64, np.int32), 64, (0, 0, 0))
    with pytest.raises(kiln.LaunchError, match="but got a tensor map"):
        kernel[1, 1](*[kiln.TensorMap(x, x.shape)] * 3, 64, (0, 0, 0))


@pytest.mark.parametrize(
    ("select", "box", "swizzle", "message"),
    [
        (np.s_[:, :], (8,), 0, "same 1 to 5 axes"),
        (np.s_[:, ::2], (8, 8), 0, "must be contiguous"),
        (np.s_[:, 1:], (8, 8), 0, "aligned to 16 bytes"),
        (np.s_[::-1], (8, 8), 0, "one is -256"),
        (np.s_[:0], (8, 8), 0, "one is 0"),
        (np.s_[:, :], (257, 8), 0, "from 1 to 256"),
        (np.s_[:, :], (8, 2), 0, "multiple of 16 bytes, but has 8"),
        (np.s_[:, :], (8, 16), 32, "exceeds the swizzle"),
        (np.s_[:, :], (8, 4), 16, "0, 32, 64 or 128"),
    ],
)
def test_invalid_tensor_map_is_rejected(select, box, swizzle, message):
    with pytest.raises(kiln.LaunchError, match=message) as raised:
        kiln.TensorMap(np.zeros((64, 64), "f")[select], box, swizzle)
    assert raised.value.kind == "bad-tensor-map"


@pytest.mark.parametrize("check", [False, True])
def test_cluster_exchanges_shared_memory(check):
    source = r"""
        __global__ void __cluster_dims__(2, 2, 1) k(int* y) {
          __shared__ int block_index;
          unsigned rank, cluster_index;
          asm("mov.u32 %0, %%cluster_ctarank; mov.u32 %1, %%clusterid.x;" : "=r"(rank), "=r"(cluster_index));
          const int* next_index;
          asm("mapa.u64 %0, %1, %2;" : "=l"(next_index) : "l"(&block_index), "r"((rank + 1) % 4));
          block_index = blockIdx.y * gridDim.x + blockIdx.x;
          asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
          y[block_index] = *next_index + 100 * cluster_index;
          asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
        }"""
    kernel, y = compile_cuda_kernel(source, defines=HOPPER), np.zeros((2, 4), np.int32)
    with kiln.Device(kiln.Device.current().name, check=check or None):
        kernel[(4, 2), 40](y)
        with pytest.raises(kiln.LaunchError):
            kernel[(3, 2), 40](y)
    assert y.tolist() == [[1, 4, 103, 106], [5, 0, 107, 102]]
