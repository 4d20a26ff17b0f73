#include "analysis/iteration_pair.h"

#include <algorithm>

#include "ir/build.h"

namespace kiln::analysis {
namespace {

using namespace ir;

/// With larger coefficients an index could wrap around, which isl's unbounded integers do not model.
constexpr std::int64_t max_coefficient = std::int64_t{1} << 31;
constexpr int max_variables_with_facts = 24;
constexpr int max_expanded_node_count = 40;

/// Returns `product / factor` if `factor` is a syntactic factor of `product`, and null otherwise.
Expr remove_factor(const Expr& product, const Expr& factor) {
  if (are_identical(product, factor)) return index(1);
  const Apply* node = as_op(product, Op::Mul);
  for (int side = 0; node != nullptr && side < 2; ++side) {
    if (const Expr cofactor = remove_factor(node->operands[side], factor)) return cofactor * node->operands[1 - side];
  }
  return {};
}

/// Decomposes `flat_index` as `row * width + column` and returns {row, column}.
std::pair<Expr, Expr> split_row_and_column(const Expr& flat_index, const Expr& width) {
  LinearForm column = to_linear_form(flat_index);
  Expr row = index(0);
  std::erase_if(column.terms, [&](const auto& term) {
    const Expr cofactor = remove_factor(term.first, width);
    if (cofactor) row = row + cofactor * index(term.second);
    return static_cast<bool>(cofactor);
  });
  return {row, column.to_expr()};
}

}  // namespace

IterationPair::IterationPair(const Use& first, const Use& second, std::span<const IterationOrder> orders,
                             const Effects& loop_effects, const RangeAnalysis& ranges)
    : uses_{&first, &second}, loop_effects_(loop_effects), ranges_(ranges) {
  for (int instance = 0; instance < 2; ++instance) {
    for (const For* loop : uses_[instance]->loops) {
      const std::size_t depth = loop_index_variables[instance].size();
      const bool is_shared = depth < orders.size() && orders[depth] == IterationOrder::Same;
      if (is_shared) shared_indices_.insert(loop->index.get());
      loop_index_variables[instance].push_back(is_shared && instance == 1 ? loop_index_variables[0][depth]
                                                                          : set.variable_count++);
      term_variables_[instance][loop->index] = fmt::format("v{}", loop_index_variables[instance].back());
    }
  }
  for (std::size_t depth = 0; depth < orders.size(); ++depth) {
    if (orders[depth] == IterationOrder::Same || orders[depth] == IterationOrder::Any) continue;
    const Interval step = ranges.compute_interval(first.loops[depth]->step);
    const char* relation = (orders[depth] == IterationOrder::Earlier) == (step.low >= 0) ? "<" : ">";
    if (step.low < 0 && step.high > 0) relation = "!=";
    set.constraints.push_back(
        fmt::format("v{} {} v{}", loop_index_variables[0][depth], relation, loop_index_variables[1][depth]));
  }
  for (int instance = 0; instance < 2; ++instance) {
    for (const Expr& guard : uses_[instance]->conditions)
      set.constraints.push_back(encode_condition(guard, true, instance));
  }
  is_exact &= first.buffer == second.buffer;
  for (std::size_t axis = 0; first.buffer == second.buffer && axis < first.index_ranges.size(); ++axis)
    require_same_index(first.index_ranges[axis], second.index_ranges[axis]);
}

IterationPair::Invariance IterationPair::get_invariance(const Expr& term, int instance) const {
  StorageSet read_set = compute_effects(term).reads;
  std::erase_if(read_set, [&](StorageId storage_id) { return shared_indices_.contains(storage_id); });
  if (has_intersection(read_set, loop_effects_.writes)) return Invariance::None;
  if (!has_intersection(read_set, loop_effects_.declarations)) return Invariance::BothInstances;
  for (const For* loop : uses_[instance]->loops) read_set.erase(loop->index.get());
  return has_intersection(read_set, loop_effects_.declarations) ? Invariance::None : Invariance::PerInstance;
}

std::string IterationPair::cache_term_variable(const Expr& term, int instance, const std::string& name) {
  const Invariance invariance = get_invariance(term, instance);
  if (invariance != Invariance::None) term_variables_[instance][term] = name;
  if (invariance == Invariance::BothInstances) term_variables_[1 - instance][term] = name;
  return name;
}

std::string IterationPair::encode_opaque_term(const Expr& term, int instance) {
  const bool is_size = term->node_count == 1 && get_invariance(term, instance) == Invariance::BothInstances;
  is_exact &= is_size;
  std::string name = cache_term_variable(term, instance, add_variable());
  if (!is_size || set.variable_count > max_variables_with_facts) return name;
  // A fact that cannot be encoded only loosens the variable's constraints, so it does not affect `is_exact`.
  const bool was_exact = is_exact;
  for (const Expr& fact : ranges_.get_facts(term)) {
    const std::string constraint = encode_condition(fact, true, instance);
    set.constraints.push_back(constraint);
  }
  is_exact = was_exact;
  return name;
}

/// Division by a variable is not linear, but for one nonzero divisor the quotient and remainder determine the dividend.
std::string IterationPair::encode_symbolic_division(const Expr& term, int instance) {
  const Apply& node = *term.as<Apply>();
  if (loop_effects_.may_affect(node.operands[1])) return encode_opaque_term(term, instance);
  is_exact = false;
  Division division{encode_affine(node.operands[0], instance), encode_affine(node.operands[1], instance)};
  const auto it = std::ranges::find_if(divisions_, [&](const Division& existing) {
    return existing.dividend == division.dividend && existing.divisor == division.divisor;
  });
  if (it != divisions_.end()) return node.op == Op::Mod ? it->remainder : it->quotient;
  division.quotient = add_variable();
  division.remainder = add_variable();
  for (const Division& other_division : divisions_) {
    if (other_division.divisor != division.divisor) continue;
    set.constraints.push_back(fmt::format("({} != {} or {} != {} or {} = 0 or {} = {})", division.quotient,
                                          other_division.quotient, division.remainder, other_division.remainder,
                                          division.divisor, division.dividend, other_division.dividend));
  }
  divisions_.push_back(division);
  return node.op == Op::Mod ? division.remainder : division.quotient;
}

std::string IterationPair::encode_term(const Expr& term, int instance) {
  const auto* node = term.as<Apply>();
  if (node == nullptr || node->operands.size() != 2) return encode_opaque_term(term, instance);
  if (node->op == Op::Min || node->op == Op::Max) {
    const std::string a = encode_affine(node->operands[0], instance);
    const std::string b = encode_affine(node->operands[1], instance);
    std::string name = add_variable();
    const char* relation = node->op == Op::Min ? "<=" : ">=";
    set.constraints.push_back(
        fmt::format("{0} {1} {2} and {0} {1} {3} and ({0} = {2} or {0} = {3})", name, relation, a, b));
    return name;
  }
  const std::int64_t divisor = as_int(node->operands[1]).value_or(0);
  if (node->op == Op::Mul) {
    std::string product = encode_opaque_term(term, instance);
    // A nonzero product has nonzero factors, which suffices to prove that a merged loop's width is not zero.
    for (const Expr& factor : !loop_effects_.may_affect(term) ? node->operands : std::vector<Expr>()) {
      const std::string value = encode_affine(factor, instance);
      set.constraints.push_back(fmt::format("({} = 0 or {} != 0)", product, value));
    }
    return product;
  }
  if (node->op != Op::FloorDiv && node->op != Op::Mod) return encode_opaque_term(term, instance);
  if (divisor <= 0) return encode_symbolic_division(term, instance);
  const std::string dividend = encode_affine(node->operands[0], instance);
  const std::string quotient = add_variable();
  const std::string remainder = add_variable();
  set.constraints.push_back(
      fmt::format("{0} = {1} * {2} + {3} and 0 <= {3} < {1}", dividend, divisor, quotient, remainder));
  return node->op == Op::Mod ? remainder : quotient;
}

std::string IterationPair::encode_affine(const Expr& expr, int instance) {
  const LinearForm sum = to_linear_form(expr);
  const auto is_large = [](const auto& term) {
    return term.second > max_coefficient || term.second < -max_coefficient;
  };
  if (std::ranges::any_of(sum.terms, is_large)) return encode_opaque_term(expr, instance);
  std::string text = fmt::to_string(sum.constant);
  for (const auto& [term, coefficient] : sum.terms) {
    const std::string name = term_variables_[instance].contains(term)
                                 ? term_variables_[instance].at(term)
                                 : cache_term_variable(term, instance, encode_term(term, instance));
    text += fmt::format(" {} {} * {}", coefficient < 0 ? '-' : '+', std::abs(coefficient), name);
  }
  return text;
}

/// Expands `i < min(a, b)` to two constraints, because a variable for the minimum would double the cases to solve.
std::string IterationPair::encode_nonnegative(const Expr& expr, int instance) {
  const LinearForm full_sum = to_linear_form(expr);
  for (const auto& [term, coefficient] : full_sum.terms) {
    const Apply* min_max_node = as_op(term, Op::Min) != nullptr ? term.as<Apply>() : as_op(term, Op::Max);
    if (min_max_node == nullptr || (coefficient != 1 && coefficient != -1) ||
        expr->node_count > max_expanded_node_count)
      continue;
    LinearForm sum = full_sum;
    sum.terms.erase(term);
    const std::string a = encode_nonnegative(sum.to_expr() + min_max_node->operands[0] * index(coefficient), instance);
    const std::string b = encode_nonnegative(sum.to_expr() + min_max_node->operands[1] * index(coefficient), instance);
    return fmt::format("({} {} {})", a, (min_max_node->op == Op::Min) == (coefficient > 0) ? "and" : "or", b);
  }
  return encode_affine(expr, instance) + " >= 0";
}

std::string IterationPair::encode_condition(const Expr& expr, bool expected_value, int instance) {
  if (const auto constant_value = as_int(expr)) return (*constant_value != 0) == expected_value ? "true" : "false";
  const auto* node = expr.as<Apply>();
  if (node != nullptr && node->op == Op::Not) return encode_condition(node->operands[0], !expected_value, instance);
  if (node != nullptr && (node->op == Op::And || node->op == Op::Or)) {
    const std::string a = encode_condition(node->operands[0], expected_value, instance);
    const std::string b = encode_condition(node->operands[1], expected_value, instance);
    return fmt::format("({} {} {})", a, (node->op == Op::And) == expected_value ? "and" : "or", b);
  }
  if (node == nullptr || !is_comparison(node->op) || node->operands[0].dtype() != DType::Int64) {
    is_exact = false;
    return "true";
  }
  const auto& [a, b] = std::tie(node->operands[0], node->operands[1]);
  if (node->op == Op::Eq || node->op == Op::Ne)
    return encode_affine(a - b, instance) + ((node->op == Op::Eq) == expected_value ? " = 0" : " != 0");
  const Expr gap = index((node->op == Op::Lt) == expected_value ? 1 : 0);
  return encode_nonnegative(expected_value ? b - a - gap : a - b - gap, instance);
}

/// Delinearizes `i * n + j` to the index pair (i, j), which is valid if 0 <= j < n. Returns whether it succeeded.
bool IterationPair::try_delinearize(const Expr& a, const Expr& b) {
  std::vector<Expr> widths;
  walk_preorder(a, [&](const Expr& subexpr) {
    const Apply* product = as_op(subexpr, Op::Mul);
    if (product == nullptr || subexpr.dtype() != DType::Int64 || !loop_effects_.may_affect(subexpr)) return;
    for (const Expr& factor : product->operands) {
      if (!as_int(factor) && !loop_effects_.may_affect(factor)) widths.push_back(factor);
    }
  });
  for (const Expr& width : widths) {
    const std::array row_column_pairs{split_row_and_column(a, width), split_row_and_column(b, width)};
    const auto is_column_in_range = [&](int instance) {
      const Expr& column = row_column_pairs[instance].second;
      const std::string out_of_range_constraint =
          encode_condition((index(0) <= column) & (column < width), false, instance);
      IntegerSet out_of_range_set = set;
      out_of_range_set.constraints.push_back(out_of_range_constraint);
      return out_of_range_set.is_empty() == true;
    };
    if (!is_column_in_range(0) || !is_column_in_range(1)) continue;
    const std::size_t axis_count = element_index_variables.size();
    require_same_index({row_column_pairs[0].first}, {row_column_pairs[1].first});
    require_same_index({row_column_pairs[0].second}, {row_column_pairs[1].second});
    element_index_variables.resize(axis_count);
    return true;
  }
  return false;
}

void IterationPair::require_same_index(const Use::IndexRange& a, const Use::IndexRange& b) {
  if (!a.first || !b.first) is_exact = false;
  if (!a.first || !b.first || (!a.count && !b.count && try_delinearize(a.first, b.first))) {
    element_index_variables.emplace_back();
    return;
  }
  element_index_variables.emplace_back(set.variable_count);
  const std::string index_variable = add_variable();
  for (int instance = 0; instance < 2; ++instance) {
    const auto& [first, count] = instance == 0 ? a : b;
    const std::string start = encode_affine(first, instance);
    const std::string end = count ? encode_affine(first + count, instance) : "";
    set.constraints.push_back(count ? fmt::format("{} <= {} < {}", start, index_variable, end)
                                    : fmt::format("{} = {}", index_variable, start));
  }
}

}  // namespace kiln::analysis
