// Hoists loop-invariant assertions, and the loads that they guard, out of innermost loops.
//   for j: k = ids[i]; assert k < n; y[j] = x[k, j]
//   =>   if the loop runs: k = ids[i]; assert k < n; for j: y[j] = x[k, j]
// LLVM cannot do this, since it does not know that the buffers do not alias. Expects checks to be explicit.
#include "targets/cpu/passes/hoist_checks.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace kiln::cpu {
namespace {

using namespace ir;

Block hoist_checks_in_block(const Block& block) {
  Block out;
  for (const Stmt& stmt : block) {
    out.push_back(map_blocks(stmt, hoist_checks_in_block));
    if (stmt.as<For>() == nullptr || !is_int(stmt.as<For>()->step, 1) || contains<For>(stmt.as<For>()->body)) continue;
    For loop = *out.back().as<For>();
    Effects loop_effects = compute_effects(stmt);
    if (loop_effects.has_jump() || loop_effects.has_io || loop.kind == LoopKind::Threads || !loop_effects.has_assert)
      continue;
    Block preheader;
    bool is_blocked = false;
    std::erase_if(loop.body, [&](const Stmt& body_stmt) {
      const auto* let = body_stmt.as<Let>();
      const auto* assertion = body_stmt.as<Assert>();
      bool is_hoistable =
          !is_blocked && (let != nullptr ? !loop_effects.writes.contains(let->var.get()) : assertion != nullptr);
      for_each_operand(body_stmt, [&](const Expr& operand) {
        is_hoistable &= !loop_effects.may_affect(operand) &&
                        !contains(operand, [](const Expr& subexpr) { return subexpr.as<Call>() != nullptr; });
      });
      // Statements after an assertion may be in bounds only because of it, so they must not be hoisted above it.
      is_blocked |= !is_hoistable && assertion != nullptr && !assertion->kind.empty();
      if (is_hoistable && let != nullptr) loop_effects.declarations.erase(let->var.get());
      if (is_hoistable) preheader.push_back(body_stmt);
      return is_hoistable;
    });
    if (!contains<Assert>(preheader)) continue;
    const Expr is_nonempty = loop.begin < loop.end;
    preheader.emplace_back(std::move(loop), stmt->loc);
    out.back() = Stmt(If{is_nonempty, std::move(preheader)}, stmt->loc);
  }
  return out;
}

}  // namespace

Block hoist_checks(const Function& function) { return hoist_checks_in_block(function.body); }

}  // namespace kiln::cpu
