// The definitions that every kernel needs: number types, vectors and masks. The prelude includes no standard header,
// and most of it is templates, which Clang parses only on use. A template parameter `V` is a scalar or a vector.
#pragma once

#include "prelude/scalars.h"
#include "runtime/abi.h"

namespace kiln {

using abi::Worker;

template <class T, int N>
using Vec = T __attribute__((ext_vector_type(N)));
template <int N>
using Mask = Vec<bool, N>;

/// Vectors that fill exactly one register.
using Floats = Vec<f32, KILN_VECTOR_BYTES / 4>;
using Ints = Vec<i32, KILN_VECTOR_BYTES / 4>;

template <class V>
struct VectorTraits {
  using Element = V;
  template <class U>
  using Rebind = U;
  static constexpr int lanes = 1;
};

template <class T, int N>
struct VectorTraits<Vec<T, N>> {
  using Element = T;
  template <class U>
  using Rebind = Vec<U, N>;
  static constexpr int lanes = N;
};

template <class V>
using Element = VectorTraits<V>::Element;
/// The type with element type `T` and the lane count of `V`.
template <class T, class V>
using Like = VectorTraits<V>::template Rebind<T>;
template <class V>
constexpr int lanes = VectorTraits<V>::lanes;
template <class V>
constexpr bool is_float = __is_floating_point(Element<V>);

/// A pointer whose offsets are in bytes, for an array whose elements are not aligned.
template <class T>
struct BytePointer {
  using Element [[gnu::aligned(1)]] = T;
  char* base;
  Element& operator[](i64 offset) const { return *reinterpret_cast<Element*>(base + offset); }
  void* operator+(i64 offset) const { return base + offset; }
};

template <class T, T... I>
struct Sequence {};
template <int N>
using Indices = __make_integer_seq<Sequence, int, N>;

template <class T, class V>
Like<T, V> convert(V x) {
  if constexpr (lanes<V> == 1) {
    return static_cast<T>(x);
  } else {
    return __builtin_convertvector(x, Like<T, V>);
  }
}

template <class T, class V>
Like<T, V> bit_cast(V x) {
  return __builtin_bit_cast(Like<T, V>, x);
}

/// Converts the result of a vector `comparison` to a mask.
template <class T, int N>
Mask<N> mask(Vec<T, N> comparison) {
  return __builtin_convertvector(comparison, Mask<N>);
}

/// Returns `flags` as an integer whose bit i is lane i.
template <int N>
u64 to_lane_bits(Mask<N> flags) {
  using Bits = unsigned _BitInt(N < 8 ? 8 : N);
  return u64(__builtin_bit_cast(Bits, flags)) & (~u64{0} >> (64 - N));
}

template <class T, int... I>
Vec<T, sizeof...(I)> iota(Sequence<int, I...> /*lanes*/) {
  return {I...};
}

template <int N>
Vec<i64, N> ramp(i64 base, i64 step) {
  return base + (iota<i64>(Indices<N>()) * step);
}

/// Returns the mask of the lanes where `first + lane < end`.
template <int N>
Mask<N> lanes_below(i64 first, i64 end) {
  const u64 count = __builtin_elementwise_min(u64(__builtin_elementwise_max(end, first) - first), u64{N});
  if constexpr (KILN_VECTOR_BYTES == 64 && N == 16) {
    return __builtin_bit_cast(Mask<N>, u16((1U << count) - 1));
  } else {
    return mask(iota<i32>(Indices<N>()) < i32(count));
  }
}

template <class V>
V abs(V x) {
  if constexpr (is_float<V>) {
    return __builtin_elementwise_abs(x);
  } else {
    return x < V(0) ? V(-x) : x;
  }
}

/// Returns the maximum of `a` and `b` if `is_max`, or else the minimum. Returns `a` if either is NaN.
template <bool is_max, class V>
V select_ordered_min_max(V a, V b) {
// LLVM would merge a select with the caller's select, and no longer emit the native min or max instruction.
#if KILN_VECTOR_BYTES == 64
  if constexpr (__is_same(V, Floats))
    return is_max ? __builtin_ia32_maxps512(b, a, 4) : __builtin_ia32_minps512(b, a, 4);
#elif KILN_VECTOR_BYTES == 32
  if constexpr (__is_same(V, Floats)) return is_max ? __builtin_ia32_maxps256(b, a) : __builtin_ia32_minps256(b, a);
#endif
  return (is_max ? b > a : b < a) ? b : a;
}

/// Returns the maximum or minimum, or NaN if either is NaN. Testing only `b` keeps the test off the dependence chain
/// of `a = max(a, b)`.
template <bool is_max, class V>
V select_min_max(V a, V b) {
  if constexpr (is_float<V>) {
    const V ordered_result = select_ordered_min_max<is_max>(a, b);
    // A value with all bits set is a NaN. Without mask registers, setting them is cheaper than a blend.
    if constexpr (KILN_VECTOR_BYTES < 64 && __is_same(V, Floats))
      return __builtin_bit_cast(V, __builtin_bit_cast(Ints, ordered_result) | (b != b));
    return b != b ? b : ordered_result;
  } else {
    return is_max ? __builtin_elementwise_max(a, b) : __builtin_elementwise_min(a, b);
  }
}

template <class V>
V min(V a, V b) {
  return select_min_max<false>(a, b);
}

template <class V>
V max(V a, V b) {
  return select_min_max<true>(a, b);
}

}  // namespace kiln
