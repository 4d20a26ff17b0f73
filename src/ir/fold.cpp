// Local simplification during node construction: constants, algebraic identities, and slices of slices.
// A rule never drops an operand that could raise an error, and never changes a float's value.
#include "ir/fold.h"

#include <algorithm>
#include <cmath>

#include "ir/build.h"
#include "ir/strided_slice.h"
#include "ir/traverse.h"
#include "support/number.h"

namespace kiln::ir {
namespace {

template <class T>
bool evaluate_comparison(Op op, T a, T b) {
  switch (op) {
    case Op::Eq: return a == b;
    case Op::Ne: return a != b;
    case Op::Lt: return a < b;
    default: return a <= b;
  }
}

std::optional<WideInt> fold_integers(Op op, WideInt a, WideInt b) {
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b);
    case Op::Neg: return -a;
    case Op::Abs: return a < 0 ? -a : a;
    case Op::FloorDiv: return floor_divide(a, b);
    case Op::Mod: return floor_modulo(a, b);
    case Op::Min: return std::min(a, b);
    case Op::Max: return std::max(a, b);
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::Not: return ~a;
    default: return std::nullopt;
  }
}

std::optional<double> fold_floats(Op op, double a, double b) {
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::Neg: return -a;
    case Op::Abs: return std::abs(a);
    case Op::Pow: return std::pow(a, b);
    case Op::Min: return a < b || std::isnan(a) ? a : b;
    case Op::Max: return a > b || std::isnan(a) ? a : b;
    case Op::Sqrt: return std::sqrt(a);
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Round: return std::nearbyint(a);
    case Op::Exp: return std::exp(a);
    case Op::Log: return std::log(a);
    case Op::Log2: return std::log2(a);
    default: return std::nullopt;
  }
}

Expr fold_literals(const Apply& node) {
  const Number a = node.operands.front().as<Literal>()->value;
  const Number b = node.operands.back().as<Literal>()->value;
  if (node.op == Op::Cast) return literal(a.cast_to(node.result_dtype));
  if (is_comparison(node.op)) {
    return boolean(is_float(a.dtype) ? evaluate_comparison(node.op, a.to_double(), b.to_double())
                                     : evaluate_comparison(node.op, to_wide_int(a), to_wide_int(b)));
  }
  if (node.op == Op::Not && a.dtype == DType::Bool) return boolean(a.bits == 0);
  if (is_float(a.dtype)) {
    const auto value = fold_floats(node.op, a.to_double(), b.to_double());
    return value ? literal(make_float(node.result_dtype, *value)) : Expr();
  }
  const auto value = fold_integers(node.op, to_wide_int(a), to_wide_int(b));
  return value ? literal(make_integer(node.result_dtype, static_cast<std::int64_t>(*value))) : Expr();
}

bool can_drop(const Expr& expr) {
  return !contains(expr, [](const Expr& subexpr) {
    const auto* load = subexpr.as<Load>();
    return (load != nullptr && load->source.is_checked) || subexpr.as<CopyIn>() != nullptr;
  });
}

/// Splits `x + c` into {x, c} for an integer literal `c`. Returns {expr, 0} for any other `expr`.
std::pair<Expr, Expr> split_constant(const Expr& expr) {
  const Apply* sum = as_op(expr, Op::Add);
  if (sum != nullptr && as_int(sum->operands[1])) return {sum->operands[0], sum->operands[1]};
  return {expr, constant(expr.dtype(), 0)};
}

/// Moves the constant of a sum to the end: (x + 1) + (y + 2) becomes (x + y) + 3.
Expr fold_sum(Op op, const Expr& a, const Expr& b) {
  if (is_int(b, 0)) return a;
  if (op == Op::Sub && as_int(b) && is_signed(b.dtype())) return a + apply(Op::Neg, {b});
  if (op == Op::Sub && are_identical(a, b) && can_drop(a)) return constant(a.dtype(), 0);
  const auto [lhs_base, lhs_offset] = split_constant(a);
  const auto [rhs_base, rhs_offset] = split_constant(b);
  if (as_int(b)) return is_int(lhs_offset, 0) ? Expr() : lhs_base + apply(op, {lhs_offset, b});
  if (!is_int(lhs_offset, 0) || !is_int(rhs_offset, 0))
    return apply(op, {lhs_base, rhs_base}) + apply(op, {lhs_offset, rhs_offset});
  if (const Apply* sum = as_op(a, Op::Add); sum != nullptr && op == Op::Sub && can_drop(b)) {
    if (are_identical(sum->operands[0], b)) return sum->operands[1];
    if (are_identical(sum->operands[1], b)) return sum->operands[0];
  }
  return {};
}

Expr fold_integer_identity(Op op, const Expr& a, const Expr& b) {
  const bool is_commutative =
      op == Op::Add || op == Op::Mul || op == Op::And || op == Op::Or || op == Op::Min || op == Op::Max;
  if (is_commutative && as_int(a)) return apply(op, {b, a});
  const bool is_bool = a.dtype() == DType::Bool;
  switch (op) {
    case Op::Add:
    case Op::Sub: return fold_sum(op, a, b);
    case Op::Mul:
      if (is_int(b, 0) && can_drop(a)) return b;
      [[fallthrough]];
    case Op::FloorDiv: return is_int(b, 1) ? a : Expr();
    case Op::And:
    case Op::Or:
      if (!is_bool || !as_int(b)) return {};
      if (is_int(b, op == Op::And ? 1 : 0)) return a;
      return can_drop(a) ? b : Expr();
    case Op::Min:
    case Op::Max: return are_identical(a, b) ? a : Expr();
    default: break;
  }
  if (is_comparison(op) && are_identical(a, b) && can_drop(a)) return boolean(op == Op::Eq || op == Op::Le);
  return {};
}

Expr fold_apply(const Apply& node) {
  const Expr& first_operand = node.operands.front();
  if (node.op == Op::Select) {
    const auto condition_value = as_int(first_operand);
    if (condition_value && can_drop(node.operands[*condition_value != 0 ? 2 : 1]))
      return node.operands[*condition_value != 0 ? 1 : 2];
    return are_identical(node.operands[1], node.operands[2]) && can_drop(first_operand) ? node.operands[1] : Expr();
  }
  if ((node.op == Op::Cast || node.op == Op::Bitcast) && first_operand.dtype() == node.result_dtype)
    return first_operand;
  if (std::ranges::all_of(node.operands, [](const Expr& operand) { return operand.as<Literal>() != nullptr; })) {
    return fold_literals(node);
  }
  if (const Apply* inner_not = as_op(first_operand, Op::Not); inner_not != nullptr && node.op == Op::Not)
    return inner_not->operands[0];
  if (node.operands.size() != 2 || is_float(first_operand.dtype())) return {};
  return fold_integer_identity(node.op, first_operand, node.operands[1]);
}

Expr fold_slice(const Slice& node) {
  if (is_full_slice(node.strided_slice, node.tile.shape())) return node.tile;
  if (const auto* inner_slice = node.tile.as<Slice>())
    return make_expr(Slice{inner_slice->tile, compose_slices(inner_slice->strided_slice, node.strided_slice)});
  return {};
}

Expr fold_load(const Load& node, const Shape& shape) {
  if (is_int(node.source.mask, 0) && shape.empty() && !node.source.is_checked) return node.masked_value;
  if (!node.masked_value || (node.source.mask && !is_int(node.source.mask, 1))) return {};
  Access unmasked_access = node.source;
  unmasked_access.mask = {};
  return make_expr(Load{std::move(unmasked_access), {}});
}

}  // namespace

Expr fold_expr(const ExprKind& kind, const Shape& shape) {
  if (const auto* node = std::get_if<Apply>(&kind)) {
    const Expr folded_expr = fold_apply(*node);
    return folded_expr && !folded_expr.is_tile() && !shape.empty() ? splat(folded_expr, shape) : folded_expr;
  }
  if (const auto* node = std::get_if<Slice>(&kind)) return fold_slice(*node);
  if (const auto* node = std::get_if<Reshape>(&kind); node != nullptr && are_identical(node->tile.shape(), shape)) {
    return node->tile;
  }
  if (const auto* node = std::get_if<Reduce>(&kind); node != nullptr && node->axes.empty()) return node->tile;
  if (const auto* node = std::get_if<Load>(&kind)) return fold_load(*node, shape);
  return {};
}

}  // namespace kiln::ir
