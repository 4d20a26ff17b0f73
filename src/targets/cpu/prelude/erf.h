// The float32 error function. It is odd, and rounds to one beyond about 3.9.
#pragma once

#if KILN_VECTOR_BYTES >= 32
#include "prelude/registers.h"
#else
#include "prelude/exp.h"
#endif

namespace kiln {
namespace native {

#if KILN_VECTOR_BYTES >= 32

// One polynomial around each multiple of `spacing`. Row k holds the coefficients of power k, selected by a permutation.
// clang-format off
#if KILN_VECTOR_BYTES == 64
inline constexpr f32 spacing = 0.125F;
alignas(64) inline constexpr f32 coefficient_table[][32] = {
    {0.0F, 0.1403162F, 0.2763264F, 0.4041169F, 0.5204999F, 0.6232409F, 0.71115565F, 0.7840751F, 0.8427008F, 0.8883882F,
     0.92290014F, 0.94817007F, 0.96610516F, 0.97844374F, 0.9866717F, 0.99199003F, 0.9953223F, 0.997346F, 0.9985373F,
     0.99921703F, 0.999593F, 0.9997946F, 0.9998994F, 0.99995214F, 0.9999779F, 0.9999901F, 0.9999957F, 0.9999982F,
     0.9999993F, 0.9999997F, 0.9999999F, 1.0F},
    {1.1283791F, 1.1108848F, 1.0600138F, 0.98035276F, 0.8787826F, 0.76349956F, 0.6429311F, 0.52474505F, 0.4151075F,
     0.31827396F, 0.23652112F, 0.17035978F, 0.11893029F, 0.08047226F, 0.052774996F, 0.033545826F, 0.020666985F,
     0.01234082F, 0.007142319F, 0.0040064775F, 0.0021782836F, 0.0011478743F, 0.0005862772F, 0.0002902282F,
     0.00013925119F, 6.475867e-05F, 2.9188432e-05F, 1.2751423e-05F, 5.3992676e-06F, 2.2158438e-06F, 8.813965e-07F,
     0.0F},
    {2.1727796e-05F, -0.13885604F, -0.26500008F, -0.36761445F, -0.4394042F, -0.47719565F, -0.48223168F, -0.45918414F,
     -0.41509163F, -0.35803702F, -0.29566914F, -0.23423561F, -0.17842744F, -0.13078466F, -0.09238575F, -0.06284336F,
     -0.04137702F, -0.026249673F, -0.016106546F, -0.009458864F, -0.005388707F, -0.0029693597F, -0.00163071F,
     -0.0008190306F, -0.00037154902F, -0.00020708395F, -0.000117634496F, -9.801625e-05F, -7.529729e-05F,
     -2.1927367e-06F, 7.799537e-06F, 0.0F},
    {-0.37734777F, -0.35822403F, -0.30878732F, -0.23472859F, -0.14644922F, -0.05576052F, 0.026642747F, 0.09274222F,
     0.13815562F, 0.16227326F, 0.16739927F, 0.15784544F, 0.13872103F, 0.1148351F, 0.0901704F, 0.06746595F, 0.04824962F,
     0.033063456F, 0.021746222F, 0.0137474425F, 0.008362674F, 0.0048995097F, 0.0027659088F, 0.0015060025F,
     0.0007930313F, 0.00040117768F, 0.00019703373F, 9.322564e-05F, 4.2617816e-05F, 1.8829041e-05F, 8.04179e-06F, 0.0F},
    {0.021517066F, 0.067291096F, 0.12599012F, 0.16241144F, 0.18586695F, 0.17809989F, 0.15804471F, 0.119331144F,
     0.06605366F, 0.023630682F, -0.0023119666F, -0.03227978F, -0.036769282F, -0.045310125F, -0.040739376F,
     -0.055983655F, -0.023843288F, -0.020238802F, -0.010136726F, -0.027329132F, -0.023009703F, -0.016491191F,
     0.0013630529F, -0.0057613845F, -0.012847817F, 0.0006268195F, 0.005528036F, 0.013900808F, 0.014338047F,
     -0.0015229959F, -0.002850442F, 0.0F},
};
#else
inline constexpr f32 spacing = 0.5625F;
alignas(32) inline constexpr f32 coefficient_table[][8] = {
    {0.0F, 0.57367444F, 0.8883882F, 0.9829897F, 0.9985373F, 0.9999303F, 0.9999982F, 1.0F},
    {1.1283792F, 0.82232136F, 0.31827396F, 0.06542348F, 0.0071423193F, 0.00041411203F, 1.2751741e-05F, 2.0854229e-07F},
    {-1.4829973e-05F, -0.46255144F, -0.3580554F, -0.11040478F, -0.01607431F, -0.0011586084F, -4.914978e-05F,
     -6.604362e-06F},
    {-0.37551323F, -0.100645304F, 0.16245294F, 0.10239473F, 0.021724472F, 0.0020457546F, 9.258481e-05F,
     2.0862103e-06F},
    {-0.0092878295F, 0.1823126F, 0.027905423F, -0.04950595F, -0.018950101F, -0.0026926752F, 6.394546e-05F,
     0.00019070026F},
    {0.17650163F, -0.010988189F, -0.061350837F, 0.0027506142F, 0.010661836F, 0.0021862008F, 0.00016362027F,
     5.391692e-06F},
    {-0.20140848F, -0.04430663F, 0.015538898F, 0.010937923F, -0.003930936F, 0.00032125614F, -0.0018847144F,
     -0.0016443694F},
    {0.21273324F, 0.010896281F, 0.00982928F, -0.006122703F, -0.0007397127F, 0.0005871401F, 0.00010550776F,
     5.965536e-06F},
};
#endif
// clang-format on

template <int... K>
Floats evaluate_piecewise(Floats offset, Ints segment_index, Sequence<int, K...> /*powers*/) {
  const auto select_coefficient = [&](const f32* row) {
    const auto* registers = reinterpret_cast<const Floats*>(row);
#if KILN_VECTOR_BYTES == 64
    return __builtin_ia32_vpermi2varps512(registers[0], segment_index, registers[1]);
#else
    return __builtin_ia32_permvarsf256(registers[0], segment_index);
#endif
  };
  return evaluate_polynomial(offset, select_coefficient(coefficient_table[K])...);
}

inline Floats erf(Floats x) {
  constexpr int last_segment = (sizeof(coefficient_table[0]) / sizeof(f32)) - 1;
  const Floats magnitude = select_ordered_min_max<false>(abs(x), Floats(spacing * last_segment));
  const Floats biased_index = (magnitude * (1 / spacing)) + rounding_bias;
  const Floats offset = magnitude - ((biased_index - rounding_bias) * spacing);
  return __builtin_elementwise_copysign(
      evaluate_piecewise(offset, bit_cast<i32>(biased_index),
                         Indices<sizeof(coefficient_table) / sizeof(coefficient_table[0])>()),
      x);
}

#else

/// Uses an odd polynomial for |x| <= 1, and 1 - 2^p(|x| - 1) otherwise.
inline Floats erf(Floats x) {
  const Floats magnitude = select_ordered_min_max<false>(abs(x), Floats(4));
  const Floats small_result = magnitude * evaluate_polynomial(magnitude * magnitude, 1.1283791F, -0.37612242F,
                                                              0.11279441F, -0.026688848F, 0.004889928F, -0.0005513453F);
  const Floats exponent = evaluate_polynomial(magnitude - 1.0F, -2.6684167F, -3.8072157F, -1.2164952F, -0.059250183F,
                                              0.013084438F, -0.0016806289F);
  return __builtin_elementwise_copysign(magnitude > 1.0F ? 1.0F - compute_exp<false>(exponent) : small_result, x);
}

#endif

}  // namespace native

template <class V>
V erf(V x) {
  return apply_per_register<native::erf>(x);
}

}  // namespace kiln
