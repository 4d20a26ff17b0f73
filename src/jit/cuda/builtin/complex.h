// The functions of cuComplex.h.
#pragma once

#include "math_functions.h"
#include "vector_types.h"

#define __KILN_COMPLEX(T, Complex, f)                                                                        \
  using Complex = T##2;                                                                                      \
  __KILN_INLINE Complex make_##Complex(T x, T y) { return {x, y}; }                                          \
  __KILN_INLINE T cuCreal##f(Complex a) { return a.x; }                                                      \
  __KILN_INLINE T cuCimag##f(Complex a) { return a.y; }                                                      \
  __KILN_INLINE T cuCabs##f(Complex a) { return hypot(a.x, a.y); }                                           \
  __KILN_INLINE Complex cuConj##f(Complex a) { return {a.x, -a.y}; }                                         \
  __KILN_INLINE Complex cuCadd##f(Complex a, Complex b) { return {a.x + b.x, a.y + b.y}; }                   \
  __KILN_INLINE Complex cuCsub##f(Complex a, Complex b) { return {a.x - b.x, a.y - b.y}; }                   \
  __KILN_INLINE Complex cuCmul##f(Complex a, Complex b) {                                                    \
    return {(a.x * b.x) - (a.y * b.y), (a.x * b.y) + (a.y * b.x)};                                           \
  }                                                                                                          \
  __KILN_INLINE Complex cuCfma##f(Complex a, Complex b, Complex c) { return cuCadd##f(cuCmul##f(a, b), c); } \
  __KILN_INLINE Complex cuCdiv##f(Complex a, Complex b) {                                                    \
    const T magnitude = cuCabs##f(b);                                                                        \
    return cuCmul##f({a.x / magnitude, a.y / magnitude}, {b.x / magnitude, -b.y / magnitude});               \
  }

// These are in a namespace because programs that do not include cuComplex.h often define the same names.
namespace __kiln_complex {

__KILN_COMPLEX(float, cuFloatComplex, f)
__KILN_COMPLEX(double, cuDoubleComplex, )
using cuComplex = cuFloatComplex;
__KILN_INLINE cuComplex make_cuComplex(float x, float y) { return {x, y}; }

}  // namespace __kiln_complex
