// Folds expressions that range analysis can decide, and removes control flow that has only one outcome.
//   for i in [0, n): x = min(i, n); if i < n: S   =>   for i in [0, n): S, with i for x
//   for i in [a, a + 1): S                        =>   S, with a for i
// Small index expressions are substituted for their variables, so that later passes see each address as a sum.
#include "passes/simplify.h"

#include "analysis/ranges.h"
#include "ir/build.h"

namespace kiln::passes {
namespace {

using namespace ir;

struct RangeSimplifier final : analysis::RangeRewriter {
  using RangeRewriter::RangeRewriter;

  Expr visit_expr(const Expr& original) override { return ranges.simplify_root(rebuild_node(original)); }

  void bind_variable(const Var& var, const Expr& value, const SourceLoc& loc, Block& out) {
    if ((value->node_count == 1 || analysis::is_small_polynomial(value)) && ranges.is_fixed(var) &&
        ranges.is_fixed(value)) {
      add_replacement(var, value);
    } else {
      out.emplace_back(Let{declare_var(var), value}, loc);
      ranges.define_var(out.back().as<Let>()->var, value);
    }
  }

  /// Removes `loop` if it has no iterations, or inlines it into `out` if it has one. Returns whether it did either.
  bool try_remove_loop(const For& loop, const SourceLoc& loc, Block& out) {
    const Expr begin = visit_expr(loop.begin);
    const auto iteration_count = as_int(compute_trip_count(begin, visit_expr(loop.end), visit_expr(loop.step)));
    if (iteration_count == 0) return true;
    if (iteration_count != 1 || compute_effects(loop.body).has_jump()) return false;
    bind_variable(loop.index, begin, loc, out);
    append_block(out, visit_block(loop.body));
    return true;
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    if (!out.empty() && out.back().as<Jump>() != nullptr) return;
    if (const auto* let = stmt.as<Let>()) {
      bind_variable(let->var, visit_expr(let->value), stmt->loc, out);
      return;
    }
    if (const auto* loop = stmt.as<For>(); loop != nullptr && try_remove_loop(*loop, stmt->loc, out)) return;
    if (const auto* branch = stmt.as<If>()) {
      if (const auto constant_condition = as_int(visit_expr(branch->condition))) {
        append_block(out, visit_block(*constant_condition != 0 ? branch->then_block : branch->else_block));
        return;
      }
    }
    const Stmt result = rebuild_node(stmt);
    if (const auto* assertion = result.as<Assert>(); assertion != nullptr && is_int(assertion->condition, 1)) return;
    out.push_back(result);
  }

  void visit_access(Access& access) override {
    if (is_int(access.mask, 1)) access.mask = {};
  }
};

}  // namespace

Block simplify(const Function& function) { return RangeSimplifier(function).visit_block(function.body); }

}  // namespace kiln::passes
