// The operations for which NumPy and C++ differ, or whose result C++ leaves undefined.
#pragma once

#include "prelude/registers.h"

namespace kiln {

template <bool returns_quotient, class T>
__attribute__((noinline)) T float_divmod(T a, T b) {
  T remainder = fmod(a, b);
  if (b == 0) return returns_quotient ? a / b : remainder;
  const bool needs_adjustment = remainder != 0 && (remainder < 0) != (b < 0);
  if (!returns_quotient) return remainder == 0 ? copysign(T(0), b) : remainder + (needs_adjustment ? b : 0);
  const T quotient = ((a - remainder) / b) - (needs_adjustment ? 1 : 0);
  const T floored_quotient = floor(quotient);
  if (quotient == 0) return copysign(T(0), a / b);
  return quotient - floored_quotient > T(0.5) ? floored_quotient + 1 : floored_quotient;
}

template <bool returns_quotient, class V>
V divmod(V a, V b) {
  if constexpr (is_float<V>) {
    return apply_per_lane<float_divmod<returns_quotient, Element<V>>>(a, b);
  } else if constexpr (Element<V>(-1) > 0) {
    const V divisor = b == V(0) ? V(1) : b;
    return returns_quotient ? (b == V(0) ? V(0) : V(a / divisor)) : V(a % divisor);
  } else {
    // The processor traps on a divisor of 0, and of -1 if the quotient overflows. In both cases the result is `a * b`.
    const auto would_trap = (b == V(0)) | (b == V(-1));
    const V divisor = would_trap ? V(1) : b;
    const V remainder = a % divisor;
    const V adjustment = (remainder != V(0)) & ((remainder ^ divisor) < V(0)) ? V(-1) : V(0);
    return returns_quotient ? (would_trap ? wrapping_multiply(a, b) : V((a / divisor) + adjustment))
                            : V(remainder + (divisor & adjustment));
  }
}

template <class V>
V floor_divide(V a, V b) {
  return divmod<true>(a, b);
}

template <class V>
V mod(V a, V b) {
  return divmod<false>(a, b);
}

template <class T>
__attribute__((noinline)) T integer_power(T base, T exponent) {
  T result = 1;
  for (u64 bits = exponent; bits != 0; bits /= 2, base = wrapping_multiply(base, base)) {
    if (bits % 2 != 0) result = wrapping_multiply(result, base);
  }
  return result;
}

template <class V>
V power(V base, V exponent) {
  return apply_per_lane<integer_power<Element<V>>>(base, exponent);
}

template <class V>
V left_shift(V x, V count) {
  const V max_shift = V((8 * sizeof(Element<V>)) - 1);
  return (count & max_shift) == count ? V(x << (count & max_shift)) : V(0);
}

template <class V>
V right_shift(V x, V count) {
  const V max_shift = V((8 * sizeof(Element<V>)) - 1);
  return (count & max_shift) == count ? V(x >> (count & max_shift)) : (x < V(0) ? V(-1) : V(0));
}

/// Converts a float to an integer. As on x86, a value outside the intermediate signed type yields that type's minimum.
template <class T, class V>
Like<T, V> truncate(V x) {
  if constexpr (sizeof(T) == 8 && T(-1) > 0) {
    const auto is_high = convert<bool>(x >= V(0x1p63));
    const auto low_bits = convert<u64>(truncate<i64>(select(is_high, x - V(0x1p63), x)));
    return select(is_high, low_bits ^ (u64{1} << 63), low_bits);
  } else if constexpr (sizeof(T) == 8 || (sizeof(T) == 4 && T(-1) > 0)) {
#if KILN_VECTOR_BYTES > 0
    // Before AVX-512, no instruction converts a vector to 64 bits.
    if constexpr (KILN_VECTOR_BYTES < 64 && lanes<V> > 1) {
      if (__builtin_reduce_and(mask(abs(x) < V(0x1p31)))) [[likely]]
        return convert<T>(convert<i64>(convert<i32>(x)));
      asm volatile("");
    }
#endif
    return convert<T>(convert<i64>(abs(x) < V(0x1p63) ? x : V(-0x1p63)));
  } else {
    return convert<T>(convert<i32>(abs(x) < V(0x1p31) ? x : V(-0x1p31)));
  }
}

}  // namespace kiln
