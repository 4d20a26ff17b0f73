// Peels the boundary iterations of a loop into separate copies of the body, so that the interior needs no conditions.
//   for o: for i in range(min(4, n - 4 * o)): S   =>   for o in range(n // 4): for i in range(4): S
//                                                      for o in range(n // 4, ...): for i in range(n - 4 * o): S
// If applied to the inner loop of a split, it selects between the two copies with an `if`.
#include "ir/build.h"
#include "schedule/interior.h"
#include "schedule/loops.h"
#include "schedule/primitives.h"

namespace kiln::schedule {

using namespace ir;

PrimitiveResult separate_tail(Context& context, const Stmt& stmt) {
  For loop = as_loop(stmt);
  require_countable(stmt, "separate the tail of " + describe_loop(loop));
  const auto clone_range = [&](const Expr& begin, const Expr& end, const std::string& suffix) {
    For peeled_loop = loop;
    std::tie(peeled_loop.begin, peeled_loop.end) = std::pair(begin, end);
    return clone_block({Stmt(peeled_loop, stmt->loc)}, suffix)[0];
  };
  if (const Apply* min_op = as_op(loop.end, Op::Min); min_op != nullptr && as_int(min_op->operands[1])) {
    const auto [remaining_count, factor] = std::pair(min_op->operands[0], min_op->operands[1]);
    const Stmt tail = clone_range(loop.begin, loop.end, "_tail");
    loop.end = factor;
    return {{Stmt(If{factor <= remaining_count, {Stmt(loop, stmt->loc)}, {tail}}, stmt->loc)}};
  }
  if (!is_int(loop.step, 1)) loop = normalize_loop(loop, context.ranges);
  const auto interior = find_interior(loop, context);
  if (!interior) return {{stmt}};
  PrimitiveResult result;
  if (interior->has_head) result.block.push_back(clone_range(loop.begin, interior->loop.begin, "_head"));
  result.block.emplace_back(interior->loop, stmt->loc);
  if (interior->has_tail) result.block.push_back(clone_range(interior->loop.end, loop.end, "_tail"));
  return result;
}

}  // namespace kiln::schedule
