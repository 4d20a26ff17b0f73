// A loop may run in SIMD lanes if its iterations are independent except for reductions. It may contain branches and
// inner loops, which run under a mask.
#include "schedule/loops.h"
#include "schedule/primitives.h"

namespace kiln::schedule {

using namespace ir;

std::vector<analysis::Reduction> check_vectorize(const Context& context, const Stmt& stmt) {
  const For& loop = as_loop(stmt);
  const std::string action = "vectorize " + describe_loop(loop);
  require_countable(stmt, action);
  if (has_tiles(loop.body)) reject(stmt->loc, action, "it operates on tiles, which are already vectorized");
  walk_preorder(loop.body, [&](const Stmt& inner_stmt) {
    const auto* inner_loop = inner_stmt.as<For>();
    if (inner_loop != nullptr && (inner_loop->is_vectorized || inner_loop->binding == Binding::Cpu))
      reject(inner_stmt->loc, action, describe_loop(*inner_loop) + " inside it is already vectorized or parallel");
    if (inner_stmt.as<Atomic>() != nullptr) reject(inner_stmt->loc, action, "it has an atomic operation");
    if (const Buffer buffer = get_declared_buffer(inner_stmt).first)
      reject(inner_stmt->loc, action, fmt::format("it declares the tensor `{}`", buffer->name));
    if (inner_stmt.as<Jump>() != nullptr && *inner_stmt.as<Jump>() != Jump::Break)
      reject(inner_stmt->loc, action, "it has a `continue`; guard the remaining statements with an `if` instead");
  });
  const analysis::LoopDependences dependences(loop, context.ranges);
  if (const auto conflict = dependences.find_dependence({analysis::IterationOrder::Earlier}))
    reject(stmt->loc, action, *conflict);
  return dependences.find_reductions();
}

}  // namespace kiln::schedule
