// `__nv_bfloat16` and `__nv_bfloat162`.
#pragma once

#include "halves.h"

__KILN_INLINE unsigned short __kiln_to_bfloat16(float x) {
  const auto bits = __builtin_bit_cast(unsigned, x);
  return (x != x ? bits | 0x400000 : bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}
__KILN_INLINE unsigned short __kiln_to_bfloat16(double x) { return __kiln_to_bfloat16(__kiln_round_to_odd(x)); }
__KILN_INLINE float __kiln_from_bfloat16(unsigned short bits) {
  return __builtin_bit_cast(float, unsigned(bits) << 16);
}

__KILN_HALF_TYPES(__nv_bfloat16, __nv_bfloat162, __kiln_to_bfloat16, __kiln_from_bfloat16)
__KILN_HALF_FUNCTIONS(__nv_bfloat16, __nv_bfloat162, bfloat16, bfloat162)
