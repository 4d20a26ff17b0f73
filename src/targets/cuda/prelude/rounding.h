// Float arithmetic that fuses only where the generated code calls `multiply_add`, so that a recomputed value is bitwise
// identical. NVIDIA's compilers contract any `*` with any `+`, but never an operation with an explicit rounding mode.
#pragma once

#include "prelude/core.h"

namespace kiln {

template <class T>
T add(T a, T b) {
  return T(a + b);
}

template <class T>
T subtract(T a, T b) {
  return T(a - b);
}

template <class T>
T multiply(T a, T b) {
  return T(a * b);
}

inline f32 add(f32 a, f32 b) { return __fadd_rn(a, b); }
inline f64 add(f64 a, f64 b) { return __dadd_rn(a, b); }
inline f32 subtract(f32 a, f32 b) { return __fsub_rn(a, b); }
inline f64 subtract(f64 a, f64 b) { return __dsub_rn(a, b); }
inline f32 multiply(f32 a, f32 b) { return __fmul_rn(a, b); }
inline f64 multiply(f64 a, f64 b) { return __dmul_rn(a, b); }
inline f32 multiply_add(f32 a, f32 b, f32 c) { return __fmaf_rn(a, b, c); }
inline f64 multiply_add(f64 a, f64 b, f64 c) { return __fma_rn(a, b, c); }

}  // namespace kiln
