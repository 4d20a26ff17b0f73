// The code shared by `__half` and `__nv_bfloat16`. Each operation computes in a wider type and rounds once.
#pragma once

#include "directed_rounding.h"
#include "warp_functions.h"

// `H` is the scalar type and `H2` its pair type. `name` and `name2` are their spellings inside function names.

#define __KILN_HALF_TYPES(H, H2, to_bits, from_bits)                                                \
  struct H##_raw {                                                                                  \
    unsigned short x;                                                                               \
  };                                                                                                \
  struct H {                                                                                        \
    unsigned short __x;                                                                             \
    H() = default;                                                                                  \
    template <class T, class = __kiln_promoted<T>>                                                  \
    __host__ __device__ H(T x)                                                                      \
        : __x(sizeof(T) > 4 || !__is_floating_point(T) ? to_bits(double(x)) : to_bits(float(x))) {} \
    __host__ __device__ constexpr H(H##_raw raw) : __x(raw.x) {}                                    \
    template <class = void>                                                                         \
    __host__ __device__ H(const volatile H& other) : __x(other.__x) {}                              \
    __host__ __device__ operator float() const volatile { return from_bits(__x); }                  \
    template <class = void>                                                                         \
    __host__ __device__ void operator=(H other) volatile {                                          \
      __x = other.__x;                                                                              \
    }                                                                                               \
    __host__ __device__ operator H##_raw() const { return {__x}; }                                  \
    __host__ __device__ operator float() const { return from_bits(__x); }                           \
  };                                                                                                \
  struct H2##_raw {                                                                                 \
    unsigned short x, y;                                                                            \
  };                                                                                                \
  struct alignas(4) H2 {                                                                            \
    H x, y;                                                                                         \
    __host__ __device__ H2(H2##_raw raw) : x(H##_raw{raw.x}), y(H##_raw{raw.y}) {}                  \
    __host__ __device__ operator H2##_raw() const { return {x.__x, y.__x}; }                        \
    H2() = default;                                                                                 \
    __host__ __device__ constexpr H2(H x, H y) : x(x), y(y) {}                                      \
  };

#define __KILN_HALF_OPERATOR(H, H2, name, symbol)                                            \
  __KILN_INLINE H operator symbol(H a, H b) { return float(a) symbol float(b); }             \
  __KILN_INLINE H2 operator symbol(H2 a, H2 b) { return {a.x symbol b.x, a.y symbol b.y}; }  \
  __KILN_INLINE H& operator symbol## = (H & a, H b) { return a = a symbol b; }               \
  __KILN_INLINE H2& operator symbol## = (H2 & a, H2 b) { return a = a symbol b; }            \
  __KILN_INLINE H __h##name(H a, H b) { return a symbol b; }                                 \
  __KILN_INLINE H __h##name##_rn(H a, H b) { return a symbol b; }                            \
  __KILN_INLINE H __h##name##_sat(H a, H b) { return fminf(fmaxf(a symbol b, 0.0F), 1.0F); } \
  __KILN_INLINE H2 __h##name##2(H2 a, H2 b) { return a symbol b; }                           \
  __KILN_HOST_INTRINSIC H2 __h##name##2_rn(H2 a, H2 b) { return a symbol b; }                \
  __KILN_HOST_INTRINSIC H2 __h##name##2_sat(H2 a, H2 b) {                                    \
    return {__h##name##_sat(a.x, b.x), __h##name##_sat(a.y, b.y)};                           \
  }

#define __KILN_HALF_COMPARISON(H, H2, name, ...)                                                           \
  __KILN_HOST_INTRINSIC bool __h##name(H x, H y) {                                                         \
    const float a = x;                                                                                     \
    const float b = y;                                                                                     \
    return __VA_ARGS__;                                                                                    \
  }                                                                                                        \
  __KILN_HOST_INTRINSIC H2 __h##name##2(H2 a, H2 b) { return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; } \
  __KILN_HOST_INTRINSIC unsigned __h##name##2_mask(H2 a, H2 b) {                                           \
    return (__h##name(a.x, b.x) * 0xFFFFU) | (__h##name(a.y, b.y) * 0xFFFF0000U);                          \
  }                                                                                                        \
  __KILN_HOST_INTRINSIC bool __hb##name##2(H2 a, H2 b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); }
/// Defines a comparison, and the unordered form of its opposite, which is true if an operand is NaN.
#define __KILN_HALF_COMPARISONS(H, H2, name, opposite, ...) \
  __KILN_HALF_COMPARISON(H, H2, name, __VA_ARGS__) __KILN_HALF_COMPARISON(H, H2, opposite##u, !(__VA_ARGS__))

#define __KILN_HALF_FUNCTION(H, H2, scalar_name, pair_name, ...) \
  __KILN_INLINE H scalar_name(H half) {                          \
    const float x = half;                                        \
    return __VA_ARGS__;                                          \
  }                                                              \
  __KILN_INLINE H2 pair_name(H2 a) { return {scalar_name(a.x), scalar_name(a.y)}; }
#define __KILN_HALF_MATH(H, H2, name) __KILN_HALF_FUNCTION(H, H2, h##name, h2##name, name##f(x))

#define __KILN_HALF_MIN_MAX(H, H2, name)                                                                              \
  __KILN_INLINE H __h##name(H a, H b) { return f##name##f(a, b); }                                                    \
  __KILN_INLINE H2 __h##name##2(H2 a, H2 b) { return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; }                    \
  __KILN_HOST_INTRINSIC H __h##name##_nan(H a, H b) { return __hisnan(a) || __hisnan(b) ? H(NAN) : __h##name(a, b); } \
  __KILN_HOST_INTRINSIC H2 __h##name##2_nan(H2 a, H2 b) {                                                             \
    return {__h##name##_nan(a.x, b.x), __h##name##_nan(a.y, b.y)};                                                    \
  }

#define __KILN_HALF_INTEGER(H, name, I, integer)                                                   \
  __KILN_HOST_INTRINSIC H __##integer##2##name##_rn(I x) { return x; }                             \
  __KILN_HOST_INTRINSIC I __##name##2##integer##_rn(H x) { return __kiln_saturate<I>(rintf(x)); }  \
  __KILN_HOST_INTRINSIC I __##name##2##integer##_rz(H x) { return __kiln_saturate<I>(truncf(x)); } \
  __KILN_HOST_INTRINSIC I __##name##2##integer##_rd(H x) { return __kiln_saturate<I>(floorf(x)); } \
  __KILN_HOST_INTRINSIC I __##name##2##integer##_ru(H x) { return __kiln_saturate<I>(ceilf(x)); }  \
  __KILN_EACH_DIRECTION(__KILN_DIRECTED_CONVERSION, I, H, integer##2##name)

#define __KILN_HALF_FMA(H, H2, suffix, ...)                                \
  __KILN_HOST_INTRINSIC H __hfma##suffix(H a, H b, H c) {                  \
    const float x = __hfma(a, b, c);                                       \
    return __VA_ARGS__;                                                    \
  }                                                                        \
  __KILN_HOST_INTRINSIC H2 __hfma2##suffix(H2 a, H2 b, H2 c) {             \
    return {__hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y)}; \
  }

#define __KILN_HALF_STEP(T, symbol, one)                                              \
  __KILN_HOST_INTRINSIC T& operator symbol##symbol(T& a) { return a = a symbol one; } \
  __KILN_HOST_INTRINSIC T operator symbol##symbol(T& a, int) {                        \
    const T old_value = a;                                                            \
    return a = a symbol one, old_value;                                               \
  }

#define __KILN_HALF_ATOMIC(T, Bits)                                                                                    \
  __KILN_DEVICE T atomicAdd(T* address, T value) {                                                                     \
    const auto add = [=](Bits old_bits) { return __builtin_bit_cast(Bits, __builtin_bit_cast(T, old_bits) + value); }; \
    return __builtin_bit_cast(T, __kiln_atomic_update(reinterpret_cast<Bits*>(address), add));                         \
  }

#define __KILN_HALF_FUNCTIONS(H, H2, name, name2)                                                                    \
  __KILN_INLINE H __float2##name(float x) { return x; }                                                              \
  __KILN_INLINE H __float2##name##_rn(float x) { return x; }                                                         \
  __KILN_INLINE H __double2##name(double x) { return x; }                                                            \
  __KILN_INLINE float __##name##2float(H x) { return x; }                                                            \
  __KILN_INLINE unsigned short __##name##_as_ushort(H x) { return x.__x; }                                           \
  __KILN_INLINE short __##name##_as_short(H x) { return short(x.__x); }                                              \
  __KILN_INLINE H __ushort_as_##name(unsigned short bits) { return H##_raw{bits}; }                                  \
  __KILN_INLINE H __short_as_##name(short bits) { return __ushort_as_##name(bits); }                                 \
  __KILN_INLINE H2 make_##name2(H x, H y) { return {x, y}; }                                                         \
  __KILN_INLINE H2 __halves2##name2(H x, H y) { return {x, y}; }                                                     \
  __KILN_INLINE H2 __##name##2##name2(H x) { return {x, x}; }                                                        \
  __KILN_INLINE H2 __float2##name2##_rn(float x) { return {x, x}; }                                                  \
  __KILN_INLINE H2 __floats2##name2##_rn(float x, float y) { return {x, y}; }                                        \
  __KILN_INLINE H2 __float22##name2##_rn(float2 a) { return {a.x, a.y}; }                                            \
  __KILN_INLINE float2 __##name2##2float2(H2 a) { return {a.x, a.y}; }                                               \
  __KILN_INLINE H __low2##name(H2 a) { return a.x; }                                                                 \
  __KILN_INLINE H __high2##name(H2 a) { return a.y; }                                                                \
  __KILN_INLINE H2 __low2##name2(H2 a) { return {a.x, a.x}; }                                                        \
  __KILN_INLINE H2 __high2##name2(H2 a) { return {a.y, a.y}; }                                                       \
  __KILN_INLINE H2 __lows2##name2(H2 a, H2 b) { return {a.x, b.x}; }                                                 \
  __KILN_INLINE H2 __highs2##name2(H2 a, H2 b) { return {a.y, b.y}; }                                                \
  __KILN_INLINE H2 __lowhigh2highlow(H2 a) { return {a.y, a.x}; }                                                    \
  __KILN_INLINE float __low2float(H2 a) { return a.x; }                                                              \
  __KILN_INLINE float __high2float(H2 a) { return a.y; }                                                             \
  __KILN_HALF_INTEGER(H, name, short, short)                                                                         \
  __KILN_HALF_INTEGER(H, name, int, int)                                                                             \
  __KILN_HALF_INTEGER(H, name, unsigned, uint)                                                                       \
  __KILN_HALF_INTEGER(H, name, unsigned short, ushort)                                                               \
  __KILN_HALF_INTEGER(H, name, long long, ll)                                                                        \
  __KILN_HALF_INTEGER(H, name, unsigned long long, ull)                                                              \
  __KILN_HOST_INTRINSIC signed char __##name##2char_rz(H x) { return __kiln_saturate<signed char>(truncf(x)); }      \
  __KILN_HOST_INTRINSIC unsigned char __##name##2uchar_rz(H x) { return __kiln_saturate<unsigned char>(truncf(x)); } \
  __KILN_EACH_DIRECTION(__KILN_DIRECTED_CONVERSION, float, H, float2##name)                                          \
  __KILN_HALF_OPERATOR(H, H2, add, +)                                                                                \
  __KILN_HALF_OPERATOR(H, H2, sub, -)                                                                                \
  __KILN_HALF_OPERATOR(H, H2, mul, *)                                                                                \
  __KILN_HALF_OPERATOR(H, H2, div, /)                                                                                \
  __KILN_INLINE H2 __h2div(H2 a, H2 b) { return a / b; }                                                             \
  __KILN_INLINE H __hfma(H a, H b, H c) { return (double(a) * double(b)) + double(c); }                              \
  __KILN_INLINE H2 __hfma2(H2 a, H2 b, H2 c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; }              \
  __KILN_HALF_COMPARISONS(H, H2, eq, ne, a == b)                                                                     \
  __KILN_HALF_COMPARISONS(H, H2, ne, eq, a<b || a> b)                                                                \
  __KILN_HALF_COMPARISONS(H, H2, lt, ge, a < b)                                                                      \
  __KILN_HALF_COMPARISONS(H, H2, le, gt, a <= b)                                                                     \
  __KILN_HALF_COMPARISONS(H, H2, gt, le, a > b)                                                                      \
  __KILN_HALF_COMPARISONS(H, H2, ge, lt, a >= b)                                                                     \
  __KILN_INLINE bool __hisnan(H x) { return isnan(float(x)); }                                                       \
  __KILN_INLINE int __hisinf(H x) { return isinf(float(x)) ? (float(x) < 0 ? -1 : 1) : 0; }                          \
  __KILN_HOST_INTRINSIC H2 __hisnan2(H2 a) { return {__hisnan(a.x), __hisnan(a.y)}; }                                \
  __KILN_HALF_FMA(H, H2, _sat, fminf(fmaxf(x, 0.0F), 1.0F))                                                          \
  __KILN_HALF_FMA(H, H2, _relu, x < 0 ? 0 : x)                                                                       \
  __KILN_HOST_INTRINSIC H2 __hcmadd(H2 a, H2 b, H2 c) {                                                              \
    return {__hfma(-float(a.y), b.y, __hfma(a.x, b.x, c.x)), __hfma(a.x, b.y, __hfma(a.y, b.x, c.y))};               \
  }                                                                                                                  \
  __KILN_HALF_STEP(H, +, H(1))                                                                                       \
  __KILN_HALF_STEP(H, -, H(1))                                                                                       \
  __KILN_HALF_STEP(H2, +, H2(1, 1))                                                                                  \
  __KILN_HALF_STEP(H2, -, H2(1, 1))                                                                                  \
  __KILN_HOST_INTRINSIC bool operator==(H2 a, H2 b) { return __hbeq2(a, b); }                                        \
  __KILN_HOST_INTRINSIC bool operator!=(H2 a, H2 b) { return __hbneu2(a, b); }                                       \
  __KILN_HOST_INTRINSIC bool operator<(H2 a, H2 b) { return __hblt2(a, b); }                                         \
  __KILN_HOST_INTRINSIC bool operator<=(H2 a, H2 b) { return __hble2(a, b); }                                        \
  __KILN_HOST_INTRINSIC bool operator>(H2 a, H2 b) { return __hbgt2(a, b); }                                         \
  __KILN_HOST_INTRINSIC bool operator>=(H2 a, H2 b) { return __hbge2(a, b); }                                        \
  __KILN_HALF_FUNCTION(H, H2, operator+, operator+, x)                                                               \
  __KILN_HALF_FUNCTION(H, H2, htanh_approx, h2tanh_approx, tanhf(x))                                                 \
  __KILN_HALF_MIN_MAX(H, H2, min)                                                                                    \
  __KILN_HALF_MIN_MAX(H, H2, max)                                                                                    \
  __KILN_HALF_FUNCTION(H, H2, operator-, operator-, -x)                                                              \
  __KILN_HALF_FUNCTION(H, H2, __hneg, __hneg2, -x)                                                                   \
  __KILN_HALF_FUNCTION(H, H2, __habs, __habs2, fabsf(x))                                                             \
  __KILN_HALF_FUNCTION(H, H2, hrcp, h2rcp, 1 / x)                                                                    \
  __KILN_HALF_MATH(H, H2, sqrt)                                                                                      \
  __KILN_HALF_MATH(H, H2, rsqrt)                                                                                     \
  __KILN_HALF_MATH(H, H2, exp)                                                                                       \
  __KILN_HALF_MATH(H, H2, exp2)                                                                                      \
  __KILN_HALF_MATH(H, H2, exp10)                                                                                     \
  __KILN_HALF_MATH(H, H2, log)                                                                                       \
  __KILN_HALF_MATH(H, H2, log2)                                                                                      \
  __KILN_HALF_MATH(H, H2, log10)                                                                                     \
  __KILN_HALF_MATH(H, H2, sin)                                                                                       \
  __KILN_HALF_MATH(H, H2, cos)                                                                                       \
  __KILN_HALF_MATH(H, H2, tanh)                                                                                      \
  __KILN_HALF_MATH(H, H2, floor)                                                                                     \
  __KILN_HALF_MATH(H, H2, ceil)                                                                                      \
  __KILN_HALF_MATH(H, H2, trunc)                                                                                     \
  __KILN_HALF_MATH(H, H2, rint)                                                                                      \
  __KILN_HALF_ATOMIC(H, unsigned short)                                                                              \
  __KILN_HALF_ATOMIC(H2, unsigned)

/// Rounds `x` to float with round-to-odd, so that rounding the result to a narrower type equals rounding `x` once.
__KILN_INLINE float __kiln_round_to_odd(double x) {
  const auto nearest = float(x);
  const unsigned bits = __builtin_bit_cast(unsigned, nearest) - (fabs(double(nearest)) > fabs(x));
  return __builtin_bit_cast(float, bits | (nearest != x));
}
