// Transposes a block of memory in registers.
#pragma once

#include "prelude/memory.h"
#include "prelude/registers.h"

namespace kiln {

/// Interleaves the low or the high elements of `a` and `b`, separately in each half of the vector.
template <int high, class V, int... I>
V interleave_lanes(V a, V b, Sequence<int, I...> /*lanes*/) {
  constexpr int half = sizeof...(I) / 2;
  return __builtin_shufflevector(a, b,
                                 ((I % 2 * 2 * half) + (I / half * half) + (high * half / 2) + (I % half / 2))...);
}

/// The low and the high halves of `rows` each form a square matrix, which log2(side) rounds of interleaving transpose.
template <int interleaved_width, class T, int N, int... K>
void store_transposed(T* destination, i64 stride, const Vec<T, N> (&rows)[N / 2], Sequence<int, K...> row_indices) {
  if constexpr (interleaved_width == N / 2) {
    (store(destination + (K * stride), rows[K]), ...);
  } else {
    const Vec<T, N> next_rows[] = {interleave_lanes<K % 2>(rows[K / 2], rows[(K / 2) + (N / 4)], Indices<N>())...};
    store_transposed<2 * interleaved_width, T, N>(destination, stride, next_rows, row_indices);
  }
}

template <bool use_prefetches, class T, int... K>
void transpose_squares(T* destination, i64 destination_stride, const T* source, i64 stride,
                       Sequence<int, K...> row_indices) {
  constexpr int side = sizeof...(K);
  if constexpr (use_prefetches) (prefetch<false, 3>(source + ((K + (2 * side)) * stride)), ...);
  if constexpr (use_prefetches) (prefetch<false, 3>(source + ((K + (3 * side)) * stride)), ...);
  const Vec<T, 2 * side> rows[] = {concatenate(load<side>(source + (K * stride)),
                                               load<side>(source + ((K + side) * stride)), Indices<2 * side>())...};
  store_transposed<1, T, 2 * side>(destination, destination_stride, rows, row_indices);
}

/// Sets `destination[i * destination_stride + j] = source[j * stride + i]`. `second_row` is `source + stride`.
template <bool use_prefetches, class T>
void transpose(T* destination, i64 destination_stride, const T* source, const T* second_row, i64 row_count,
               i64 column_count) {
  constexpr i64 side = 16 / sizeof(T);
  const i64 stride = second_row - source;
  if (row_count < side || column_count < 2 * side) {
    for (i64 i = 0; i < row_count; ++i) {
      for (i64 j = 0; j < column_count; ++j) destination[(i * destination_stride) + j] = source[(j * stride) + i];
    }
    return;
  }
  // The last square along each axis is shifted back to overlap its predecessor.
  for (i64 next_j = 0; next_j < column_count; next_j += 2 * side) {
    const i64 j = min(next_j, column_count - (2 * side));
    for (i64 next_i = 0; next_i < row_count; next_i += side) {
      const i64 i = min(next_i, row_count - side);
      transpose_squares<use_prefetches>(destination + (i * destination_stride) + j, destination_stride,
                                        source + (j * stride) + i, stride, Indices<side>());
    }
  }
}

}  // namespace kiln
