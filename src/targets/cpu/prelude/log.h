// float32 logarithms:  x = 2^n * (1 + f),  where 1 + f is within a factor of sqrt 2 of one.
#pragma once

#include "prelude/registers.h"

namespace kiln {
namespace native {

template <bool is_base_e>
Floats compute_log(Floats x) {
  constexpr i32 sqrt_half_bits = 0x3F3504F3;
  const Ints is_subnormal = x < 0x1p-126F;
  const Ints bits = bit_cast<i32>(is_subnormal ? x * 0x1p23F : x);
  const Ints exponent = (bits - sqrt_half_bits) >> 23;
  const Floats f = bit_cast<f32>(bits - (exponent << 23)) - 1.0F;
  const Floats n = convert<f32>(exponent - (is_subnormal & 23));
  const Floats higher_terms = evaluate_polynomial(f, -0.4999999F, 0.33333948F, -0.25001785F, 0.19962157F, -0.1657003F,
                                                  0.14916763F, -0.14309868F, 0.087405376F);
  const Floats fraction_log = ((f * f) * higher_terms) + f;
  const Floats result = is_base_e ? (n * 0.69314718F) + fraction_log : (fraction_log * 1.44269504F) + n;
  const Floats special_value = x == 0.0F ? Floats(-inf) : (x < 0.0F ? Floats(nan) : x);
  return (x > 0.0F) & (x < inf) ? result : special_value;
}

/// Returns the logarithm of the rounded sum `1 + x`, with a first-order correction for the rounding error.
template <class V>
V log1p(V x) {
  const V sum = x + 1.0F;
  const V correction = (sum > 0.0F) & (sum < 0x1p24F) ? (x - (sum - 1.0F)) / sum : V(0);
  return x == 0.0F ? x : compute_log<true>(sum) + correction;
}

}  // namespace native

template <class V>
V log(V x) {
  return apply_per_register<native::compute_log<true>>(x);
}

template <class V>
V log2(V x) {
  return apply_per_register<native::compute_log<false>>(x);
}

template <class V>
V log1p(V x) {
  return apply_per_register<native::log1p<Floats>>(x);
}

}  // namespace kiln
