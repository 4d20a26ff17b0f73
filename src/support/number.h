// Conversion of scalars to and from their memory and text representations.
#pragma once

#include <string>

#include "kiln/array.h"
#include "kiln/constant.h"
#include "kiln/format.h"

namespace kiln {

/// An integer type that represents every int64 and uint64 value.
using WideInt = __int128;

/// Returns the value of `number`, which must be an integer or bool.
inline WideInt to_wide_int(const Number& number) {
  return number.dtype == DType::UInt64 ? WideInt{static_cast<std::uint64_t>(number.bits)} : WideInt{number.bits};
}

inline std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

/// Returns `a % b` and `a // b` with Python's rounding. Both are zero if `b` is zero.
inline WideInt floor_modulo(WideInt a, WideInt b) { return b == 0 ? 0 : ((a % b) + b) % b; }
inline WideInt floor_divide(WideInt a, WideInt b) { return b == 0 ? 0 : (a - floor_modulo(a, b)) / b; }

WideInt get_min_value(DType dtype);
WideInt get_max_value(DType dtype);

/// Returns a strongly typed number: `value` wrapped or rounded to `dtype`.
Number make_integer(DType dtype, std::int64_t value);
Number make_float(DType dtype, double value);

}  // namespace kiln
