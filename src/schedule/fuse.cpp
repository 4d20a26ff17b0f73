//   (for i in range(n): A(i)); (for j in range(m): B(j))
//   =>   for i in range(max(n, m)): (if i < n: A(i)); (if i < m: B(i))
// Fusion is legal exactly when fission of the result would be. Statements between the loops move before the first.
#include <algorithm>

#include "ir/build.h"
#include "schedule/loops.h"
#include "schedule/primitives.h"

namespace kiln::schedule {

using namespace ir;

PrimitiveResult fuse(Context& context, const Block& stmts, const Var& second_index) {
  const For& first_loop = as_loop(stmts[0]);
  const SourceLoc& loc = stmts[0]->loc;
  const std::string action = fmt::format("fuse {} with loop `{}`", describe_loop(first_loop), second_index.name());
  const auto second_stmt = std::find_if(stmts.begin() + 1, stmts.end(), make_loop_matcher(second_index));
  if (second_stmt == stmts.end())
    reject(loc, action,
           "loop `" + second_index.name() + "` must follow " + describe_loop(first_loop) + " in the same block");
  const For& second_loop = as_loop(*second_stmt);
  require_countable(stmts[0], action);
  require_countable(*second_stmt, action);
  PrimitiveResult result{Block(stmts.begin() + 1, second_stmt), {first_loop.index}};
  const Effects first_effects = compute_effects(stmts[0]);
  if (may_conflict(first_effects, compute_effects(result.block)))
    reject(loc, action, "a statement between the loops has a dependence with " + describe_loop(first_loop));

  const Expr first_trip_count = compute_loop_trip_count(first_loop, context.ranges);
  const Expr second_trip_count = compute_loop_trip_count(second_loop, context.ranges);
  const Effects second_effects = compute_effects(*second_stmt);
  if (first_effects.may_affect(second_trip_count) || first_effects.may_affect(second_loop.begin) ||
      second_effects.may_affect(first_trip_count) || second_effects.may_affect(first_loop.begin))
    reject(loc, action, "one loop modifies a value that the bounds of the other depend on");
  For fused_loop = first_loop;
  std::tie(fused_loop.begin, fused_loop.step, fused_loop.body, fused_loop.kind) =
      std::tuple(index(0), index(1), Block(), LoopKind::Serial);
  fused_loop.end = context.ranges.simplify_root(max(first_trip_count, second_trip_count));
  const auto append_body = [&](const For& loop, const Expr& iteration_count) {
    const Block body = instantiate_body(loop, fused_loop.index);
    append_block(fused_loop.body, are_identical(iteration_count, fused_loop.end)
                                      ? body
                                      : Block{Stmt(If{fused_loop.index < iteration_count, body}, loc)});
  };
  append_body(first_loop, first_trip_count);
  const std::size_t position = fused_loop.body.size();
  append_body(second_loop, second_trip_count);
  if (auto conflict = analysis::LoopDependences(fused_loop, context.ranges).find_backward_dependence(position)) {
    // Report the accesses in their original order, in which the access of the first loop comes first.
    std::swap(conflict->first, conflict->second);
    std::swap(conflict->loop_index_variables[0], conflict->loop_index_variables[1]);
    reject(loc, action, *conflict);
  }
  result.block.emplace_back(std::move(fused_loop), loc);
  result.block.insert(result.block.end(), second_stmt + 1, stmts.end());
  return result;
}

}  // namespace kiln::schedule
