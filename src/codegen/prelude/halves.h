// Conversions for the 16-bit floats, which are represented by their bits. All round to nearest, ties to even.
#pragma once

#include "prelude/core.h"

namespace kiln {

/// Converts `x` to float32 and sets the last bit if that is inexact, which avoids double rounding in a later
/// conversion.
template <class V>
Like<f32, V> round_to_odd(V x) {
  const auto rounded_value = convert<f32>(x);
  const V round_trip_value = convert<f64>(rounded_value);
  const auto bits = bit_cast<u32>(rounded_value);
  return bit_cast<f32>((bits - (convert<u32>(abs(round_trip_value) > abs(x)) & 1)) |
                       (convert<u32>(round_trip_value != x) & 1));
}

template <class V>
Like<f32, V> from_bfloat16(V x) {
  return bit_cast<f32>(convert<u32>(x) << 16);
}

template <class V>
Like<u16, V> to_bfloat16(V x) {
  const auto bits = bit_cast<u32>(x);
  return convert<u16>((x != x ? bits | 0x400000 : bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

#if defined(__CUDA_ARCH__)

inline f32 from_float16(u16 x) {
  f32 result = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x));
  return result;
}

inline u16 to_float16(f32 x) {
  u16 result = 0;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(x));
  return result;
}

#if __CUDA_ARCH__ >= 800
inline u16 to_bfloat16(f32 x) {
  u16 result = 0;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result) : "f"(x));
  return result;
}
#endif

#elif defined(__F16C__) || defined(__aarch64__)

template <class V>
Like<f32, V> from_float16(V x) {
  return convert<f32>(bit_cast<_Float16>(x));
}

template <class V>
Like<u16, V> to_float16(V x) {
  return bit_cast<u16>(convert<_Float16>(x));
}

#else

template <class V>
Like<f32, V> from_float16(V x) {
  const auto magnitude = (convert<u32>(x) & 0x7FFF) << 13;
  // The multiplication adjusts the exponent bias and normalizes subnormals.
  const auto finite_bits = bit_cast<u32>(bit_cast<f32>(magnitude) * 0x1p112F);
  return bit_cast<f32>((magnitude >= 0x0F800000 ? magnitude | 0x7F800000 : finite_bits) |
                       (convert<u32>(x) >> 15 << 31));
}

template <class V>
Like<u16, V> to_float16(V x) {
  using Bits = Like<u32, V>;
  const Bits bits = bit_cast<u32>(abs(x));
  // The unit in the last place of 0.5F equals the smallest float16 subnormal.
  const Bits subnormal_bits = bit_cast<u32>(abs(x) + 0.5F) & 0x7FF;
  const Bits normal_bits = (bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13;
  const Bits finite_bits = abs(x) < 0x1p-14F ? subnormal_bits : normal_bits;
  const Bits magnitude = abs(x) < 0x1p16F ? finite_bits : (x != x ? Bits(0x7E00) : Bits(0x7C00));
  return convert<u16>(magnitude | (bit_cast<u32>(x) >> 31 << 15));
}

#endif

}  // namespace kiln
