// Cost estimates for deciding when to parallelize, copy or unroll. They never affect results.
#pragma once

#include "ir/stmt.h"

namespace kiln::analysis {

/// Returns whether `node` is a floor division or modulo by a constant power of two.
bool is_power_of_two_division(const ir::Apply& node);

/// Returns the instructions per evaluation of `expr`. Index arithmetic is free, as it runs on the scalar units.
int estimate_instruction_count(const ir::Expr& expr);
/// Returns the instructions in `block`, counting each loop body once.
int estimate_instruction_count(const ir::Block& block);

/// Returns the estimated cycles of `block` as an int64 expression that can be evaluated before it. The result is a
/// literal if every trip count is, and does not refer to `excluded_var`.
ir::Expr estimate_cycles(const ir::Block& block, const ir::Expr& excluded_var = {});

}  // namespace kiln::analysis
