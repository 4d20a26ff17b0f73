// The operations and conversions that end in _rd, _ru and _rz. Each one computes the nearest result and the sign of its
// rounding error, and then moves to the adjacent value if the rounding direction requires it.
#pragma once

#include "device_functions.h"

enum class __kiln_direction : unsigned char { rd, ru, rz };

/// Calls `DEFINE(direction, ...)` for each direction.
#define __KILN_EACH_DIRECTION(DEFINE, ...) DEFINE(rd, __VA_ARGS__) DEFINE(ru, __VA_ARGS__) DEFINE(rz, __VA_ARGS__)

template <class T>
__KILN_INLINE int __kiln_compare(T a, T b) {
  return int(a > b) - int(a < b);
}

/// Rounds in `direction` the exact value that is nearest to `nearest`. `error_sign` is the sign of exact - `nearest`.
template <class T>
__KILN_INLINE T __kiln_round(__kiln_direction direction, T nearest, int error_sign) {
  using Bits = __type_pack_element<sizeof(T) / 4, short, int, long long>;
  const auto bits = __builtin_bit_cast(Bits, nearest);
  const bool is_upward = direction == __kiln_direction::rz ? bits < 0 : direction == __kiln_direction::ru;
  if (error_sign != (is_upward ? 1 : -1)) return nearest;
  return __builtin_bit_cast(T, Bits(is_upward == (bits < 0) ? bits - 1 : bits + 1));
}

/// Replaces `a` by the nearest value to `a + b`, and `b` by the exact remainder (Knuth's TwoSum).
__KILN_DEVICE void __kiln_add_exactly(double& a, double& b) {
  const double sum = a + b;
  const double rounded_b = sum - a;
  b = (a - (sum - rounded_b)) + (b - rounded_b);
  a = sum;
}

/// Returns the sign of the exact value of `x * y + z - rounded`. `rounded` is zero or the nearest value to `x * y + z`.
template <class T>
__KILN_DEVICE int __kiln_residual_sign(double x, double y, double z, double rounded) {
#pragma clang fp contract(off)
  if (x == 0 || y == 0) return __kiln_compare(z, rounded);
  if constexpr (sizeof(T) == 8) {
    // Scale the product to about 1, so that no partial result underflows.
    int x_exponent = 0;
    int y_exponent = 0;
    x = frexp(x, &x_exponent);
    y = frexp(y, &y_exponent);
    const int shift = -x_exponent - y_exponent;
    if (z != 0 && ilogb(z) + shift > 200) return __kiln_compare(rounded == 0 ? z : x * y, 0.0);
    z = z != 0 && ilogb(z) + shift < -200 ? copysign(0x1p-200, z) : ldexp(z, shift);
    rounded = ldexp(rounded, shift);
  }
  // Shewchuk's Grow-Expansion, after which the terms do not overlap, and increase in magnitude apart from zeros.
  double terms[] = {fma(x, y, -(x * y)), x * y, z, -rounded};
  for (int i = 2; i < 4; ++i) {
    for (int j = 0; j < i; ++j) __kiln_add_exactly(terms[i], terms[j]);
  }
  double leading_term = 0;
  for (const double term : terms) leading_term = term != 0 ? term : leading_term;
  return __kiln_compare(leading_term, 0.0);
}

template <class T>
__KILN_DEVICE T __kiln_directed_fma(__kiln_direction direction, T x, T y, T z) {
  T nearest = fma(x, y, z);
  if (!isfinite(x) || !isfinite(y) || !isfinite(z)) return nearest;
  const int error_sign = isinf(nearest) ? __kiln_compare(T(0), nearest) : __kiln_residual_sign<T>(x, y, z, nearest);
  // When rounding downward, an exact zero is negative unless both terms are positive zeros.
  if (direction == __kiln_direction::rd && nearest == 0 && error_sign == 0 && (signbit(z) || signbit(x) != signbit(y)))
    nearest = -T(0);
  return __kiln_round(direction, nearest, error_sign);
}

template <class T>
__KILN_DEVICE T __kiln_directed_divide(__kiln_direction direction, T x, T y) {
  const T nearest = x / y;
  if (!isfinite(x) || !isfinite(y) || y == 0) return nearest;
  return __kiln_round(direction, nearest,
                      isinf(nearest) ? __kiln_compare(T(0), nearest)
                                     : __kiln_residual_sign<T>(-nearest, y, x, 0) * __kiln_compare(y, T(0)));
}

template <class T>
__KILN_DEVICE T __kiln_directed_sqrt(__kiln_direction direction, T x) {
  const T nearest = sqrt(x);
  return isfinite(nearest) ? __kiln_round(direction, nearest, __kiln_residual_sign<T>(-nearest, nearest, x, 0))
                           : nearest;
}

/// Converts the integer or wider float `x` to the float type `T`.
template <class T, class Source>
__KILN_INLINE T __kiln_directed_convert(__kiln_direction direction, Source x) {
  const T nearest = T(x);
  const auto value = double(nearest);
  if constexpr (__is_floating_point(Source)) {
    return __kiln_round(direction, nearest, __kiln_compare(double(x), value));
  } else {
    const double limit = double(1ULL << ((8 * sizeof(Source)) - 1)) * (__is_signed(Source) ? 1 : 2);
    const bool is_in_range = value < limit && value >= -limit;
    return __kiln_round(direction, nearest,
                        is_in_range ? __kiln_compare(x, Source(value)) : __kiln_compare(0.0, value));
  }
}

#define __KILN_DIRECTED_OPERATIONS(mode, T, letter, fma_name)                                                          \
  __KILN_INTRINSIC T fma_name##_##mode(T x, T y, T z) { return __kiln_directed_fma(__kiln_direction::mode, x, y, z); } \
  __KILN_INTRINSIC T __##letter##add_##mode(T x, T y) {                                                                \
    return __kiln_directed_fma(__kiln_direction::mode, x, T(1), y);                                                    \
  }                                                                                                                    \
  __KILN_INTRINSIC T __##letter##sub_##mode(T x, T y) {                                                                \
    return __kiln_directed_fma(__kiln_direction::mode, x, T(1), -y);                                                   \
  }                                                                                                                    \
  __KILN_INTRINSIC T __##letter##mul_##mode(T x, T y) {                                                                \
    return __kiln_directed_fma(__kiln_direction::mode, x, y, copysign(T(0), x * y));                                   \
  }                                                                                                                    \
  __KILN_INTRINSIC T __##letter##div_##mode(T x, T y) { return __kiln_directed_divide(__kiln_direction::mode, x, y); } \
  __KILN_INTRINSIC T __##letter##rcp_##mode(T x) { return __kiln_directed_divide(__kiln_direction::mode, T(1), x); }   \
  __KILN_INTRINSIC T __##letter##sqrt_##mode(T x) { return __kiln_directed_sqrt(__kiln_direction::mode, x); }
__KILN_EACH_DIRECTION(__KILN_DIRECTED_OPERATIONS, float, f, __fmaf)
__KILN_EACH_DIRECTION(__KILN_DIRECTED_OPERATIONS, double, d, __fma)

#define __KILN_DIRECTED_CONVERSION(mode, Source, T, name) \
  __KILN_HOST_INTRINSIC T __##name##_##mode(Source x) { return __kiln_directed_convert<T>(__kiln_direction::mode, x); }
__KILN_EACH_DIRECTION(__KILN_DIRECTED_CONVERSION, int, float, int2float)
__KILN_EACH_DIRECTION(__KILN_DIRECTED_CONVERSION, unsigned, float, uint2float)
__KILN_EACH_DIRECTION(__KILN_DIRECTED_CONVERSION, long long, float, ll2float)
__KILN_EACH_DIRECTION(__KILN_DIRECTED_CONVERSION, unsigned long long, float, ull2float)
__KILN_EACH_DIRECTION(__KILN_DIRECTED_CONVERSION, long long, double, ll2double)
__KILN_EACH_DIRECTION(__KILN_DIRECTED_CONVERSION, unsigned long long, double, ull2double)
__KILN_EACH_DIRECTION(__KILN_DIRECTED_CONVERSION, double, float, double2float)
