// Math functions that are not inlined. They call glibc's vector functions if available, or else once for each lane.
#pragma once

#include "prelude/registers.h"

// The x86-64 vector function ABI names a function by its instruction set, its lanes and a "v" for each operand.
#if KILN_VECTOR_BYTES == 64
#define KILN_F32_PREFIX "_ZGVeN16"
#define KILN_F64_PREFIX "_ZGVeN8"
#elif KILN_VECTOR_BYTES == 32
#define KILN_F32_PREFIX "_ZGVdN8"
#define KILN_F64_PREFIX "_ZGVdN4"
#else
#define KILN_F32_PREFIX "_ZGVbN4"
#define KILN_F64_PREFIX "_ZGVbN2"
#endif

#define KILN_UNARY(T) (T)
#define KILN_BINARY(T) (T, T)

#define KILN_LIBM(name, PARAMETERS, operands)                                                     \
  [[gnu::const]] f32 name##_f32 PARAMETERS(f32) asm(#name "f");                                   \
  [[gnu::const]] f64 name##_f64 PARAMETERS(f64) asm(#name);                                       \
  [[gnu::const]] Floats name##_floats PARAMETERS(Floats) asm(KILN_F32_PREFIX operands #name "f"); \
  [[gnu::const]] Doubles name##_doubles PARAMETERS(Doubles) asm(KILN_F64_PREFIX operands #name);  \
  template <class V, class... OtherOperands>                                                      \
  V name(V x, OtherOperands... other_operands) {                                                  \
    if constexpr (sizeof(Element<V>) == 4)                                                        \
      return dispatch_call<name##_f32, name##_floats>(x, other_operands...);                      \
    else                                                                                          \
      return dispatch_call<name##_f64, name##_doubles>(x, other_operands...);                     \
  }

namespace kiln::libm {

using Doubles = Vec<f64, KILN_VECTOR_BYTES / 8>;

template <auto scalar, auto vector, class V, class... OtherOperands>
V dispatch_call(V x, OtherOperands... other_operands) {
  if constexpr (KILN_VECTOR_MATH && lanes<V> > 1) {
    return apply_per_register<vector>(x, other_operands...);
  } else {
    return apply_per_lane<scalar>(x, other_operands...);
  }
}

KILN_LIBM(exp, KILN_UNARY, "v_")
KILN_LIBM(exp2, KILN_UNARY, "v_")
KILN_LIBM(log, KILN_UNARY, "v_")
KILN_LIBM(log2, KILN_UNARY, "v_")
KILN_LIBM(log1p, KILN_UNARY, "v_")
KILN_LIBM(sin, KILN_UNARY, "v_")
KILN_LIBM(cos, KILN_UNARY, "v_")
KILN_LIBM(tanh, KILN_UNARY, "v_")
KILN_LIBM(erf, KILN_UNARY, "v_")
KILN_LIBM(pow, KILN_BINARY, "vv_")

}  // namespace kiln::libm
