#include "analysis/ranges.h"

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "support/stated_limits.h"

namespace kiln::analysis {
namespace {

using namespace ir;

constexpr int max_proof_steps = 40;
constexpr std::size_t max_facts_per_term = 6;
constexpr Interval extent_interval{0, limits::max_extent};

Interval make_enclosing_interval(std::initializer_list<WideInt> values) { return {std::min(values), std::max(values)}; }

}  // namespace

void RangeAnalysis::record_assignments(const Block& stmts) {
  walk_preorder(stmts, [&](const Stmt& stmt) {
    if (const auto* assign = stmt.as<Assign>()) assigned_vars_.insert(assign->var.get());
  });
}

RangeAnalysis::RangeAnalysis(const Function& function)
    : max_block_count_(function.is_for_cuda ? limits::max_grid_extents[0] : limits::max_extent) {
  record_assignments(function.body);
  for (const Param& param : function.params) {
    if (const auto* array = param.as_array()) {
      argument_buffers_.insert(array->buffer.get());
      for (const Expr& extent : array->shape) intervals_[extent] = extent_interval;
    }
  }
  for (const Expr& condition : function.preconditions) {
    const Apply* comparison = as_op(condition, Op::Le);
    if (comparison == nullptr) continue;
    const auto& [a, b] = std::tie(comparison->operands[0], comparison->operands[1]);
    if (a.as<Variable>() != nullptr && as_int(b))
      intervals_[a].high = std::min<WideInt>(intervals_[a].high, *as_int(b));
    if (b.as<Variable>() != nullptr && as_int(a)) intervals_[b].low = std::max<WideInt>(intervals_[b].low, *as_int(a));
  }
}

bool RangeAnalysis::is_fixed(const Expr& expr) const {
  return !contains(expr, [&](const Expr& subexpr) {
    return subexpr.is_tile() || subexpr.as<Load>() != nullptr || subexpr.as<Call>() != nullptr ||
           assigned_vars_.contains(subexpr.get());
  });
}

Interval RangeAnalysis::compute_interval(const Expr& expr) const {
  const Interval result = compute_unwrapped_interval(expr);
  return result.fits_int64() ? result : Interval();
}

Interval RangeAnalysis::compute_unwrapped_interval(const Expr& expr) const {
  if (const auto value = as_int(expr)) return {*value, *value};
  if (const auto* launch = expr.as<LaunchIndex>()) {
    if (launch->kind == LaunchIndex::Kind::SharedBytes) return {0, limits::max_shared_bytes};
    const std::int64_t max_extent =
        launch->kind < LaunchIndex::Kind::ThreadIdx ? max_block_count_ : limits::max_block_threads;
    return launch->is_position() ? Interval{0, max_extent - 1} : Interval{1, max_extent};
  }
  if (expr.as<Variable>() != nullptr) {
    const auto it = intervals_.find(expr);
    return it != intervals_.end() ? it->second : Interval();
  }
  const auto* node = expr.as<Apply>();
  if (node == nullptr || expr.dtype() != DType::Int64) return {};
  const DType source_dtype = node->operands[0].dtype();
  if (node->op == Op::Cast)
    return is_float(source_dtype) ? Interval() : Interval{get_min_value(source_dtype), get_max_value(source_dtype)};
  if (node->op == Op::Bitcast) return {};
  const Interval a = compute_interval(node->operands[node->op == Op::Select ? 1 : 0]);
  const Interval b = node->operands.size() > 1 ? compute_interval(node->operands.back()) : a;
  switch (node->op) {
    case Op::Add: return {a.low + b.low, a.high + b.high};
    case Op::Sub: return {a.low - b.high, a.high - b.low};
    case Op::Neg: return {-a.high, -a.low};
    case Op::Mul: return make_enclosing_interval({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    case Op::Min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::Max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::Select: return make_enclosing_interval({a.low, a.high, b.low, b.high});
    case Op::FloorDiv: {
      const WideInt min_divisor = std::max<WideInt>(b.low, 1);
      return b.low < 0 ? Interval()
                       : make_enclosing_interval({0, a.low < 0 ? (a.low / min_divisor) - 1 : 0, a.high / min_divisor});
    }
    case Op::Mod: return b.low < 0 ? Interval() : make_enclosing_interval({0, std::max<WideInt>(b.high - 1, 0)});
    case Op::And: return b.low < 0 ? Interval() : Interval{0, b.high};
    default: return {};
  }
}

LinearForm RangeAnalysis::to_exact_linear_form(const Expr& expr) const {
  return to_linear_form(expr, [&](const Expr& sum) { return compute_unwrapped_interval(sum).fits_int64(); });
}

/// Returns `b - a - gap` as a linear form, or nullopt if it may overflow.
std::optional<LinearForm> RangeAnalysis::compute_difference(const Expr& a, const Expr& b, std::int64_t gap) const {
  if (a.dtype() != DType::Int64 || a.is_tile() || b.is_tile()) return std::nullopt;
  LinearForm sum = to_exact_linear_form(b);
  return sum.add_scaled(to_exact_linear_form(a), -1) && sum.add_scaled({{}, gap}, -1) ? std::optional(sum)
                                                                                      : std::nullopt;
}

std::optional<LinearForm> RangeAnalysis::eliminate_term(const LinearForm& fact, LinearForm sum, const Expr& term,
                                                        BoundSide side) {
  const std::int64_t sum_coefficient = sum.get_coefficient(term);
  const std::int64_t fact_coefficient = fact.get_coefficient(term);
  if (fact_coefficient == 0 || sum_coefficient == INT64_MIN || sum_coefficient % fact_coefficient != 0)
    return std::nullopt;
  const std::int64_t multiple = -sum_coefficient / fact_coefficient;
  return (multiple > 0) == (side == BoundSide::Upper) && sum.add_scaled(fact, multiple) ? std::optional(sum)
                                                                                        : std::nullopt;
}

bool RangeAnalysis::can_prove_nonnegative(const LinearForm& sum, int& remaining_steps) const {
  WideInt lower_bound = sum.constant;
  bool is_bounded = true;
  for (const auto& [term, coefficient] : sum.terms) {
    const Interval bounds = compute_interval(term);
    is_bounded &=
        !__builtin_add_overflow(lower_bound, coefficient * (coefficient > 0 ? bounds.low : bounds.high), &lower_bound);
  }
  if (is_bounded && lower_bound >= 0) return true;
  if (sum.terms.empty() || --remaining_steps < 0) return false;

  const Expr term = find_newest_term(sum);
  const std::int64_t coefficient = sum.get_coefficient(term);
  LinearForm remainder = sum;
  remainder.terms.erase(term);
  const auto holds_with_replacement = [&](const Expr& replacement) {
    LinearForm next_sum = remainder;
    return next_sum.add_scaled(to_exact_linear_form(replacement), coefficient) &&
           can_prove_nonnegative(next_sum, remaining_steps);
  };
  if (const auto it = facts_.find(term); it != facts_.end()) {
    for (const LinearForm& fact : std::span(it->second).last(std::min(it->second.size(), max_facts_per_term))) {
      const auto lower_bound_sum = eliminate_term(fact, sum, term, BoundSide::Lower);
      if (lower_bound_sum && can_prove_nonnegative(*lower_bound_sum, remaining_steps)) return true;
    }
  }
  if (const auto it = definitions_.find(term); it != definitions_.end()) return holds_with_replacement(it->second);
  const auto* node = term.as<Apply>();
  if (node != nullptr && (node->op == Op::Min || node->op == Op::Max)) {
    const bool needs_only_one_operand = (node->op == Op::Max) == (coefficient > 0);
    return needs_only_one_operand ? std::ranges::any_of(node->operands, holds_with_replacement)
                                  : std::ranges::all_of(node->operands, holds_with_replacement);
  }
  if (node != nullptr && node->op == Op::Mod && coefficient < 0 && can_prove_less(index(0), node->operands[1])) {
    return holds_with_replacement(node->operands[1] - index(1));
  }
  const Interval bounds = compute_interval(term);
  return holds_with_replacement(index(static_cast<std::int64_t>(coefficient > 0 ? bounds.low : bounds.high)));
}

bool RangeAnalysis::can_prove_less_equal(const Expr& a, const Expr& b) const {
  int budget = max_proof_steps;
  const auto sum = compute_difference(a, b, 0);
  return sum && can_prove_nonnegative(*sum, budget);
}

bool RangeAnalysis::can_prove_less(const Expr& a, const Expr& b) const {
  int budget = max_proof_steps;
  const auto sum = compute_difference(a, b, 1);
  return sum && can_prove_nonnegative(*sum, budget);
}

bool RangeAnalysis::can_prove(const Expr& condition) const {
  return std::ranges::all_of(split_conjunction(condition), [&](const Expr& conjunct) {
    const auto* node = conjunct.as<Apply>();
    if (node == nullptr || !is_comparison(node->op)) return is_int(conjunct, 1);
    const Expr& a = node->operands[0];
    const Expr& b = node->operands[1];
    if (node->op == Op::Lt || node->op == Op::Ne)
      return can_prove_less(a, b) || (node->op == Op::Ne && can_prove_less(b, a));
    return can_prove_less_equal(a, b) && (node->op == Op::Le || can_prove_less_equal(b, a));
  });
}

Expr RangeAnalysis::simplify_root(const Expr& expr) const {
  const auto* node = expr.as<Apply>();
  if (node == nullptr || expr.is_tile() || node->operands[0].dtype() != DType::Int64 || !is_fixed(expr)) return expr;
  const Expr& a = node->operands.front();
  const Expr& b = node->operands.back();
  if (node->op == Op::Abs && can_prove_less_equal(index(0), a)) return a;
  if (node->op == Op::Min || node->op == Op::Max) {
    if (can_prove_less_equal(a, b)) return node->op == Op::Min ? a : b;
    if (can_prove_less_equal(b, a)) return node->op == Op::Min ? b : a;
  }
  if ((node->op == Op::FloorDiv || node->op == Op::Mod) && as_int(b) > 0) {
    // (q * b + r) // b is q, where 0 <= r < b.
    LinearForm remainder = to_exact_linear_form(a);
    LinearForm quotient;
    std::erase_if(remainder.terms, [&](const auto& term) {
      return term.second % *as_int(b) == 0 && quotient.add_scaled({{{term.first, term.second / *as_int(b)}}, 0}, 1);
    });
    if (can_prove((index(0) <= remainder.to_expr()) & (remainder.to_expr() < b)))
      return (node->op == Op::Mod ? remainder : quotient).to_expr();
  }
  if (!is_comparison(node->op)) return expr;
  if (can_prove(expr)) return boolean(true);
  constexpr Op opposite_ops[] = {Op::Ne, Op::Eq, Op::Le, Op::Lt};
  const Op opposite_op = opposite_ops[static_cast<int>(node->op) - static_cast<int>(Op::Eq)];
  return can_prove(apply(opposite_op, {b, a})) ? boolean(false) : expr;
}

Expr RangeAnalysis::simplify_expr(const Expr& expr) const {
  const Expr result = simplify_root(map_operands(expr, [&](const Expr& operand) { return simplify_expr(operand); }));
  if (result.dtype() != DType::Int64 || !is_fixed(result)) return result;
  const Expr linearized_expr = to_linear_form(result).to_expr();
  return linearized_expr->node_count < result->node_count ? linearized_expr : result;
}

std::vector<Expr> RangeAnalysis::get_facts(const Expr& var) const {
  std::vector<Expr> facts;
  if (var.dtype() != DType::Int64) return facts;
  if (compute_interval(var).low >= 0) facts.push_back(index(0) <= var);
  if (const auto it = definitions_.find(var); it != definitions_.end()) facts.push_back(equal(var, it->second));
  if (const auto it = facts_.find(var); it != facts_.end()) {
    for (const LinearForm& fact : it->second) facts.push_back(index(0) <= fact.to_expr());
  }
  return facts;
}

void RangeAnalysis::define_var(const Expr& var, const Expr& value) {
  if (var.dtype() != DType::Int64 || !is_fixed(var)) return;
  intervals_[var] = compute_interval(value);
  definitions_.erase(var);
  if (is_fixed(value)) definitions_[var] = value;
}

void RangeAnalysis::enter_loop(const For& loop) {
  intervals_.erase(loop.index);
  const Interval step = compute_interval(loop.step);
  const Interval begin = compute_interval(loop.begin);
  const Interval end = compute_interval(loop.end);
  if (step.low >= 0) {
    intervals_[loop.index] = {begin.low, std::max(begin.low, end.high - 1)};
    assume_gap(loop.begin, loop.index, 0, loop.index);
    assume_gap(loop.index, loop.end, 1, loop.index);
  } else if (step.high <= 0) {
    intervals_[loop.index] = {std::min(begin.high, end.low + 1), begin.high};
    assume_gap(loop.index, loop.begin, 0, loop.index);
    assume_gap(loop.end, loop.index, 1, loop.index);
  }
}

void RangeAnalysis::assume_gap(const Expr& a, const Expr& b, std::int64_t gap, const Expr& subject) {
  const auto sum = is_fixed(a) && is_fixed(b) ? compute_difference(a, b, gap) : std::nullopt;
  if (!sum || sum->terms.empty()) return;
  assumption_keys_.push_back(find_newest_term(*sum));
  facts_[assumption_keys_.back()].push_back(*sum);
  if (!subject || are_identical(subject, assumption_keys_.back())) return;
  assumption_keys_.push_back(subject);
  facts_[subject].push_back(*sum);
}

void RangeAnalysis::assume_condition(const Expr& condition, bool is_true) {
  const auto* node = condition.as<Apply>();
  if (node == nullptr) return;
  const Expr& a = node->operands.front();
  const Expr& b = node->operands.back();
  if (node->op == Op::Not) assume_condition(a, !is_true);
  if (node->op == (is_true ? Op::And : Op::Or)) {
    assume_condition(a, is_true);
    assume_condition(b, is_true);
  }
  if (node->op == Op::Lt || node->op == Op::Le)
    assume_gap(is_true ? a : b, is_true ? b : a, (node->op == Op::Lt) == is_true ? 1 : 0);
  if (node->op == (is_true ? Op::Eq : Op::Ne)) {
    assume_gap(a, b, 0);
    assume_gap(b, a, 0);
  }
  if (node->op == (is_true ? Op::Ne : Op::Eq) && a.dtype() == DType::Int64) {
    if (can_prove_less_equal(a, b)) assume_gap(a, b, 1);
    if (can_prove_less_equal(b, a)) assume_gap(b, a, 1);
  }
}

void RangeAnalysis::restore_checkpoint(std::size_t checkpoint) {
  for (; assumption_keys_.size() > checkpoint; assumption_keys_.pop_back()) facts_[assumption_keys_.back()].pop_back();
}

void RangeRewriter::enter_block(const StmtKind& kind, const Block& nested_block) {
  entry_checkpoint_ = ranges.get_checkpoint();
  if (const auto* loop = std::get_if<For>(&kind)) ranges.enter_loop(*loop);
  if (const auto* branch = std::get_if<If>(&kind))
    ranges.assume_condition(branch->condition, &nested_block == &branch->then_block);
}

Block RangeRewriter::visit_block(const Block& stmts) {
  const std::size_t checkpoint = std::exchange(entry_checkpoint_, std::nullopt).value_or(ranges.get_checkpoint());
  Block out;
  for (const Stmt& statement : stmts) {
    const std::size_t first_new_index = out.size();
    visit_stmt(statement, out);
    for (const Stmt& new_stmt : std::span(out).subspan(first_new_index)) {
      if (const auto* let = new_stmt.as<Let>()) ranges.define_var(let->var, let->value);
      if (const auto* check = new_stmt.as<Assert>(); check != nullptr && trusts_checks)
        ranges.assume_condition(check->condition);
      const auto* branch = new_stmt.as<If>();
      if (branch != nullptr && !branch->then_block.empty() && branch->then_block.back().as<Jump>() != nullptr) {
        ranges.assume_condition(branch->condition, false);
      }
    }
  }
  ranges.restore_checkpoint(checkpoint);
  return out;
}

}  // namespace kiln::analysis
