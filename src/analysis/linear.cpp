#include "analysis/linear.h"

#include <algorithm>
#include "ir/build.h"
#include "ir/traverse.h"

namespace kiln::analysis {

using namespace ir;

namespace {

/// Returns a key that orders `term` for elimination before the terms that occur in its bounds.
std::pair<std::uint64_t, int> get_elimination_key(const Expr& term) {
  std::uint64_t newest_id = 0;
  walk_preorder(term, [&](const Expr& subexpr) {
    if (const auto* variable = subexpr.as<Variable>()) newest_id = std::max(newest_id, variable->id + 2);
    if (const auto* launch = subexpr.as<LaunchIndex>())
      newest_id = std::max<std::uint64_t>(newest_id, launch->is_position() ? 1 : 0);
  });
  return {newest_id, term->node_count};
}

}  // namespace

bool LinearForm::add_scaled(const LinearForm& other, std::int64_t factor) {
  bool is_exact = true;
  const auto add_scaled_value = [&](std::int64_t& accumulator, std::int64_t value) {
    is_exact &= !__builtin_mul_overflow(value, factor, &value);
    is_exact &= !__builtin_add_overflow(accumulator, value, &accumulator);
  };
  add_scaled_value(constant, other.constant);
  for (const auto& [term, coefficient] : other.terms) {
    add_scaled_value(terms[term], coefficient);
    if (terms[term] == 0) terms.erase(term);
  }
  return is_exact;
}

std::int64_t LinearForm::get_coefficient(const Expr& term) const {
  const auto it = terms.find(term);
  return it == terms.end() ? 0 : it->second;
}

Expr LinearForm::to_expr() const {
  Expr sum = index(0);
  for (const auto& [term, coefficient] : terms) {
    if (coefficient != -1) sum = sum + term * index(coefficient);
  }
  for (const auto& [term, coefficient] : terms) {
    if (coefficient == -1) sum = sum - term;
  }
  return sum + index(constant);
}

Expr find_newest_term(const LinearForm& sum) {
  return std::ranges::max_element(sum.terms, {}, [](const auto& entry) { return get_elimination_key(entry.first); })
      ->first;
}

LinearForm to_linear_form(const Expr& expr, const std::function<bool(const Expr&)>& may_expand) {
  if (const auto value = as_int(expr)) return {{}, *value};
  const LinearForm single_term{{{expr, 1}}, 0};
  const auto* node = expr.as<Apply>();
  if (node == nullptr || node->op > Op::Neg || (may_expand && !may_expand(expr))) return single_term;
  const Expr& last_operand = node->operands.back();
  if (node->op == Op::Mul && !as_int(last_operand)) return single_term;
  LinearForm sum;
  bool is_exact = sum.add_scaled(
      to_linear_form(node->operands[0], may_expand),
      node->op == Op::Mul ? as_int(last_operand).value_or(0) : 1 - (2 * static_cast<int>(node->op == Op::Neg)));
  if (node->op == Op::Add || node->op == Op::Sub)
    is_exact &= sum.add_scaled(to_linear_form(last_operand, may_expand), node->op == Op::Add ? 1 : -1);
  return is_exact ? sum : single_term;
}

bool is_small_polynomial(const Expr& expr) {
  constexpr int max_node_count = 16;
  return expr.dtype() == DType::Int64 && expr->node_count <= max_node_count && !contains(expr, [](const Expr& subexpr) {
           return subexpr.as<Apply>() != nullptr && subexpr.as<Apply>()->op > Op::Neg;
         });
}

Expr compute_stride(const Expr& expr, const Expr& var) {
  if (expr.get() == var.get()) return index(1);
  if (!uses_var(expr, var)) return index(0);
  const auto* node = expr.as<Apply>();
  if (node == nullptr || node->op > Op::Neg || expr.dtype() != DType::Int64) return {};
  const Expr lhs_stride = compute_stride(node->operands.front(), var);
  if (node->op == Op::Neg) return lhs_stride ? index(0) - lhs_stride : lhs_stride;
  const Expr rhs_stride = compute_stride(node->operands.back(), var);
  if (!lhs_stride || !rhs_stride) return {};
  if (node->op != Op::Mul) return apply(node->op, {lhs_stride, rhs_stride});
  if (!uses_var(node->operands[0], var)) return node->operands[0] * rhs_stride;
  return uses_var(node->operands[1], var) ? Expr() : lhs_stride * node->operands[1];
}

Expr compute_slack(const Expr& comparison, Op relation) {
  const auto* node = comparison.as<Apply>();
  if (node == nullptr || (node->op != Op::Lt && node->op != Op::Le) || node->operands[0].dtype() != DType::Int64)
    return {};
  const Expr difference = node->operands[1] - node->operands[0];
  const Expr adjustment = index(node->op == relation ? 0 : 1);
  return relation == Op::Lt ? difference + adjustment : difference - adjustment;
}

}  // namespace kiln::analysis
