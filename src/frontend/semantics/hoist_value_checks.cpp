// Hoists the implicit checks of loop-invariant values out of loops, where they would block schedule primitives.
//   for i in range(n):               assert n <= 0 or shift fits
//       assert shift fits       =>   for i in range(n):
//       y[i] = x[i] >> shift             y[i] = x[i] >> shift
#include "frontend/semantics/hoist_value_checks.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace kiln::frontend {

using namespace ir;

namespace {

bool is_value_check(const Stmt& stmt) {
  const auto* check = stmt.as<Assert>();
  return check != nullptr && (check->kind == "number-out-of-range" || check->kind == "unbound-name");
}

}  // namespace

Block hoist_value_checks(const Block& block) {
  Block out;
  for (const Stmt& original_stmt : block) {
    const Stmt stmt = map_blocks(original_stmt, hoist_value_checks);
    const auto* source_loop = stmt.as<For>();
    if (source_loop == nullptr || std::ranges::none_of(source_loop->body, is_value_check)) {
      out.push_back(stmt);
      continue;
    }
    const Effects effects = compute_effects(stmt);
    For loop = *source_loop;
    std::erase_if(loop.body, [&](const Stmt& body_stmt) {
      if (!is_value_check(body_stmt) || effects.has_jump() || effects.has_io) return false;
      Assert check = *body_stmt.as<Assert>();
      if (effects.may_affect(check.condition) || reads_memory(check.condition)) return false;
      const auto step = as_int(loop.step);
      if (!step) return false;
      check.condition = (*step > 0 ? loop.end <= loop.begin : loop.begin <= loop.end) | check.condition;
      if (!is_int(check.condition, 1)) out.emplace_back(std::move(check), body_stmt->loc);
      return true;
    });
    out.emplace_back(std::move(loop), stmt->loc);
  }
  return out;
}

}  // namespace kiln::frontend
