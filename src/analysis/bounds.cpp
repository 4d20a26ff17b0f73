// Symbolic bounds of an index in terms of outer variables. The newest unknown term is repeatedly replaced by its bound.
//   4 * o + i,  with i < min(4, n - 4 * o)   =>   at most min(4 * o + 3, n - 1)
#include <algorithm>

#include "analysis/ranges.h"
#include "ir/build.h"

namespace kiln::analysis {

using namespace ir;

class BoundFinder {
 public:
  BoundFinder(const RangeAnalysis& ranges, const RangeAnalysis::IsKnown& is_known)
      : ranges_(ranges), is_known_(is_known) {}

  Expr find_bound(const Expr& expr, BoundSide side) { return find_bound(ranges_.to_exact_linear_form(expr), side); }

 private:
  static constexpr WideInt max_magnitude = WideInt{1} << 100;

  static BoundSide get_opposite_side(BoundSide side) {
    return side == BoundSide::Upper ? BoundSide::Lower : BoundSide::Upper;
  }
  /// Combines the bounds `a` and `b`, which both hold. Either may be null.
  [[nodiscard]] Expr select_tighter_bound(const Expr& a, const Expr& b, BoundSide side) const {
    if (!a || !b) return a ? a : b;
    return select_looser_bound(a, b, get_opposite_side(side));
  }
  /// Combines the bounds `a` and `b`, of which at least one holds. Returns null if either is null.
  [[nodiscard]] Expr select_looser_bound(const Expr& a, const Expr& b, BoundSide side) const {
    return a && b ? ranges_.simplify_root(side == BoundSide::Upper ? max(a, b) : min(a, b)) : Expr();
  }

  [[nodiscard]] bool is_known(const Expr& term) const {
    return ranges_.is_fixed(term) && !contains(term, [&](const Expr& subexpr) {
             return (subexpr.as<Variable>() != nullptr || subexpr.as<LaunchIndex>() != nullptr) && !is_known_(subexpr);
           });
  }

  Expr find_bound(const LinearForm& sum, BoundSide side) {
    LinearForm unknown_part = sum;
    std::erase_if(unknown_part.terms, [&](const auto& term) { return is_known(term.first); });
    if (unknown_part.terms.empty()) return to_bound_if_no_overflow(sum, side);
    if (--remaining_steps_ < 0) return {};
    const Expr term = find_newest_term(unknown_part);
    const std::int64_t coefficient = sum.get_coefficient(term);
    const BoundSide term_side = coefficient > 0 ? side : get_opposite_side(side);
    const auto bound_with_replacement = [&](const Expr& replacement) {
      LinearForm next_sum = sum;
      next_sum.terms.erase(term);
      return replacement && next_sum.add_scaled(ranges_.to_exact_linear_form(replacement), coefficient)
                 ? find_bound(next_sum, side)
                 : Expr();
    };
    const auto* node = term.as<Apply>();
    if (node != nullptr && (node->op == Op::Min || node->op == Op::Max || node->op == Op::Select)) {
      const Expr a = bound_with_replacement(node->operands.end()[-2]);
      const Expr b = bound_with_replacement(node->operands.back());
      return node->op == (term_side == BoundSide::Upper ? Op::Min : Op::Max) ? select_tighter_bound(a, b, side)
                                                                             : select_looser_bound(a, b, side);
    }
    Expr best_bound =
        bound_with_replacement(node != nullptr ? bound_operation(*node, term_side) : bound_leaf(term, term_side));
    if (const auto it = ranges_.facts_.find(term); it != ranges_.facts_.end()) {
      for (const LinearForm& fact : it->second) {
        if (const auto next_sum = RangeAnalysis::eliminate_term(fact, sum, term, side))
          best_bound = select_tighter_bound(best_bound, find_bound(*next_sum, side), side);
      }
    }
    return best_bound;
  }

  /// Returns `sum` as an expression, or null if it may overflow toward `side`. Overflow on the other side is harmless.
  [[nodiscard]] Expr to_bound_if_no_overflow(const LinearForm& sum, BoundSide side) const {
    WideInt low = sum.constant;
    WideInt high = sum.constant;
    for (const auto& [term, coefficient] : sum.terms) {
      const Interval range = ranges_.compute_interval(term);
      low += coefficient * (coefficient > 0 ? range.low : range.high);
      high += coefficient * (coefficient > 0 ? range.high : range.low);
      if (low < -max_magnitude || high > max_magnitude) return {};
    }
    return (side == BoundSide::Upper ? high <= INT64_MAX : low >= INT64_MIN) ? sum.to_expr() : Expr();
  }

  [[nodiscard]] Expr bound_leaf(const Expr& term, BoundSide side) const {
    if (const auto it = ranges_.definitions_.find(term); it != ranges_.definitions_.end()) return it->second;
    const auto* launch = term.as<LaunchIndex>();
    if (launch == nullptr || !launch->is_position()) return {};
    return side == BoundSide::Lower ? index(0) : make_expr(launch->get_extent()) - index(1);
  }

  Expr bound_operation(const Apply& node, BoundSide side) {
    if (node.operands.size() != 2 || node.operands[0].dtype() != DType::Int64) return {};
    const auto& [a, b] = std::tie(node.operands[0], node.operands[1]);
    if (node.op == Op::Mul) return bound_product(a, b, side);
    if (!is_known(b) || !ranges_.can_prove_less_equal(index(0), b)) return {};
    if (node.op == Op::And) return side == BoundSide::Lower ? index(0) : b;
    if (node.op == Op::Mod) return side == BoundSide::Lower ? index(0) : max(b - index(1), index(0));
    const Expr dividend = node.op == Op::FloorDiv ? find_bound(a, side) : Expr();
    return dividend ? dividend / b : dividend;
  }

  Expr bound_product(const Expr& a, const Expr& b, BoundSide side) {
    const auto multiply_if_no_overflow = [&](const Expr& x, const Expr& y) {
      return x && y && ranges_.compute_unwrapped_interval(x * y).fits_int64() ? x * y : Expr();
    };
    if (!is_known(a) && !is_known(b)) return {};
    const auto& [factor, other_factor] = is_known(a) ? std::tie(a, b) : std::tie(b, a);
    const Expr same_side_bound = multiply_if_no_overflow(find_bound(other_factor, side), factor);
    if (ranges_.can_prove_less_equal(index(0), factor))
      return multiply_if_no_overflow(find_bound(other_factor, get_opposite_side(side)), factor) ? same_side_bound
                                                                                                : Expr();
    return select_looser_bound(
        same_side_bound, multiply_if_no_overflow(find_bound(other_factor, get_opposite_side(side)), factor), side);
  }

  const RangeAnalysis& ranges_;
  const RangeAnalysis::IsKnown& is_known_;
  int remaining_steps_ = 100;
};

Expr RangeAnalysis::find_bound(const Expr& expr, BoundSide side, const IsKnown& is_known) const {
  if (expr.dtype() != DType::Int64 || expr.is_tile()) return {};
  return BoundFinder(*this, is_known).find_bound(expr, side);
}

std::optional<std::int64_t> RangeAnalysis::find_constant_upper_bound(const Expr& expr) const {
  return as_int(find_bound(expr, BoundSide::Upper, [](const Expr&) { return false; }));
}

RangeAnalysis::IsKnown make_outer_scope_predicate(const Effects& region_effects) {
  return [&region_effects](const Expr& leaf) { return !region_effects.declarations.contains(leaf.get()); };
}

}  // namespace kiln::analysis
