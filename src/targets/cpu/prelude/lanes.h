// Operations across the lanes of a vector.
#pragma once

#include "prelude/core.h"

namespace kiln {

template <int N>
bool all(Mask<N> flags) {
  return __builtin_reduce_and(flags);
}

template <int N>
bool any(Mask<N> flags) {
  return __builtin_reduce_or(flags);
}

template <int N>
int find_first_false(Mask<N> flags) {
  return __builtin_ctzl(~to_lane_bits(flags));
}

template <int distance, class V, int... I>
V swap_lanes(V x, Sequence<int, I...> /*lanes*/) {
  return __builtin_shufflevector(x, x, (I ^ distance)...);
}

template <class T, int N>
Vec<T, N> reverse(Vec<T, N> x) {
  return swap_lanes<N - 1>(x, Indices<N>());
}

/// Reduces the lanes of `x`. `symbol` is one of + * & | for those operators, < for the minimum, or > for the maximum.
template <char symbol, class T, int N>
T combine_lanes(Vec<T, N> x) {
  auto a = x.lo;
  const auto b = x.hi;
  if constexpr (symbol == '+') a += b;
  if constexpr (symbol == '*') a *= b;
  if constexpr (symbol == '&') a &= b;
  if constexpr (symbol == '|') a |= b;
  if constexpr (symbol == '<') a = a < b ? a : b;
  if constexpr (symbol == '>') a = a > b ? a : b;
  if constexpr (N == 2) {
    return a;
  } else {
    return combine_lanes<symbol>(a);
  }
}

template <char symbol, class T, int N>
T reduce(Vec<T, N> x) {
  if constexpr (__is_floating_point(T) && (symbol == '<' || symbol == '>')) {
    if (any(mask(x != x))) [[unlikely]] {
      // The empty asm keeps this a branch, so that the NaN test is off the critical path.
      asm volatile("");
      return nan;
    }
  }
  return combine_lanes<symbol>(x);
}

template <int distance, class V, int... I>
V compute_prefix_sums(V x, Sequence<int, I...> indices) {
  constexpr int lane_count = sizeof...(I);
  if constexpr (distance < lane_count) {
    x += __builtin_shufflevector(x, V(Element<V>(-0.0)), (I < distance ? lane_count : I - distance)...);
    return compute_prefix_sums<2 * distance>(x, indices);
  }
  return x;
}

template <class T, int N>
Vec<T, N> cumsum(Vec<T, N> x) {
  return compute_prefix_sums<1>(x, Indices<N>());
}

}  // namespace kiln
