#pragma once

#include "passes/tiles/loop_nest_builder.h"

namespace kiln::passes {

/// Emits the matmul `node`, whose operands are element-wise, into `result`, whose last axis must be contiguous.
/// Neither `node.a` nor `node.b` may read `result`.
void lower_operation(LoopNestBuilder& builder, const ir::Matmul& node, const ir::Region& result);

/// Rewrites a slice of a matmul as a matmul of slices, and a sum as `fuse_matmul_accumulator` does. Returns any other
/// `value` unchanged.
ir::Expr canonicalize_matmul(const ir::Expr& value);

}  // namespace kiln::passes
