// The intrinsics that operate on the two halfwords or the four bytes of a word.
#pragma once

#include "device_functions.h"
#include "vector_types.h"

/// Packs the low bits of `operation(a, b, c)` for each `Lane` of the three words.
template <class Lane, class Operation>
__KILN_DEVICE unsigned __kiln_map_lanes(unsigned a, unsigned b, unsigned c, Operation operation) {
  constexpr int bits = 8 * sizeof(Lane);
  unsigned result = 0;
  for (int i = 0; i < 32; i += bits)
    result |= (unsigned(operation(Lane(a >> i), Lane(b >> i), Lane(c >> i))) & (~0U >> (32 - bits))) << i;
  return result;
}

template <class Lane>
__KILN_DEVICE int __kiln_saturate_lane(int x) {
  constexpr int min_value = __is_signed(Lane) ? -(1 << ((8 * sizeof(Lane)) - 1)) : 0;
  return min(max(x, min_value), min_value + (1 << (8 * sizeof(Lane))) - 1);
}

template <class Lane>
__KILN_DEVICE unsigned __kiln_sum_differences(unsigned a, unsigned b) {
  unsigned sum = 0;
  for (int i = 0; i < 32; i += 8 * sizeof(Lane)) sum += abs(Lane(a >> i) - Lane(b >> i));
  return sum;
}

// The last argument is an expression in the lanes `x`, `y` and `z`, which have type `Lane`.
#define __KILN_LANES(type, a, b, c, ...) \
  using Lane = type;                     \
  return __kiln_map_lanes<Lane>(a, b, c, \
                                [](Lane x, [[maybe_unused]] Lane y, [[maybe_unused]] Lane z) { return __VA_ARGS__; });
#define __KILN_PACKED_UNARY(name, ...)                                                                \
  __KILN_INTRINSIC unsigned __v##name##2(unsigned a){                                                 \
      __KILN_LANES(short, a, 0, 0, __VA_ARGS__)} __KILN_INTRINSIC unsigned __v##name##4(unsigned a) { \
    __KILN_LANES(signed char, a, 0, 0, __VA_ARGS__)                                                   \
  }
#define __KILN_PACKED(name, sign, ...)                                                                                 \
  __KILN_INTRINSIC unsigned __v##name##2(unsigned a, unsigned b){                                                      \
      __KILN_LANES(sign short, a, b, 0, __VA_ARGS__)} __KILN_INTRINSIC unsigned __v##name##4(unsigned a, unsigned b) { \
    __KILN_LANES(sign char, a, b, 0, __VA_ARGS__)                                                                      \
  }
#define __KILN_PACKED_SIGNS(name, ...) \
  __KILN_PACKED(name##s, signed, __VA_ARGS__) __KILN_PACKED(name##u, unsigned, __VA_ARGS__)
#define __KILN_PACKED_ORDER(name, symbol) \
  __KILN_PACKED_SIGNS(cmp##name, -int(x symbol y)) __KILN_PACKED_SIGNS(set##name, x symbol y)
#define __KILN_PACKED_SAD(name, Lane) \
  __KILN_INTRINSIC unsigned name(unsigned a, unsigned b) { return __kiln_sum_differences<Lane>(a, b); }

__KILN_PACKED_UNARY(abs, abs(int(x)))
__KILN_PACKED_UNARY(absss, __kiln_saturate_lane<Lane>(abs(int(x))))
__KILN_PACKED_UNARY(neg, -x)
__KILN_PACKED_UNARY(negss, __kiln_saturate_lane<Lane>(-x))
__KILN_PACKED(add, signed, x + y)
__KILN_PACKED(sub, signed, x - y)
__KILN_PACKED(addss, signed, __kiln_saturate_lane<Lane>(x + y))
__KILN_PACKED(addus, unsigned, __kiln_saturate_lane<Lane>(x + y))
__KILN_PACKED(subss, signed, __kiln_saturate_lane<Lane>(x - y))
__KILN_PACKED(subus, unsigned, __kiln_saturate_lane<Lane>(x - y))
__KILN_PACKED(haddu, unsigned, (x + y) >> 1)
__KILN_PACKED(cmpeq, signed, -int(x == y))
__KILN_PACKED(cmpne, signed, -int(x != y))
__KILN_PACKED(seteq, signed, x == y)
__KILN_PACKED(setne, signed, x != y)
// The average is rounded away from zero.
__KILN_PACKED_SIGNS(avg, (x + y + int(x + y >= 0)) >> 1)
__KILN_PACKED_SIGNS(absdiff, abs(x - y))
__KILN_PACKED_SIGNS(max, x < y ? y : x)
__KILN_PACKED_SIGNS(min, y < x ? y : x)
__KILN_PACKED_ORDER(ge, >=)
__KILN_PACKED_ORDER(gt, >)
__KILN_PACKED_ORDER(le, <=)
__KILN_PACKED_ORDER(lt, <)
__KILN_PACKED_SAD(__vsads2, short)
__KILN_PACKED_SAD(__vsadu2, unsigned short)
__KILN_PACKED_SAD(__vsads4, signed char)
__KILN_PACKED_SAD(__vsadu4, unsigned char)

// The intrinsics for dynamic programming. `select` is `min` or `max`.
#define __KILN_THREE_WAY(select, suffix, Word, type, lower_bound)                                                \
  __KILN_INTRINSIC Word __vi##select##3_##suffix(Word a, Word b, Word c){                                        \
      __KILN_LANES(type, a, b, c, max(Lane(select(select(x, y), +z)), Lane(lower_bound)))} __KILN_INTRINSIC Word \
      __viadd##select##_##suffix(Word a, Word b, Word c) {                                                       \
    __KILN_LANES(type, a, b, c, max(Lane(select(Lane(0U + x + y), z)), Lane(lower_bound)))                       \
  }
#define __KILN_THREE_WAYS(select)                                                                          \
  __KILN_THREE_WAY(select, s32, int, int, 0x80000000)                                                      \
  __KILN_THREE_WAY(select, s32_relu, int, int, 0)                                                          \
  __KILN_THREE_WAY(select, u32, unsigned, unsigned, 0)                                                     \
  __KILN_THREE_WAY(select, s16x2, unsigned, short, 0x8000)                                                 \
  __KILN_THREE_WAY(select, s16x2_relu, unsigned, short, 0)                                                 \
  __KILN_THREE_WAY(select, u16x2, unsigned, unsigned short, 0)                                             \
  __KILN_INTRINSIC int __vi##select##_s32_relu(int a, int b) { return __vi##select##3_s32_relu(a, b, b); } \
  __KILN_INTRINSIC unsigned __vi##select##_s16x2_relu(unsigned a, unsigned b) {                            \
    return __vi##select##3_s16x2_relu(a, b, b);                                                            \
  }
__KILN_THREE_WAYS(min)
__KILN_THREE_WAYS(max)

#define __KILN_DOT_PRODUCTS(T, sign, Bytes, Halfwords)                                                   \
  __KILN_INTRINSIC T __dp2a_lo(T a, T b, T sum) {                                                        \
    return T(0U + sum + ((sign short)a * (sign char)b) + ((sign short)(a >> 16) * (sign char)(b >> 8))); \
  }                                                                                                      \
  __KILN_INTRINSIC T __dp2a_hi(T a, T b, T sum) { return __dp2a_lo(a, T(b >> 16), sum); }                \
  __KILN_INTRINSIC T __dp2a_lo(Halfwords a, Bytes b, T sum) {                                            \
    return __dp2a_lo(__builtin_bit_cast(T, a), __builtin_bit_cast(T, b), sum);                           \
  }                                                                                                      \
  __KILN_INTRINSIC T __dp2a_hi(Halfwords a, Bytes b, T sum) {                                            \
    return __dp2a_hi(__builtin_bit_cast(T, a), __builtin_bit_cast(T, b), sum);                           \
  }                                                                                                      \
  __KILN_INTRINSIC T __dp4a(Bytes a, Bytes b, T sum) {                                                   \
    return __dp4a(__builtin_bit_cast(T, a), __builtin_bit_cast(T, b), sum);                              \
  }
__KILN_DOT_PRODUCTS(int, signed, char4, short2)
__KILN_DOT_PRODUCTS(unsigned, unsigned, uchar4, ushort2)
