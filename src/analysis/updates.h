// Recognition of reduction updates: statements that combine a value into their target, in any order.
#pragma once

#include "ir/stmt.h"

namespace kiln::analysis {

/// `target = op(target, operand)`, where `op` is a commutative reduction operation and `operand` does not read the
/// target's variable or buffer.
struct Update {
  ir::Op op;
  ir::Expr operand;
};

/// Matches a scalar `Assign` or `Store`. 16-bit floats never match, because reordering changes their rounding too much.
std::optional<Update> match_update(const ir::Stmt& stmt);

/// Matches `assign`, which was an update before constant folding. Returns nullopt if it no longer changes its variable.
std::optional<Update> match_folded_update(const ir::Assign& assign);

/// Returns the atomic form of `update` on `target`, or nullopt if no atomic operation implements it.
std::optional<ir::Atomic> to_atomic(const Update& update, const ir::Access& target);

}  // namespace kiln::analysis
