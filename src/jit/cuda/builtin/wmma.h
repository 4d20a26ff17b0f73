// Warp matrix operations. A fragment is a grid of blocks of 8 rows, stored by columns of blocks. Lane `i` holds
// adjacent elements of row `i / 4` in each block, which for an accumulator is the layout of sm_80. Operand B is stored
// transposed.
#pragma once

#include "bfloat16.h"
#include "float16.h"

namespace nvcuda::wmma {

struct row_major;
struct col_major;
struct matrix_a;
struct matrix_b;
struct accumulator;
enum layout_t : unsigned { mem_row_major, mem_col_major };
namespace precision {
struct tf32;
}

/// Rounds to 10 fraction bits, with ties away from zero.
__KILN_INTRINSIC float __float_to_tf32(float x) {
  return isfinite(x) ? __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1FFFU) : x;
}

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
  static constexpr bool __has_16_bit_shape = M * N == 256 && M >= 8 && N >= 8 && K == 16;
  static_assert(__is_same(Use, accumulator) ? __has_16_bit_shape || (M == N && (M == 8 || M == 16))
                : __is_same(T, double)      ? M == 8 && N == 8 && K == 4
                : __is_same(T, precision::tf32)
                    ? M == 16 && N == 16 && K == 8
                    : __has_16_bit_shape && sizeof(__type_pack_element<__is_same(T, precision::tf32), T, float>) <= 2,
                "wmma has no fragment of this shape and type");

  using element_type = T;
  using storage_element_type = __type_pack_element<__is_same(T, precision::tf32), T, float>;

  static constexpr int __rows = __is_same(Use, matrix_b) ? N : M;
  static constexpr int __columns = __is_same(Use, accumulator) ? N : K;
  static constexpr int __run_length = __columns == 4 ? 1 : 2;  ///< The adjacent elements that a lane holds.
  static constexpr int __distinct_count = __rows * __columns / 32;

  /// An operand of `half` has 16 elements whatever its shape, as on a GPU. The surplus ones are copies.
  static constexpr int num_elements = __is_same(T, __half) && !__is_same(Use, accumulator) ? 16 : __distinct_count;
  static constexpr int num_storage_elements = num_elements;

  storage_element_type x[num_elements];

  static __device__ int __get_row(int index) {
    return (index % __distinct_count / __run_length % (__rows / 8) * 8) + int(__kiln_lane() / 4);
  }

  static __device__ int __get_column(int index) {
    const int block = index % __distinct_count / __run_length / (__rows / 8);
    return (((block * 4) + int(__kiln_lane() % 4)) * __run_length) + (index % __run_length);
  }

  /// Returns the offset in memory of element `index`.
  static __device__ size_t __get_offset(int index, size_t stride, bool is_row_major) {
    return is_row_major != __is_same(Use, matrix_b) ? (__get_row(index) * stride) + __get_column(index)
                                                    : (__get_column(index) * stride) + __get_row(index);
  }

  /// Returns the element in `column` of row `8 * row_block + row`, from the lane that holds it.
  template <class Result>
  __device__ Result __shuffle_element(int row_block, unsigned row, int column) const {
    const int run = column / __run_length;
    auto value = Result(x[(((run / 4 * (__rows / 8)) + row_block) * __run_length) + (column % __run_length)]);
    if constexpr (__is_same(T, precision::tf32)) value = __uint_as_float(__float_as_uint(value) & ~0x1FFFU);
    return __kiln_shuffle_value(~0U, value, (4 * row) + (run % 4));
  }
};

template <class Use, int M, int N, int K, class T, class Layout>
  requires(K <= 16 || __is_same(Use, accumulator))
__device__ void fill_fragment(fragment<Use, M, N, K, T, Layout>& tile,
                              const typename fragment<Use, M, N, K, T, Layout>::storage_element_type& value) {
  for (auto& element : tile.x) element = value;
}

// The loads and stores synchronize the warp, since its lanes access the matrix in an unspecified pattern.

template <class Use, int M, int N, int K, class T, class Layout>
__device__ void load_matrix_sync(fragment<Use, M, N, K, T, Layout>& tile,
                                 const typename fragment<Use, M, N, K, T, Layout>::storage_element_type* matrix,
                                 unsigned stride, layout_t layout) {
  __syncwarp();
  for (int i = 0; i < tile.num_elements; ++i) tile.x[i] = matrix[tile.__get_offset(i, stride, layout == mem_row_major)];
  __syncwarp();
}

template <class Use, int M, int N, int K, class T, class Layout>
  requires(K <= 16)
__device__ void load_matrix_sync(fragment<Use, M, N, K, T, Layout>& tile,
                                 const typename fragment<Use, M, N, K, T, Layout>::storage_element_type* matrix,
                                 unsigned stride) {
  static_assert(!__is_same(Use, accumulator), "loading an accumulator needs `mem_row_major` or `mem_col_major`");
  load_matrix_sync(tile, matrix, stride, __is_same(Layout, row_major) ? mem_row_major : mem_col_major);
}

template <int M, int N, int K, class T>
__device__ void store_matrix_sync(T* matrix, const fragment<accumulator, M, N, K, T>& tile, unsigned stride,
                                  layout_t layout) {
  __syncwarp();
  for (int i = 0; i < tile.num_elements; ++i) matrix[tile.__get_offset(i, stride, layout == mem_row_major)] = tile.x[i];
  __syncwarp();
}

/// Converts a sum to `T`. With `saturates`, an integer is clamped, and a float is made finite.
template <class T, class Sum>
__device__ T __convert_sum(Sum sum, bool saturates) {
  if constexpr (__is_integral(T)) {
    return T(saturates ? min(max(sum, -(1LL << 31)), (1LL << 31) - 1) : sum);
  } else {
    const Sum limit = sizeof(T) == 2 ? 65504 : sizeof(T) == 4 ? __FLT_MAX__ : __DBL_MAX__;
    return T(!saturates ? sum : isnan(sum) ? 0 : fmin(fmax(sum, -limit), limit));
  }
}

template <int M, int N, int K, class D, class T, class LayoutA, class LayoutB, class C>
__device__ void mma_sync(fragment<accumulator, M, N, K, D>& d, const fragment<matrix_a, M, N, K, T, LayoutA>& a,
                         const fragment<matrix_b, M, N, K, T, LayoutB>& b, const fragment<accumulator, M, N, K, C>& c,
                         bool saturates = false) {
  using Factor = __type_pack_element<__is_integral(T) + (2 * __is_same(T, double)), float, int, double>;
  using Sum = __type_pack_element<__is_integral(T), Factor, long long>;
  constexpr int count = M * N / 32;
  Sum sums[count];
  for (int i = 0; i < count; ++i) sums[i] = Sum(c.x[i]);
  const unsigned lane = __kiln_lane();
  for (int k = 0; k < K; ++k) {
    Factor a_column[M / 8];
    for (int i = 0; i < M / 8; ++i) a_column[i] = a.template __shuffle_element<Factor>(i, lane / 4, k);
    for (int j = 0; j < N / 4; ++j) {
      const Factor b_element = b.template __shuffle_element<Factor>(j / 2, (lane % 4 * 2) + (j % 2), k);
      for (int i = 0; i < M / 8; ++i) sums[(((j / 2 * (M / 8)) + i) * 2) + (j % 2)] += a_column[i] * b_element;
    }
  }
  for (int i = 0; i < count; ++i) d.x[i] = __convert_sum<D>(sums[i], saturates);
}

}  // namespace nvcuda::wmma
