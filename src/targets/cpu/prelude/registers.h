// Applies a function of one register, or of one scalar, to a value of any width.
#pragma once

#include "prelude/core.h"

namespace kiln {

template <class V, int... I>
auto concatenate(V low, V high, Sequence<int, I...> /*lanes*/) {
  return __builtin_shufflevector(low, high, I...);
}

template <auto function, class V, class... OtherOperands>
V apply_per_register(V x, OtherOperands... other_operands) {
  using Register = Vec<Element<V>, KILN_VECTOR_BYTES / sizeof(Element<V>)>;
  if constexpr (lanes<V> == 1) {
    return function(Register(x), Register(other_operands)...)[0];
  } else if constexpr (sizeof(V) < sizeof(Register)) {
    constexpr Indices<2 * lanes<V>> doubled_indices;
    return apply_per_register<function>(concatenate(x, x, doubled_indices),
                                        concatenate(other_operands, other_operands, doubled_indices)...)
        .lo;
  } else if constexpr (sizeof(V) > sizeof(Register)) {
    return concatenate(apply_per_register<function>(x.lo, other_operands.lo...),
                       apply_per_register<function>(x.hi, other_operands.hi...), Indices<lanes<V>>());
  } else {
    return function(x, other_operands...);
  }
}

template <auto function, class V, class... OtherOperands>
V apply_per_lane(V x, OtherOperands... other_operands) {
  if constexpr (lanes<V> == 1) {
    return function(x, other_operands...);
  } else {
    for (int lane = 0; lane < lanes<V>; ++lane) x[lane] = function(x[lane], other_operands[lane]...);
    return x;
  }
}

/// Adding this constant to a float rounds it to an integer, which is left in the low mantissa bits.
inline constexpr f32 rounding_bias = 0x1.8p23F;

/// Returns `c0 + x * (c1 + x * ...)`. The coefficients in this directory are minimax fits of the relative error.
template <class... Coefficients>
Floats evaluate_polynomial(Floats x, Floats c0, Coefficients... higher_coefficients) {
  if constexpr (sizeof...(Coefficients) == 0) {
    return c0;
  } else {
    return (evaluate_polynomial(x, higher_coefficients...) * x) + c0;
  }
}

// The functions that the headers in src/codegen/prelude require of each target.
template <class V>
V wrapping_multiply(V a, V b) {
  return V(a * b);
}

template <class T>
T fmod(T a, T b) {
  return __builtin_elementwise_fmod(a, b);
}

template <class T>
T copysign(T a, T b) {
  return __builtin_elementwise_copysign(a, b);
}

template <class T>
T floor(T x) {
  return __builtin_elementwise_floor(x);
}

}  // namespace kiln
