// The definitions that the common prelude headers require of a target. On a GPU, every value is one thread's scalar.
#pragma once

#include "prelude/scalars.h"

#define KILN_VECTOR_BYTES 0

namespace kiln {

template <class V>
using Element = V;
template <class T, class V>
using Like = T;
template <class V>
constexpr int lanes = 1;
template <class V>
constexpr bool is_float = V(0.5) != 0 && sizeof(V) > 1;

template <class T, class V>
T convert(V x) {
  return static_cast<T>(x);
}

template <class T, class V>
T bit_cast(V x) {
  return __builtin_bit_cast(T, x);
}

template <class V>
V wrapping_multiply(V a, V b) {
  return sizeof(V) == 8 ? V(u64(a) * u64(b)) : V(u32(a) * u32(b));
}

template <class V>
V abs(V x) {
  if constexpr (is_float<V>) {
    return fabs(x);
  } else {
    return x < 0 ? wrapping_multiply(x, V(-1)) : x;
  }
}

/// Returns NaN if either operand is NaN, as does `max`.
template <class V>
V min(V a, V b) {
  return (b < a) | (b != b) ? b : a;
}

template <class V>
V max(V a, V b) {
  return (b > a) | (b != b) ? b : a;
}

#if __CUDA_ARCH__ >= 800

inline f32 min(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

inline f32 max(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

#endif

/// Python's `range`, whose index never wraps around.
struct Range {
  i64 first, limit, step;

  struct Iterator {
    i64 index, last_limit, step;
    bool has_next;

    i64 operator*() const { return index; }
    bool operator!=(int /*end*/) const { return has_next; }
    void operator++() {
      has_next = is_before(index, last_limit, step);
      index = i64(u64(index) + u64(step));
    }
  };

  static bool is_before(i64 index, i64 limit, i64 step) { return step > 0 ? index < limit : index > limit; }

  [[nodiscard]] Iterator begin() const {
    constexpr i64 min_value = i64(u64{1} << 63);
    const i64 last_limit = (step > 0 ? max(limit, min_value + step) : min(limit, ~min_value + step)) - step;
    return {first, last_limit, step, is_before(first, limit, step)};
  }
  static int end() { return 0; }
};

using ::ceil, ::copysign, ::cos, ::erf, ::exp, ::exp2, ::floor, ::fmod, ::log, ::log1p, ::log2, ::pow, ::rint, ::sin,
    ::sqrt, ::tanh;

}  // namespace kiln
