// The math library. Each function has a `double` form, a `float` form that ends in f, and an overload for `float`.
#pragma once

#include "builtins.h"

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define HUGE_VAL __builtin_inf()
#define HUGE_VALF __builtin_inff()
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

/// `double` if every `T` is arithmetic, and ill-formed otherwise. It resolves calls such as `sqrt(2)` and `pow(x, 2)`.
template <class... T>
using __kiln_promoted = __type_pack_element<(__is_arithmetic(T) && ...) ? 0 : 1, double>;

#define __KILN_OVERLOAD_1(name)                          \
  __KILN_LIBC float name(float x) { return name##f(x); } \
  template <class T, class R = __kiln_promoted<T>>       \
  __KILN_LIBC R name(T x) {                              \
    return name(double(x));                              \
  }
#define __KILN_OVERLOAD_2(name)                                      \
  __KILN_LIBC float name(float x, float y) { return name##f(x, y); } \
  template <class T, class U, class R = __kiln_promoted<T, U>>       \
  __KILN_LIBC R name(T x, U y) {                                     \
    return name(double(x), double(y));                               \
  }

// Functions from the C library. The SPMD compiler calls their vector forms where those exist.
#define __KILN_LIBM(result, name, ...) \
  __KILN_LIBC_SPACE __attribute__((const)) result name(__VA_ARGS__) asm("__kiln_libm_" #name);
#define __KILN_LIBM_1(name) __KILN_LIBM(float, name##f, float) __KILN_LIBM(double, name, double) __KILN_OVERLOAD_1(name)
#define __KILN_LIBM_2(name) \
  __KILN_LIBM(float, name##f, float, float) __KILN_LIBM(double, name, double, double) __KILN_OVERLOAD_2(name)

// Functions defined here by an expression in `x` and `y`, which have type `T`.
#define __KILN_FORM(type, name, parameters, ...) \
  __KILN_LIBC type name parameters {             \
    using T [[maybe_unused]] = type;             \
    return __VA_ARGS__;                          \
  }
#define __KILN_MATH_1(name, ...)                      \
  __KILN_FORM(float, name##f, (float x), __VA_ARGS__) \
  __KILN_FORM(double, name, (double x), __VA_ARGS__) __KILN_OVERLOAD_1(name)
#define __KILN_MATH_2(name, ...)                               \
  __KILN_FORM(float, name##f, (float x, float y), __VA_ARGS__) \
  __KILN_FORM(double, name, (double x, double y), __VA_ARGS__) __KILN_OVERLOAD_2(name)
/// Defines all three forms of a function with another signature. `DEFINE` takes a type and a name.
#define __KILN_EACH_FORM(DEFINE, name) DEFINE(float, name##f) DEFINE(float, name) DEFINE(double, name)

// clang-format off
__KILN_LIBM_1(acos) __KILN_LIBM_1(acosh) __KILN_LIBM_1(asin) __KILN_LIBM_1(asinh) __KILN_LIBM_1(atan)
__KILN_LIBM_1(atanh) __KILN_LIBM_1(cbrt) __KILN_LIBM_1(cos) __KILN_LIBM_1(cosh) __KILN_LIBM_1(erf) __KILN_LIBM_1(erfc)
__KILN_LIBM_1(exp) __KILN_LIBM_1(exp10) __KILN_LIBM_1(exp2) __KILN_LIBM_1(expm1) __KILN_LIBM_1(j0) __KILN_LIBM_1(j1)
__KILN_LIBM_1(lgamma) __KILN_LIBM_1(log) __KILN_LIBM_1(log10) __KILN_LIBM_1(log1p) __KILN_LIBM_1(log2)
__KILN_LIBM_1(logb) __KILN_LIBM_1(sin) __KILN_LIBM_1(sinh) __KILN_LIBM_1(tan) __KILN_LIBM_1(tanh) __KILN_LIBM_1(tgamma)
__KILN_LIBM_1(y0) __KILN_LIBM_1(y1)
__KILN_LIBM_2(atan2) __KILN_LIBM_2(fmod) __KILN_LIBM_2(hypot) __KILN_LIBM_2(nextafter) __KILN_LIBM_2(pow)
__KILN_LIBM_2(remainder)
__KILN_LIBM(float, ldexpf, float, int) __KILN_LIBM(double, ldexp, double, int)
__KILN_LIBM(float, scalbnf, float, int) __KILN_LIBM(double, scalbn, double, int)
__KILN_LIBM(int, ilogbf, float) __KILN_LIBM(int, ilogb, double)

__KILN_MATH_1(fabs, __builtin_elementwise_abs(x))
__KILN_MATH_1(sqrt, __builtin_elementwise_sqrt(x))
__KILN_MATH_1(floor, __builtin_elementwise_floor(x))
__KILN_MATH_1(ceil, __builtin_elementwise_ceil(x))
__KILN_MATH_1(trunc, __builtin_elementwise_trunc(x))
__KILN_MATH_1(round, __builtin_elementwise_round(x))
__KILN_MATH_1(rint, __builtin_elementwise_rint(x))
__KILN_MATH_1(nearbyint, rint(x))
__KILN_MATH_2(copysign, __builtin_elementwise_copysign(x, y))
__KILN_MATH_2(fmin, __builtin_elementwise_minnum(x, y))
__KILN_MATH_2(fmax, __builtin_elementwise_maxnum(x, y))
__KILN_MATH_2(fdim, x <= y ? 0 : x - y)
__KILN_MATH_2(rhypot, 1 / hypot(x, y))
__KILN_MATH_1(rsqrt, 1 / sqrt(x))
__KILN_MATH_1(rcbrt, 1 / cbrt(x))
__KILN_MATH_1(normcdf, T(0.5 * erfc(double(x) * -M_SQRT1_2)))
// The integer part of `x` is removed exactly, before the multiplication by pi rounds.
__KILN_MATH_1(sinpi, T(sin(M_PI * (double(x) - rint(x)))) * (rint(rint(x) / 2) * 2 == rint(x) ? 1 : -1))
__KILN_MATH_1(cospi, sinpi(T(0.5) - fabs(x - (2 * rint(x / 2)))))
    // clang-format on

    __KILN_LIBC float pow(float x, int y) {
  return powf(x, float(y));
}
__KILN_LIBC float ldexp(float x, int exponent) { return ldexpf(x, exponent); }
__KILN_LIBC float fdividef(float x, float y) { return x / y; }

#define __KILN_FMA(T, name) \
  __KILN_LIBC T name(T x, T y, T z) { return __builtin_elementwise_fma(x, y, z); }
#define __KILN_SINCOS(T, name) \
  __KILN_LIBC void name(T x, T* sine, T* cosine) { *sine = sin(x), *cosine = cos(x); }
#define __KILN_SINCOSPI(T, name) \
  __KILN_LIBC void name(T x, T* sine, T* cosine) { *sine = sinpi(x), *cosine = cospi(x); }
#define __KILN_MODF(T, name)                                                                  \
  __KILN_LIBC T name(T x, T* integer_part) {                                                  \
    return *integer_part = trunc(x), copysign(__builtin_isinf(x) ? 0 : x - *integer_part, x); \
  }
#define __KILN_FREXP(T, name)                                       \
  __KILN_LIBC T name(T x, int* exponent) {                          \
    *exponent = x != 0 && __builtin_isfinite(x) ? ilogb(x) + 1 : 0; \
    return ldexp(x, -*exponent);                                    \
  }
#define __KILN_NORM3D(T, name) \
  __KILN_LIBC T name(T x, T y, T z) { return hypot(hypot(x, y), z); }
#define __KILN_RNORM3D(T, name) \
  __KILN_LIBC T name(T x, T y, T z) { return 1 / norm3d(x, y, z); }
#define __KILN_LRINT(T, name)                             \
  __KILN_LIBC long l##name(T x) { return long(name(x)); } \
  __KILN_LIBC long long ll##name(T x) { return l##name(x); }
__KILN_EACH_FORM(__KILN_FMA, fma)
__KILN_EACH_FORM(__KILN_SINCOS, sincos)
__KILN_EACH_FORM(__KILN_SINCOSPI, sincospi)
__KILN_EACH_FORM(__KILN_MODF, modf)
__KILN_EACH_FORM(__KILN_FREXP, frexp)
__KILN_EACH_FORM(__KILN_NORM3D, norm3d)
__KILN_EACH_FORM(__KILN_RNORM3D, rnorm3d)
__KILN_EACH_FORM(__KILN_LRINT, rint)
__KILN_EACH_FORM(__KILN_LRINT, round)

#define __KILN_CLASSIFY(name)                                    \
  __KILN_LIBC bool name(float x) { return __builtin_##name(x); } \
  __KILN_LIBC bool name(double x) { return __builtin_##name(x); }
__KILN_CLASSIFY(isnan)
__KILN_CLASSIFY(isinf)
__KILN_CLASSIFY(isfinite)
__KILN_CLASSIFY(signbit)
__KILN_LIBC float nanf(const char* /*payload*/) { return NAN; }
__KILN_LIBC double nan(const char* /*payload*/) { return NAN; }

__KILN_LIBC int abs(int x) { return __builtin_elementwise_abs(x); }
__KILN_LIBC long abs(long x) { return __builtin_elementwise_abs(x); }
__KILN_LIBC long long abs(long long x) { return __builtin_elementwise_abs(x); }
__KILN_LIBC float abs(float x) { return fabs(x); }
__KILN_LIBC double abs(double x) { return fabs(x); }
__KILN_LIBC long labs(long x) { return abs(x); }
__KILN_LIBC long long llabs(long long x) { return abs(x); }

#define __KILN_MIN_MAX(prefix, R, A, B, min_builtin, max_builtin)                                   \
  __KILN_INLINE R prefix##min(A a, B b) { return __builtin_elementwise_##min_builtin((R)a, (R)b); } \
  __KILN_INLINE R prefix##max(A a, B b) { return __builtin_elementwise_##max_builtin((R)a, (R)b); }
/// Defines `min` and `max` for every combination of `A` and `B`. Mixed operands are converted to `B`.
#define __KILN_MIXED_MIN_MAX(A, B, min_builtin, max_builtin) \
  __KILN_MIN_MAX(, A, A, A, min_builtin, max_builtin)        \
  __KILN_MIN_MAX(, B, B, B, min_builtin, max_builtin)        \
  __KILN_MIN_MAX(, B, A, B, min_builtin, max_builtin)        \
  __KILN_MIN_MAX(, B, B, A, min_builtin, max_builtin)
__KILN_MIXED_MIN_MAX(int, unsigned, min, max)
__KILN_MIXED_MIN_MAX(long, unsigned long, min, max)
__KILN_MIXED_MIN_MAX(long long, unsigned long long, min, max)
__KILN_MIXED_MIN_MAX(float, double, minnum, maxnum)
__KILN_MIN_MAX(u, unsigned, unsigned, unsigned, min, max)
__KILN_MIN_MAX(ll, long long, long long, long long, min, max)
__KILN_MIN_MAX(ull, unsigned long long, unsigned long long, unsigned long long, min, max)

template <class A, class B, class = __kiln_promoted<A, B>>
__KILN_INLINE auto min(A a, B b) {
  return min(decltype(a + b)(a), decltype(a + b)(b));
}

template <class A, class B, class = __kiln_promoted<A, B>>
__KILN_INLINE auto max(A a, B b) {
  return max(decltype(a + b)(a), decltype(a + b)(b));
}

/// Declares the standard math functions in the current namespace, which is `std`.
#define __KILN_USE_MATH_FUNCTIONS                                                                                      \
  using ::abs, ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atan2, ::atanh, ::cbrt, ::ceil, ::copysign, ::cos, ::cosh,  \
      ::erf, ::erfc, ::exp, ::exp2, ::expm1, ::fabs, ::fdim, ::floor, ::fma, ::fmax, ::fmin, ::fmod, ::frexp, ::hypot, \
      ::isfinite, ::isinf, ::isnan, ::ldexp, ::lgamma, ::log, ::log10, ::log1p, ::log2, ::lrint, ::lround, ::modf,     \
      ::nearbyint, ::nextafter, ::pow, ::remainder, ::rint, ::round, ::signbit, ::sin, ::sinh, ::sqrt, ::tan, ::tanh,  \
      ::tgamma, ::trunc;
