// A minimum or maximum over integers that starts at `math.inf`.
//
//   best = math.inf
//   for i in range(n): best = min(best, x[i])
//
// In Python `best` is either an infinite float or an exact integer. Kiln represents it as a Python float and an int64,
// `NumericValue::exact_value`, which is the value if the float is finite, and otherwise INT64_MAX or INT64_MIN.
#pragma once

#include "frontend/semantics/emitter.h"

namespace kiln::frontend {

/// Returns whether `data` is an infinite Python float, or is computed from one and from integers.
bool may_be_infinite(const NumericValue& data);
/// Returns `data.exact_value`, or its equivalent for an integer scalar or an infinite literal, and null otherwise.
ir::Expr get_exact_value(const NumericValue& data);
/// Like `get_exact_value`, with a run-time check that a uint64 fits in int64.
ir::Expr convert_to_exact_value(Emitter& out, const NumericValue& data);
/// Returns whether `dtype` is an integer dtype with values that float32 cannot represent.
inline bool exceeds_float32(DType dtype) { return is_integer(dtype) && get_dtype_size(dtype) >= 4; }
/// Converts `data` to float64, with a run-time check that no integer is rounded.
ir::Expr convert_to_exact_float64(Emitter& out, const NumericValue& data);

// These return nullopt unless one operand satisfies `may_be_infinite`, and the other does too or is an integer.
std::optional<NumericValue> try_binary_with_infinity(Emitter& out, ir::Op op, const NumericValue& a,
                                                     const NumericValue& b);
std::optional<NumericValue> try_select_with_infinity(Emitter& out, const ir::Expr& condition,
                                                     const NumericValue& true_value, const NumericValue& false_value);

}  // namespace kiln::frontend
