//   for i: for j: (for k: t += A(i, k) * B(k, j)); S(t)   =>   p = A @ B; for i: for j: t += p[i, j]; S(t)
// The three loops may be in any order, and inside batch loops. Only the summation order changes, so it is always legal.
#include "ir/printer.h"
#include "schedule/loops.h"
#include "schedule/matmul_nests.h"
#include "schedule/primitives.h"

namespace kiln::schedule {
namespace {

using namespace ir;

struct ReductionLoopSinker final : Walker {
  using Walker::Walker;

  void transform_stmt(const Stmt& stmt, Block& out) override {
    const auto reordered_nest = stmt.as<For>() != nullptr ? sink_accumulation_loops(context, stmt) : std::nullopt;
    append_block(out, reordered_nest ? *reordered_nest : Block{visit_children(stmt)});
  }
};

}  // namespace

PrimitiveResult as_matmul(Context& context, const Stmt& stmt) {
  const std::string action = fmt::format("convert {} to a matmul", describe_loop(as_loop(stmt)));
  const Block nest = ReductionLoopSinker(context, {stmt}).visit_block({stmt});
  const auto is_matmul_nest = [](const Stmt& candidate) {
    return candidate.as<For>() != nullptr && find_matmul_nest(as_loop(candidate));
  };
  if (!contains(nest, is_matmul_nest))
    reject(
        stmt->loc, action,
        "it has no nest of three loops with invariant bounds that computes `accumulator += A(i, k) * B(k, j)` with an "
        "accumulator wider than 16-bit floats");
  return {edit_block(context, nest, is_matmul_nest, [&](Context& inner_context, Block stmts) {
    if (const Expr key = find_matmul_nest(as_loop(stmts[0]))->key) {
      reject(stmts[0]->loc, action,
             fmt::format("each iteration of {} selects a different matrix; first apply `group_by` with the key {}",
                         describe_loop(as_loop(stmts[0])), quote_string(to_string(key))));
    }
    const Block raised_stmts = raise_matmuls(inner_context, stmts[0]);
    if (!contains<CopyOut>(raised_stmts))
      reject(stmts[0]->loc, action, "the left operand is computed in the same loop, and `fission` cannot separate it");
    stmts.insert(stmts.erase(stmts.begin()), raised_stmts.begin(), raised_stmts.end());
    return stmts;
  })};
}

}  // namespace kiln::schedule
