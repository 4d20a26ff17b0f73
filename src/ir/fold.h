#pragma once

#include "ir/expr.h"

namespace kiln::ir {

/// Returns a simpler expression with exactly the value of the node `kind` of shape `shape`, or null if there is none.
Expr fold_expr(const ExprKind& kind, const Shape& shape);

}  // namespace kiln::ir
