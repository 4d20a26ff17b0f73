// The scheduling primitives, each defined in the file of the same name and documented in docs/schedules.md. A primitive
// returns the replacement for the statements that it receives, or throws ScheduleError.
#pragma once

#include "schedule/context.h"

namespace kiln::schedule {

/// The result of a primitive. For example, `split` returns the new nest in `block`, and its outer and inner index
/// variables in `loops`. The input is never modified, so a rejected primitive leaves nothing to undo.
struct PrimitiveResult {
  ir::Block block;
  std::vector<ir::Var> loops;  ///< The index variables of the loops that the primitive created.
  ir::Buffer tensor;           ///< The tensor that the primitive created, if any.
};

// These primitives take a loop.

PrimitiveResult split(Context& context, const ir::Stmt& stmt, std::int64_t factor);
/// Permutes the loops in `requested_order`, of which `stmt` is the outermost.
PrimitiveResult reorder(Context& context, const ir::Stmt& stmt, const std::vector<ir::Var>& requested_order);
PrimitiveResult merge(Context& context, const ir::Stmt& stmt, const ir::Var& inner_index);
/// Selects which of the two loops that `fission` creates keeps the identity of the original loop.
enum class PreservedLoop : std::uint8_t { First, Second };
/// Splits the body of `loop` into two loops. The second starts with the statement at index `position`.
PrimitiveResult fission(Context& context, const ir::Stmt& loop, std::size_t position, PreservedLoop preserved_loop);
PrimitiveResult unroll(Context& context, const ir::Stmt& stmt);
PrimitiveResult separate_tail(Context& context, const ir::Stmt& stmt);
/// Groups iterations by `key`, an integer expression in the loop index, and replaces each occurrence of that expression
/// in the body by the group's key. Groups are split to at most `max_group_size` members, unless that is zero.
PrimitiveResult group_by(Context& context, const ir::Stmt& stmt, const ir::Expr& key, std::int64_t max_group_size);
PrimitiveResult as_matmul(Context& context, const ir::Stmt& stmt);
PrimitiveResult cache(Context& context, const ir::Stmt& loop, const ir::Buffer& tensor, const std::string& scope);
PrimitiveResult cache_reduction(Context& context, const ir::Stmt& loop, const ir::Buffer& tensor,
                                const std::string& scope);

// These validate an annotated loop and return the reductions that it carries. They run again after each later
// primitive.

std::vector<analysis::Reduction> check_vectorize(const Context& context, const ir::Stmt& stmt);
std::vector<analysis::Reduction> check_parallelize(const Context& context, const ir::Stmt& stmt);

// These primitives take a statement and the remainder of its block. `stmts[0]` is the first of two loops, or the
// allocation of a local tensor.

PrimitiveResult fuse(Context& context, const ir::Block& stmts, const ir::Var& second_index);
PrimitiveResult compute_at(Context& context, const ir::Block& stmts, const ir::Var& loop_index);
PrimitiveResult inline_tensor(Context& context, const ir::Block& stmts);
PrimitiveResult var_split(const ir::Block& stmts, int axis, std::int64_t factor);
PrimitiveResult var_reorder(const ir::Block& stmts, const std::vector<int>& axes);

}  // namespace kiln::schedule
