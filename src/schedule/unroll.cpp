//   for i in range(2): S(i)   =>   S(0); S(1)
// If only an upper bound on the trip count is constant, as after a split, each copy is guarded by a condition.
#include "ir/build.h"
#include "schedule/loops.h"
#include "schedule/primitives.h"

namespace kiln::schedule {

using namespace ir;

PrimitiveResult unroll(Context& context, const Stmt& stmt) {
  constexpr std::int64_t max_unrolled_statements = 4096;
  const For& loop = as_loop(stmt);
  const std::string action = "unroll " + describe_loop(loop);
  require_countable(stmt, action);
  const Expr iteration_count = compute_loop_trip_count(loop, context.ranges);
  const auto max_trip_count = context.ranges.find_constant_upper_bound(iteration_count);
  if (!max_trip_count)
    reject(stmt->loc, action, "its trip count is not a constant; `split` it, and unroll the inner loop");
  std::int64_t statement_count = 1;
  walk_preorder(loop.body, [&](const Stmt&) { ++statement_count; });
  if (*max_trip_count > max_unrolled_statements / statement_count)
    reject(stmt->loc, action,
           fmt::format("{} copies would exceed the limit of {} statements", *max_trip_count, max_unrolled_statements));
  PrimitiveResult result;
  for (std::int64_t iteration = 0; iteration < *max_trip_count; ++iteration) {
    Block body_copy = instantiate_body(loop, index(iteration));
    if (iteration > 0) body_copy = clone_block(body_copy, fmt::format("_{}", iteration));
    append_block(result.block, as_int(iteration_count)
                                   ? body_copy
                                   : Block{Stmt(If{index(iteration) < iteration_count, body_copy}, stmt->loc)});
  }
  return result;
}

}  // namespace kiln::schedule
