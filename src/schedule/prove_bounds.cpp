// Removes bounds checks from loops, before any primitive transforms the loops.
//   for i in range(n): x[i + 1]   =>   the precondition n < x.shape[0]
// A precondition is sufficient for its access, but not necessary if the access is conditional. A launch that violates
// one is therefore not an error: it runs a bounds-checked fallback that was compiled without preconditions.
#include "schedule/prove_bounds.h"

#include <algorithm>
#include <set>

#include "analysis/accesses.h"
#include "ir/build.h"
#include "schedule/context.h"

namespace kiln::schedule {
namespace {

using namespace ir;
using analysis::BoundSide;

/// Numbers of up to this magnitude can be multiplied, and the products added, without overflow.
constexpr std::int64_t max_assumed_size = std::int64_t{1} << 30;

class BoundsProver final : public Walker {
 public:
  BoundsProver(const Function& function, bool may_assume)
      : Walker(function),
        entry_ranges_(function),
        body_effects_(compute_effects(function.body)),
        may_assume_(may_assume) {}

  std::set<Expr, ExprOrder> assumptions;

  void visit_access(Access& access) override {
    for (int axis = 0; axis < std::ssize(access.indices); ++axis) {
      const Expr& subscript = access.indices[axis];
      if (!access.needs_check(axis) || subscript.is_tile()) continue;
      if (try_prove((index(0) <= subscript) & (subscript < context.shapes.at(access.buffer)[axis]), access.mask))
        access.proved_axis_mask |= 1U << axis;
    }
  }

 private:
  void transform_stmt(const Stmt& stmt, Block& out) override {
    if (const auto* assertion = stmt.as<Assert>(); assertion != nullptr && !context.loops.empty()) {
      const Apply* masked_check = as_op(assertion->condition, Op::Or);
      if (masked_check != nullptr ? try_prove(masked_check->operands[1], ~masked_check->operands[0])
                                  : try_prove(assertion->condition, {}))
        return;
    }
    // The bounds of a loop with an early exit may be arbitrary, so nothing is assumed from them.
    const auto* loop = stmt.as<For>();
    const bool could_assume =
        std::exchange(may_assume_, may_assume_ && (loop == nullptr || !compute_effects(loop->body).has_jump()));
    out.push_back(visit_children(stmt));
    may_assume_ = could_assume;
  }

  bool try_prove(const Expr& condition, const Expr& mask) {
    const std::size_t checkpoint = ranges.get_checkpoint();
    if (mask) ranges.assume_condition(mask);
    std::vector<Expr> required_conditions;
    const bool is_proved = std::ranges::all_of(split_conjunction(condition), [&](const Expr& conjunct) {
      return ranges.can_prove(conjunct) || (may_assume_ && !context.loops.empty() &&
                                            required_conditions.emplace_back(find_sufficient_condition(conjunct)));
    });
    ranges.restore_checkpoint(checkpoint);
    if (is_proved) assumptions.insert(required_conditions.begin(), required_conditions.end());
    return is_proved;
  }

  /// Returns a condition on the arguments that implies `comparison`, or null if no satisfiable one is found.
  [[nodiscard]] Expr find_sufficient_condition(const Expr& comparison) const {
    const auto* node = comparison.as<Apply>();
    if (node == nullptr || (node->op != Op::Lt && node->op != Op::Le)) return {};
    const auto is_argument = [&](const Expr& leaf) {
      const auto* launch = leaf.as<LaunchIndex>();
      return launch != nullptr ? !launch->is_position() : !body_effects_.declarations.contains(leaf.get());
    };
    const Expr upper_bound = ranges.find_bound(node->operands[0], BoundSide::Upper, is_argument);
    const Expr lower_bound = ranges.find_bound(node->operands[1], BoundSide::Lower, is_argument);
    const Expr precondition =
        upper_bound && lower_bound ? entry_ranges_.simplify_expr(apply(node->op, {upper_bound, lower_bound})) : Expr();
    return is_int(precondition, 0) ? Expr() : precondition;
  }

  analysis::RangeAnalysis entry_ranges_;
  Effects body_effects_;
  bool may_assume_;
};

/// Returns the parameters and extents that the indices and loop bounds in `body` depend on.
std::set<Expr, ExprOrder> collect_size_variables(const Block& body) {
  const Effects effects = compute_effects(body);
  std::unordered_map<StorageId, Expr> definitions;
  std::set<Expr, ExprOrder> sizes;
  const std::function<void(const Expr&)> collect_sizes = [&](const Expr& expr) {
    const auto* node = expr.as<Apply>();
    if (expr.dtype() != DType::Int64 || expr.is_tile()) return;
    if (const auto definition = definitions.extract(expr.get())) collect_sizes(definition.mapped());
    if (expr.as<Variable>() != nullptr && !effects.declarations.contains(expr.get())) sizes.insert(expr);
    if (node != nullptr && node->op <= Op::Max) for_each_operand(expr, collect_sizes);
  };
  walk_preorder(body, [&](const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>()) definitions[let->var.get()] = let->value;
  });
  walk_preorder(body, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr) return;
    analysis::for_each_access(loop->body, [&](const Access& access, bool) {
      std::ranges::for_each(access.indices, collect_sizes);
      for (const Expr& bound : {loop->begin, loop->end, loop->step}) collect_sizes(bound);
    });
  });
  return sizes;
}

}  // namespace

Block prove_bounds(const Function& function) { return BoundsProver(function, false).rewrite_function(); }

Function assume_bounds(Function function) {
  for (const Expr& size : collect_size_variables(function.body))
    function.preconditions.insert(function.preconditions.end(),
                                  {index(-max_assumed_size) <= size, size <= index(max_assumed_size)});
  BoundsProver prover(function, true);
  function.body = prover.rewrite_function();
  function.preconditions.insert(function.preconditions.end(), prover.assumptions.begin(), prover.assumptions.end());
  return function;
}

}  // namespace kiln::schedule
