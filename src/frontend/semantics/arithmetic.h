// Element-wise operations on numbers and tiles: promotion, then broadcasting, then one IR operation.
#pragma once

#include "frontend/semantics/emitter.h"

namespace kiln::frontend {

struct ScalarType {
  DType dtype;
  bool is_weak = false;
  bool operator==(const ScalarType&) const = default;
};

inline ScalarType get_scalar_type(const NumericValue& data) { return {data.expr.dtype(), data.is_weak}; }

/// Returns the common type of `a` and `b` by NumPy 2's rules, except that a strong float64 never arises implicitly.
ScalarType promote_types(const Emitter& out, ScalarType a, ScalarType b);

NumericValue emit_unary(Emitter& out, ir::Op op, const NumericValue& operand);
NumericValue emit_binary(Emitter& out, ir::Op op, const NumericValue& a, const NumericValue& b);
NumericValue emit_where(Emitter& out, const NumericValue& condition, const NumericValue& true_value,
                        const NumericValue& false_value);

/// Returns whether `a op= b` may store a `result` value in a `target` array: NumPy's "same kind" casting.
bool can_update_in_place(DType target, DType result);

}  // namespace kiln::frontend
