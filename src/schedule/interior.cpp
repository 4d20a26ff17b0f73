#include "schedule/interior.h"

#include <algorithm>

#include "ir/build.h"
#include "schedule/loops.h"

namespace kiln::schedule {
namespace {

using namespace ir;
using analysis::BoundSide;

/// Rewrites a loop body for the interior, whose range narrows with each condition that is folded.
class InteriorFinder final : public analysis::RangeRewriter {
 public:
  InteriorFinder(const For& loop, Context& context)
      : RangeRewriter(context.ranges, loop.body),
        loop_(loop),
        context_(context),
        body_effects_(compute_effects(loop.body)) {
    trusts_checks = false;
  }

  std::vector<Expr> lower_bounds, upper_bounds;
  bool has_folded_clamps = false;

  void visit_stmt(const Stmt& stmt, Block& out) override {
    const Stmt result = rebuild_node(stmt);
    const auto* let = result.as<Let>();
    const auto* branch = result.as<If>();
    if (let != nullptr && analysis::is_small_polynomial(let->value) && ranges.is_fixed(let->var) &&
        ranges.is_fixed(let->value)) {
      add_replacement(let->var, let->value);
    } else if (branch != nullptr && as_int(branch->condition)) {
      append_block(out, is_int(branch->condition, 1) ? branch->then_block : branch->else_block);
    } else {
      out.push_back(result);
    }
  }

  Expr visit_expr(const Expr& original) override {
    const Expr result = ranges.simplify_root(rebuild_node(original));
    const auto* node = result.as<Apply>();
    if (node == nullptr || node->operands.size() != 2 || node->operands[0].dtype() != DType::Int64) return result;
    const auto& [a, b] = std::tie(node->operands[0], node->operands[1]);
    const bool is_a_varying = uses_var(a, loop_.index);
    const auto threshold = find_threshold(a <= b, loop_.index, ranges);
    if (!threshold) return result;
    if (node->op == Op::Min || node->op == Op::Max) {
      // In the interior, a clamp folds to the index, and the inner extent of a split folds to the split factor.
      const bool selects_a = is_a_varying == threshold->has_unit_coefficient;
      return try_assume(selects_a == (node->op == Op::Min) ? a <= b : b <= a, true)
                 ? record_folded_clamp(selects_a ? a : b)
                 : result;
    }
    if (node->op == Op::Mod && threshold->has_unit_coefficient && is_a_varying && !uses_var(b, loop_.index) &&
        as_int(b).value_or(min_folded_modulus) >= min_folded_modulus)
      return try_assume(index(0) <= a, true) && try_assume(a < b, true) ? record_folded_clamp(a) : result;
    if (!is_comparison(node->op)) return result;
    if (node->op == Op::Lt || node->op == Op::Le) {
      const bool assumed_value = !threshold->has_unit_coefficient || depends_on_outer_loop(threshold->split_index) ||
                                 is_near_end(threshold->split_index) != threshold->is_true_above;
      return try_assume(result, assumed_value) ? boolean(assumed_value) : result;
    }
    if (!threshold->has_unit_coefficient || depends_on_outer_loop(threshold->split_index)) return result;
    return try_assume(is_near_end(threshold->split_index) != threshold->is_true_above ? a < b : b < a, true)
               ? boolean(node->op == Op::Ne)
               : result;
  }

 private:
  static constexpr std::int64_t min_folded_modulus = 64;

  Expr record_folded_clamp(const Expr& value) {
    has_folded_clamps = true;
    return value;
  }

  [[nodiscard]] bool depends_on_outer_loop(const Expr& split_index) const {
    return std::ranges::any_of(context_.loops,
                               [&](const For* outer_loop) { return uses_var(split_index, outer_loop->index); });
  }

  /// Returns whether `split_index` is probably near the end of the loop. This heuristic affects only performance.
  [[nodiscard]] bool is_near_end(const Expr& split_index) const {
    const analysis::LinearForm linear_sum = analysis::to_linear_form(split_index);
    if (as_int(loop_.end) && linear_sum.constant > *as_int(loop_.end) / 2) return true;
    return std::ranges::any_of(linear_sum.terms, [&](const auto& term) {
      const auto is_term = [&](const Expr& extent) { return are_identical(extent, term.first); };
      const auto has_extent = [&](const auto& tensor) { return std::ranges::any_of(tensor.second, is_term); };
      return term.second > 0 && (contains(loop_.end, is_term) || std::ranges::any_of(context_.shapes, has_extent));
    });
  }

  /// Narrows the interior so that `comparison` equals `assumed_value` in all inner iterations. Returns false on
  /// failure.
  bool try_assume(const Expr& comparison, bool assumed_value) {
    const auto threshold = find_threshold(comparison, loop_.index, ranges);
    if (!threshold) return false;
    const bool is_begin = threshold->is_true_above == assumed_value;
    const auto is_known = [&](const Expr& leaf) {
      return !body_effects_.declarations.contains(leaf.get()) && !are_identical(leaf, loop_.index);
    };
    const Expr limit =
        ranges.find_bound(threshold->split_index, is_begin ? BoundSide::Upper : BoundSide::Lower, is_known);
    if (limit) (is_begin ? lower_bounds : upper_bounds).push_back(limit);
    return static_cast<bool>(limit);
  }

  const For& loop_;
  Context& context_;
  Effects body_effects_;
};

}  // namespace

std::optional<Threshold> find_threshold(const Expr& comparison, const Var& loop_index,
                                        const analysis::RangeAnalysis& ranges) {
  const Expr slack = analysis::compute_slack(comparison);
  if (!slack || !ranges.is_fixed(comparison)) return std::nullopt;
  // The comparison is true where `coefficient * loop_index + offset` is non-negative.
  analysis::LinearForm linear_sum = analysis::to_linear_form(slack);
  const std::int64_t coefficient = linear_sum.get_coefficient(loop_index);
  linear_sum.terms.erase(loop_index);
  const Expr offset = linear_sum.to_expr();
  const auto is_overflow_safe = [&](const Expr& value) {
    const analysis::Interval range = ranges.compute_interval(value);
    return range.low > INT64_MIN / 4 && range.high < INT64_MAX / 4;
  };
  if (coefficient == 0 || uses_var(offset, loop_index) ||
      !std::ranges::all_of(comparison.as<Apply>()->operands, is_overflow_safe) || !is_overflow_safe(offset) ||
      !is_overflow_safe(loop_index * index(coefficient)))
    return std::nullopt;
  const Expr split_index =
      coefficient > 0 ? ceildiv(index(0) - offset, index(coefficient)) : offset / index(-coefficient) + index(1);
  return Threshold{analysis::to_linear_form(split_index).to_expr(), coefficient > 0, std::abs(coefficient) == 1};
}

std::optional<Interior> find_interior(const For& loop, Context& context) {
  InteriorFinder finder(loop, context);
  Interior interior{loop};
  {
    const LoopRangeScope loop_scope(context.ranges, loop);
    interior.loop.body = finder.visit_block(loop.body);
  }
  if (finder.lower_bounds.empty() && finder.upper_bounds.empty()) return std::nullopt;
  const auto simplify_bound = [&](const Expr& bound) { return context.ranges.simplify_expr(bound); };
  Expr& begin = interior.loop.begin;
  Expr& end = interior.loop.end;
  for (const Expr& limit : finder.lower_bounds) begin = simplify_bound(max(begin, limit));
  begin = simplify_bound(min(begin, max(loop.end, loop.begin)));
  for (const Expr& limit : finder.upper_bounds) end = simplify_bound(min(end, limit));
  end = simplify_bound(max(end, begin));
  interior.has_head = !are_identical(begin, loop.begin);
  interior.has_tail = !finder.upper_bounds.empty();
  interior.has_folded_clamps = finder.has_folded_clamps;
  return interior;
}

}  // namespace kiln::schedule
