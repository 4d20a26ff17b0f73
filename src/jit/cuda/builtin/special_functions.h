// The inverse and scaled error functions, and the norms of vectors. Each is computed in double precision.
#pragma once

#include "math_functions.h"

__KILN_HOST_INTRINSIC double erfcx(double x) {
  if (x < -27) return HUGE_VAL;
  if (x < 25) {
    // The second factor corrects the rounding error of the square, which `exp` amplifies.
    const double square = x * x;
    return exp(square) * (1 + fma(x, x, -square)) * erfc(x);
  }
  // The asymptotic series 7.1.23 of Abramowitz and Stegun.
  double sum = 1;
  for (int factor = 17; factor > 0; factor -= 2) sum = 1 - (sum * factor / (2 * x * x));
  return sum * (M_2_SQRTPI / 2) / x;
}

/// Returns erfinv(p) for |p| <= 1/2, by Newton's method.
__KILN_HOST_INTRINSIC double __kiln_central_erfinv(double p) {
  double x = p / M_2_SQRTPI * (1 + (M_PI / 12 * p * p));
  for (int i = 0; i < 4; ++i) x -= (erf(x) - p) * exp(x * x) / M_2_SQRTPI;
  return p == 0 ? p : x;
}

/// Returns erfcinv(q) for q <= 1/2, by Newton's method on log(erfc(x)) from estimate 26.2.22 of Abramowitz and Stegun.
__KILN_HOST_INTRINSIC double __kiln_tail_erfcinv(double q) {
  const double t = sqrt(-2 * (log(q) - M_LN2));
  double x = M_SQRT1_2 * (t - ((2.30753 + (0.27061 * t)) / (1 + (0.99229 * t) + (0.04481 * t * t))));
  for (int i = 0; i < 3; ++i) {
    const double scaled = erfcx(x);
    x += (x < 25 ? log(erfc(x) / q) : log(scaled) - (x * x) - log(q)) * scaled / M_2_SQRTPI;
  }
  return q == 0 ? HUGE_VAL : x;
}

__KILN_HOST_INTRINSIC double erfinv(double p) {
  return fabs(p) <= 0.5 ? __kiln_central_erfinv(p) : copysign(__kiln_tail_erfcinv(1 - fabs(p)), p);
}

__KILN_HOST_INTRINSIC double erfcinv(double q) {
  return fabs(1 - q) <= 0.5 ? __kiln_central_erfinv(1 - q) : copysign(__kiln_tail_erfcinv(q < 1 ? q : 2 - q), 1 - q);
}

__KILN_HOST_INTRINSIC double normcdfinv(double p) { return 0 - (M_SQRT2 * erfcinv(2 * p)); }

#define __KILN_FLOAT_FORMS(name)                                                  \
  __KILN_HOST_INTRINSIC float name##f(float x) { return float(name(double(x))); } \
  __KILN_HOST_INTRINSIC float name(float x) { return name##f(x); }
__KILN_FLOAT_FORMS(erfcx)
__KILN_FLOAT_FORMS(erfinv)
__KILN_FLOAT_FORMS(erfcinv)
__KILN_FLOAT_FORMS(normcdfinv)

#define __KILN_NORMS(T, f)                                                     \
  __KILN_INTRINSIC T norm4d##f(T x, T y, T z, T w) {                           \
    return T(hypot(hypot(double(x), double(y)), hypot(double(z), double(w)))); \
  }                                                                            \
  __KILN_INTRINSIC T rnorm4d##f(T x, T y, T z, T w) {                          \
    return T(1 / norm4d(double(x), double(y), double(z), double(w)));          \
  }
__KILN_NORMS(double, )
__KILN_NORMS(float, f)
