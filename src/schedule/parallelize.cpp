// A loop may run on cores, blocks or threads if its iterations are independent except for reductions.
#include <algorithm>

#include "ir/annotations.h"
#include "schedule/loops.h"
#include "schedule/primitives.h"

namespace kiln::schedule {

using namespace ir;

std::vector<analysis::Reduction> check_parallelize(const Context& context, const Stmt& stmt) {
  const For& loop = as_loop(stmt);
  const std::string action = fmt::format("run {} in parallel on {}", describe_loop(loop),
                                         quote_string(get_binding_name(std::max(loop.binding, Binding::Cpu))));
  require_countable(stmt, action);
  for (const For* outer_loop : context.loops) {
    if (loop.binding > Binding::Cpu && outer_loop->binding == loop.binding)
      reject(stmt->loc, action, "the enclosing " + describe_loop(*outer_loop) + " already has that binding");
  }
  const analysis::LoopDependences dependences(loop, context.ranges);
  if (const auto conflict = dependences.find_dependence({analysis::IterationOrder::Earlier}))
    reject(stmt->loc, action, *conflict);
  return dependences.find_reductions();
}

}  // namespace kiln::schedule
