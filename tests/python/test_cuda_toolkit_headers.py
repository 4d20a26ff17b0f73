"""Device code that uses NVIDIA's installed headers."""

import ml_dtypes
import numpy as np
import pytest
from helpers import compile_cuda_kernel, requires_host

import kiln


@requires_host
def test_float8_and_curand(rng):
    source = """
        #include <cuda_fp8.h>
        #include <curand_kernel.h>
        __global__ void narrow(const float* x, __nv_fp8_e4m3* e4m3, __nv_fp8_e5m2* e5m2) {
          e4m3[threadIdx.x] = __nv_fp8_e4m3(x[threadIdx.x]);
          e5m2[threadIdx.x] = __nv_fp8_e5m2(x[threadIdx.x]);
        }
        __global__ void draw(unsigned* bits, float* normal) {
          curandStatePhilox4_32_10_t philox;
          curand_init(0, 0, threadIdx.x % 4, &philox);
          bits[threadIdx.x] = curand(&philox);
          curandState state;
          curand_init(1, threadIdx.x, 0, &state);
          for (int i = 0; i < 100; ++i) normal[100 * threadIdx.x + i] = curand_normal(&state);
        }"""
    module = kiln.link(kiln.Program(source).compile())
    x = np.ldexp(rng.uniform(-1, 1, 256), rng.integers(-12, 9, 256)).astype(np.float32)
    e4m3, e5m2 = np.zeros((2, 256), np.uint8)
    module.get_kernel("narrow")[1, 256](x, e4m3, e5m2)
    np.testing.assert_array_equal(e4m3, x.astype(ml_dtypes.float8_e4m3fn).view(np.uint8))
    np.testing.assert_array_equal(e5m2, x.astype(ml_dtypes.float8_e5m2).view(np.uint8))

    bits, normal = np.zeros(64, np.uint32), np.zeros(6400, np.float32)
    module.get_kernel("draw")[1, 64](bits, normal)
    # Random123's known answer for Philox4x32-10 with a zero counter and key.
    assert bits[:4].tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.05)


@requires_host
def test_placement_new_and_assert_with_system_headers():
    kernel = compile_cuda_kernel("""#include <bit>
        struct Number { __device__ Number(unsigned n) {
          assert(std::has_single_bit(n));
        } };
        __global__ void k(unsigned n) { new (&n) Number(n); }""")
    kernel[1, 1](4)
    with pytest.raises(kiln.KernelError, match="has_single_bit") as raised:
        kernel[1, 1](5)
    assert raised.value.line == 3


@requires_host
def test_cub_block_primitives_are_right_under_the_checker(rng):
    source = """
        #include <cub/block/block_radix_sort.cuh>
        #include <cub/block/block_reduce.cuh>
        #include <cub/block/block_scan.cuh>
        #include <cuda/barrier>
        #include <thrust/functional.h>
        __global__ void k(const int* x, int* sorted, int* sums, int* maximum) {
          using Sort = cub::BlockRadixSort<int, 64, 2>;
          using Scan = cub::BlockScan<int, 64>;
          using Reduce = cub::BlockReduce<int, 64>;
          __shared__ union { Sort::TempStorage sort; Scan::TempStorage scan; Reduce::TempStorage reduce; } storage;
          __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
          if (threadIdx.x == 0) init(&barrier, blockDim.x);
          __syncthreads();
          const int i = 2 * threadIdx.x;
          int keys[2] = {x[i], x[i + 1]};
          Sort(storage.sort).Sort(keys);
          sorted[i] = keys[0], sorted[i + 1] = keys[1];
          barrier.arrive_and_wait();
          Scan(storage.scan).InclusiveSum(keys, keys);
          sums[i] = keys[0], sums[i + 1] = keys[1];
          barrier.arrive_and_wait();
          const int result = Reduce(storage.reduce).Reduce(x[i], thrust::maximum<int>());
          if (threadIdx.x == 0) *maximum = result;
        }"""
    x = rng.integers(-1000, 1000, 128, np.int32)
    ordered, sums, maximum = np.zeros(128, np.int32), np.zeros(128, np.int32), np.zeros(1, np.int32)
    with kiln.Device("cpu", check=True):
        compile_cuda_kernel(source)[1, 64](x, ordered, sums, maximum)
    np.testing.assert_array_equal(ordered, np.sort(x))
    np.testing.assert_array_equal(sums, np.cumsum(ordered))
    assert maximum[0] == x[::2].max()
