// `__half` and `__half2`.
#pragma once

#include "halves.h"

__KILN_INLINE unsigned short __kiln_to_float16(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }
__KILN_INLINE unsigned short __kiln_to_float16(double x) { return __kiln_to_float16(__kiln_round_to_odd(x)); }
__KILN_INLINE float __kiln_from_float16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

__KILN_HALF_TYPES(__half, __half2, __kiln_to_float16, __kiln_from_float16)
__KILN_HALF_FUNCTIONS(__half, __half2, half, half2)
