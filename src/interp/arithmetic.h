// Reference semantics of the element-wise operations.
#pragma once

#include "ir/op.h"
#include "kiln/constant.h"

namespace kiln::interp {

/// Applies `op`, which must not be Select, to `a` and `b`. A unary operation ignores `b`.
Number evaluate_op(ir::Op op, DType result_dtype, const Number& a, const Number& b);

/// Returns whether `a` precedes `b` in the order of `sort`: ascending, with NaN last.
bool sorts_before(const Number& a, const Number& b);

}  // namespace kiln::interp
