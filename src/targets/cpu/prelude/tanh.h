// float32 tanh. It is odd, and rounds to one beyond 10.
#pragma once

#include "prelude/exp.h"

namespace kiln {
namespace native {

/// Returns m / (m + 2), where m = e^2x - 1 is computed without cancellation.
inline Floats tanh(Floats x) {
  const Floats doubled_x = 2.0F * select_ordered_min_max<false>(abs(x), Floats(10));
  const Floats biased_exponent = (doubled_x * log2_e) + rounding_bias;
  const Floats r = reduce_argument(doubled_x, biased_exponent - rounding_bias);
  const Floats expm1_r =
      ((r * r) * evaluate_polynomial(r, 0.49999997F, 0.16666546F, 0.04166744F, 0.008366251F, 0.0013870276F)) + r;
  const Floats power = bit_cast<f32>((bit_cast<i32>(biased_exponent) + 127) << 23);
  const Floats m = (power * expm1_r) + (power - 1.0F);
  return __builtin_elementwise_copysign(m / (m + 2.0F), x);
}

}  // namespace native

template <class V>
V tanh(V x) {
  return apply_per_register<native::tanh>(x);
}

}  // namespace kiln
