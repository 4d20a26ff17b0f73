// Warp matrix operations on integers of 4 bits and 1 bit. A row of A or a column of B is four words, and lane `i` holds
// word `i % 4` of row or column `i / 4`.
#pragma once

#include "wmma.h"

namespace nvcuda::wmma {

namespace experimental {
namespace precision {
struct u4;
struct s4;
struct b1;
}  // namespace precision
enum bmmaBitOp : unsigned { bmmaBitOpXOR = 1, bmmaBitOpAND };
enum bmmaAccumulateOp : unsigned { bmmaAccumulateOpPOPC = 1 };
}  // namespace experimental

template <class T>
concept __sub_byte = __is_same(T, experimental::precision::u4) || __is_same(T, experimental::precision::s4) ||
                     __is_same(T, experimental::precision::b1);

template <class Use, int M, int N, int K, __sub_byte T, class Layout>
struct fragment<Use, M, N, K, T, Layout> {
  static_assert(M == 8 && N == 8 && K == (__is_same(T, experimental::precision::b1) ? 128 : 32) &&
                    __is_same(Use, matrix_a) == __is_same(Layout, row_major),
                "wmma has no fragment of this shape and layout");

  using element_type = T;
  using storage_element_type = __type_pack_element<__is_same(T, experimental::precision::s4), unsigned, int>;
  static constexpr int num_elements = K / 4;
  static constexpr int num_storage_elements = 1;

  storage_element_type x[1];
};

template <class Use, int K, __sub_byte T, class Layout>
__device__ void fill_fragment(fragment<Use, 8, 8, K, T, Layout>& tile, unsigned value) {
  tile.x[0] = K == 128 ? -(value & 1) : (value & 15) * 0x11111111;
}

/// `stride` counts elements of `T`.
template <class Use, int K, __sub_byte T, class Layout>
__device__ void load_matrix_sync(fragment<Use, 8, 8, K, T, Layout>& tile, const void* matrix, unsigned stride) {
  __syncwarp();
  tile.x[0] =
      static_cast<const unsigned*>(matrix)[(__kiln_lane() / 4 * (stride / tile.num_elements)) + (__kiln_lane() % 4)];
  __syncwarp();
}

/// Adds to `c` the sum of `multiply(word of a, word of b)` over each row and column.
template <class Sums, class Multiply>
__device__ void __accumulate_words(Sums& d, unsigned a, unsigned b, const Sums& c, bool saturates, Multiply multiply) {
  const unsigned lane = __kiln_lane();
  for (int i = 0; i < 2; ++i) {
    long long sum = c.x[i];
    for (int word = 0; word < 4; ++word)
      sum += multiply(__kiln_shuffle(~0U, a, (lane & ~3U) + word),
                      __kiln_shuffle(~0U, b, (((lane % 4 * 2) + i) * 4) + word));
    d.x[i] = __convert_sum<int>(sum, saturates);
  }
}

template <__sub_byte T>
__device__ void mma_sync(fragment<accumulator, 8, 8, 32, int>& d, const fragment<matrix_a, 8, 8, 32, T, row_major>& a,
                         const fragment<matrix_b, 8, 8, 32, T, col_major>& b,
                         const fragment<accumulator, 8, 8, 32, int>& c, bool saturates = false) {
  __accumulate_words(d, a.x[0], b.x[0], c, saturates, [](unsigned a_word, unsigned b_word) {
    using Word = fragment<matrix_a, 8, 8, 32, T, row_major>::storage_element_type;
    int sum = 0;
    for (int shift = 0; shift < 32; shift += 4)
      sum += int(Word(a_word << shift) >> 28) * int(Word(b_word << shift) >> 28);
    return sum;
  });
}

template <__sub_byte T>
__device__ void bmma_sync(fragment<accumulator, 8, 8, 128, int>& d,
                          const fragment<matrix_a, 8, 8, 128, T, row_major>& a,
                          const fragment<matrix_b, 8, 8, 128, T, col_major>& b,
                          const fragment<accumulator, 8, 8, 128, int>& c,
                          experimental::bmmaBitOp operation = experimental::bmmaBitOpXOR,
                          experimental::bmmaAccumulateOp /*accumulation*/ = experimental::bmmaAccumulateOpPOPC) {
  __accumulate_words(d, a.x[0], b.x[0], c, false, [=](unsigned a_word, unsigned b_word) {
    return __popc(operation == experimental::bmmaBitOpXOR ? a_word ^ b_word : a_word & b_word);
  });
}

}  // namespace nvcuda::wmma
