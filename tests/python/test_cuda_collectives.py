"""Compares `wmma` and the tiles of several warps with NumPy, under the checker."""

import ml_dtypes
import numpy as np
import pytest
from helpers import compile_cuda_kernel, requires_host

import kiln

pytestmark = requires_host

MULTIPLY = """
#include <mma.h>
using namespace nvcuda::wmma;
__global__ void k(const void* a, const void* b, const void* c, void* d, int a_stride, int b_stride) {
  fragment<matrix_a, SHAPE, ELEMENT, A_LAYOUT> a_tile;
  fragment<matrix_b, SHAPE, ELEMENT, B_LAYOUT> b_tile;
  fragment<accumulator, SHAPE, SUM> sums, ones;
  load_matrix_sync(a_tile, (const decltype(a_tile)::storage_element_type*)a, a_stride);
  load_matrix_sync(b_tile, (const decltype(b_tile)::storage_element_type*)b, b_stride);
  load_matrix_sync(sums, (const SUM*)c, 32, mem_col_major);
  MULTIPLY(sums, a_tile, b_tile, sums);
  fill_fragment(ones, 1);
  for (int i = 0; i < sums.num_elements; ++i) sums.x[i] += ones.x[i];
  store_matrix_sync((SUM*)d, sums, 32, mem_row_major);
}"""


def multiply_tiles(rng, shape, element, sum_dtype, a, b, layouts=("row", "col"), stride=32, operation="mma_sync"):
    """Returns the product that a warp computes from the memory images `a` and `b`."""
    sum_type = {"float16": "half", "float32": "float", "float64": "double", "int32": "int"}[sum_dtype]
    defines = {"SHAPE": ", ".join(map(str, shape)), "ELEMENT": element, "SUM": sum_type, "MULTIPLY": operation}
    defines |= {"A_LAYOUT": f"{layouts[0]}_major", "B_LAYOUT": f"{layouts[1]}_major"}
    c, d = rng.integers(-9, 9, (2, 32, 32)).astype(sum_dtype)
    with kiln.Device("cpu", check=True):
        compile_cuda_kernel(MULTIPLY, defines=defines)[1, 32](a.copy(), b.copy(), c, d, stride, stride)
    return (d - c.T - 1)[: shape[0], : shape[1]]


@pytest.mark.parametrize(
    ("shape", "element", "dtype", "sum_dtype", "layouts"),
    [
        ((16, 16, 16), "half", np.float16, "float32", ("row", "col")),
        ((32, 8, 16), "half", np.float16, "float16", ("col", "row")),
        ((8, 32, 16), "__nv_bfloat16", ml_dtypes.bfloat16, "float32", ("row", "row")),
        ((16, 16, 16), "signed char", np.int8, "int32", ("col", "col")),
        ((16, 16, 8), "precision::tf32", np.float32, "float32", ("row", "col")),
        ((8, 8, 4), "double", np.float64, "float64", ("row", "col")),
    ],
)
def test_wmma(rng, shape, element, dtype, sum_dtype, layouts):
    m, n, k = shape
    a, b = rng.integers(-5, 6, (2, 32, 32))
    images = [(x if layout == "row" else x.T).astype(dtype, "C") for x, layout in zip((a, b), layouts, strict=True)]
    actual = multiply_tiles(rng, shape, element, sum_dtype, *images, layouts)
    np.testing.assert_array_equal(actual, a[:m, :k] @ b[:k, :n])


def test_wmma_on_sub_byte_integers(rng):
    a, b = rng.integers(-8, 8, (2, 8, 32))
    images = [((x[:, ::2] & 15) | (x[:, 1::2] << 4)).astype(np.uint8) for x in (a, b)]
    actual = multiply_tiles(rng, (8, 8, 32), "experimental::precision::s4", "int32", *images)
    np.testing.assert_array_equal(actual, a @ b.T)

    a, b = (np.unpackbits(image, 1) for image in images)
    options = {"stride": 128, "operation": "bmma_sync"}
    actual = multiply_tiles(rng, (8, 8, 128), "experimental::precision::b1", "int32", *images, **options)
    np.testing.assert_array_equal(actual, (a[:, None] ^ b).sum(2))


def test_tiles_of_several_warps(rng):
    source = """
        #include <cooperative_groups.h>
        #include <cooperative_groups/memcpy_async.h>
        #include <cooperative_groups/reduce.h>
        namespace cg = cooperative_groups;
        __global__ void k(const int* x, int* y) {
          __shared__ cg::block_tile_memory<256> scratch;
          __shared__ int copy[256];
          const cg::thread_block block = cg::this_thread_block(scratch);
          const auto tile = cg::tiled_partition<128>(block);
          const int first = 128 * tile.meta_group_rank(), rank = block.thread_rank();
          cg::memcpy_async(tile, copy + first, x + first, 128 * sizeof(int));
          cg::wait(tile);
          y[rank] = copy[first + 127 - tile.thread_rank()];
          // Only one tile takes part in this.
          if (first == 0) return;
          y[256 + rank] = cg::reduce(cg::tiled_partition<64>(tile), x[rank], cg::plus<int>());
        }"""
    x, y = rng.integers(0, 100, 256, np.int32), np.zeros((2, 256), np.int32)
    with kiln.Device("cpu", check=True):
        compile_cuda_kernel(source)[1, 256](x, y)
    np.testing.assert_array_equal(y[0], x.reshape(2, 128)[:, ::-1].ravel())
    np.testing.assert_array_equal(y[1, 128:], x[128:].reshape(2, 64).sum(1).repeat(64))
