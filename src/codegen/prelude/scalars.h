// The scalar types and helpers that all preludes use. The other headers here also need a target's "prelude/core.h".
#pragma once

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long;
using f32 = float;
using f64 = double;

namespace kiln {

inline constexpr f32 inf = __builtin_bit_cast(f32, 0x7F800000);
inline constexpr f32 nan = __builtin_bit_cast(f32, 0x7FC00000);

template <class Condition, class V>
V select(Condition condition, V true_value, V false_value) {
  return condition ? true_value : false_value;
}

template <class T>
i64 to_word(T value) {
  struct PaddedWord {
    T values[8 / sizeof(T)];
  };
  return __builtin_bit_cast(i64, PaddedWord{{value}});
}

/// Returns the trip count of `range(begin, end, step)`.
inline u64 count_trips(i64 begin, i64 end, i64 step) {
  if (step > 0) return begin < end ? ((u64(end - begin) - 1) / u64(step)) + 1 : 0;
  return begin > end ? ((u64(begin - end) - 1) / u64(-step)) + 1 : 0;
}

}  // namespace kiln
