// float32 exponentials:  e^x = 2^n * e^r,  where n is x / ln 2 rounded.
#pragma once

#include "prelude/registers.h"

namespace kiln {
namespace native {

inline constexpr f32 log2_e = 1.44269504F;
/// Below these the result is zero. Underflow is slow on many processors, so such lanes are cleared instead.
inline constexpr f32 min_exp_argument = -104.0F;
inline constexpr f32 min_exp2_argument = -150.0F;

/// Returns `x - n * ln 2`. The high part of ln 2 has few significant bits, so its product with `n` is exact.
inline Floats reduce_argument(Floats x, Floats n) { return (x - (n * 0.6931152344F)) - (n * 3.194618495e-5F); }

#if KILN_VECTOR_BYTES == 64

/// Rounds `n` to a multiple of 1/32 rather than to an integer, so that a quadratic suffices for the remainder.
template <bool is_base_e>
Floats compute_exp(Floats x) {
  constexpr Floats low_powers = {1.0F,       1.0218972F, 1.0442737F, 1.0671405F, 1.0905077F, 1.1143868F,
                                 1.1387886F, 1.1637249F, 1.1892071F, 1.2152474F, 1.2418578F, 1.269051F,
                                 1.2968396F, 1.3252367F, 1.3542556F, 1.38391F};
  constexpr Floats high_powers = {1.4142135F, 1.4451808F, 1.4768262F, 1.5091645F, 1.5422108F, 1.5759809F,
                                  1.6104903F, 1.6457555F, 1.6817929F, 1.7186193F, 1.7562522F, 1.7947091F,
                                  1.8340081F, 1.8741677F, 1.9152066F, 1.9571441F};
  const Floats biased_exponent = (x * (is_base_e ? log2_e : 1)) + (rounding_bias / 32);
  const Floats n = biased_exponent - (rounding_bias / 32);
  const Floats r = is_base_e ? reduce_argument(x, n) : x - n;
  const Floats power =
      __builtin_ia32_vpermi2varps512(low_powers, __builtin_bit_cast(Ints, biased_exponent), high_powers);
  const Floats slope = is_base_e ? (r * 0.5000013F) + 1.0000147F : (r * 0.24022658F) + 0.6931573F;
  const u16 nonzero_lanes = __builtin_bit_cast(u16, mask(~(x < (is_base_e ? min_exp_argument : min_exp2_argument))));
  // This multiplies by 2^floor(n), and returns infinity for an infinite `n` even though `r` is then NaN.
  return __builtin_ia32_scalefps512_mask(((power * r) * slope) + power, n, Floats(0), nonzero_lanes, 4);
}

#else

template <bool is_base_e>
Floats compute_exp(Floats x) {
  const Floats biased_exponent = (x * (is_base_e ? log2_e : 1)) + rounding_bias;
  const Floats n = biased_exponent - rounding_bias;
  const Floats fraction_power =
      is_base_e ? evaluate_polynomial(reduce_argument(x, n), 1.0F, 0.9999997F, 0.4999915F, 0.1666765F, 0.041897826F,
                                      0.008289434F)
                : evaluate_polynomial(x - n, 1.0F, 0.693147F, 0.24022247F, 0.055507112F, 0.009671294F, 0.0013269406F);
  const Ints exponent_bits = __builtin_bit_cast(Ints, biased_exponent);
  if (__builtin_reduce_and(mask(abs(x) < (is_base_e ? 87.0F : 125.0F)))) [[likely]]
    return __builtin_bit_cast(Floats, __builtin_bit_cast(Ints, fraction_power) + (exponent_bits << 23));
  // The empty asm keeps this a branch. 2^n itself may be out of range, so it is applied as two factors.
  asm volatile("");
  const Ints is_underflow = x < (is_base_e ? min_exp_argument : min_exp2_argument);
  const Ints half_exponent = (exponent_bits >> 1) << 23;
  const Floats scaled_result = (is_underflow ? Floats(0) : fraction_power) *
                               __builtin_bit_cast(Floats, half_exponent + (127 << 23)) *
                               __builtin_bit_cast(Floats, (exponent_bits << 23) - half_exponent + (127 << 23));
  return is_underflow ? Floats(0) : x > 130.0F ? Floats(inf) : scaled_result;
}

#endif

}  // namespace native

template <class V>
V exp(V x) {
  return apply_per_register<native::compute_exp<true>>(x);
}

template <class V>
V exp2(V x) {
  return apply_per_register<native::compute_exp<false>>(x);
}

}  // namespace kiln
