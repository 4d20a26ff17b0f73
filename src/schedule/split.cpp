//   for i in range(n): S(i)   =>   for outer in range(ceildiv(n, f)):
//                                    for inner in range(min(f, n - outer * f)): S(outer * f + inner)
#include "ir/build.h"
#include "schedule/loops.h"
#include "schedule/primitives.h"

namespace kiln::schedule {

using namespace ir;

PrimitiveResult split(Context& context, const Stmt& stmt, std::int64_t factor) {
  const For& loop = as_loop(stmt);
  const std::string action = "split " + describe_loop(loop);
  if (factor < 1 || factor > INT32_MAX)
    reject(stmt->loc, action, fmt::format("the factor must be from 1 to {}, but it is {}", INT32_MAX, factor));
  require_countable(stmt, action);
  const Expr iteration_count = compute_loop_trip_count(loop, context.ranges);
  const Var outer_index(get_loop_name(loop) + "_outer", DType::Int64);
  const Var inner_index(get_loop_name(loop) + "_inner", DType::Int64);
  const Expr first_iteration = outer_index * index(factor);
  const bool is_divisible = is_int(iteration_count % index(factor), 0);
  For inner_loop =
      make_range_loop(inner_index, is_divisible ? index(factor) : min(iteration_count - first_iteration, index(factor)),
                      instantiate_body(loop, first_iteration + inner_index), loop.kind);
  inner_loop.is_vectorized = loop.is_vectorized;
  For outer_loop =
      make_range_loop(outer_index, ceildiv(iteration_count, index(factor)), {Stmt(inner_loop, stmt->loc)}, loop.kind);
  std::tie(outer_loop.binding, outer_loop.pipeline_stages, outer_loop.pragma) =
      std::tie(loop.binding, loop.pipeline_stages, loop.pragma);
  return {{Stmt(outer_loop, stmt->loc)}, {outer_index, inner_index}};
}

}  // namespace kiln::schedule
