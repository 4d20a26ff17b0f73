#include "frontend/semantics/arithmetic.h"

#include "frontend/semantics/broadcasting.h"
#include "frontend/semantics/conversions.h"
#include "frontend/semantics/infinite_start.h"
#include "ir/build.h"

namespace kiln::frontend {
namespace {

using namespace ir;

/// Larger expression trees are bound to a variable, which limits the recursion depth of later passes.
constexpr int max_unbound_node_count = 96;

enum class Category : std::uint8_t { Bool, Integer, Float };

Category get_category(DType dtype) {
  if (is_float(dtype)) return Category::Float;
  return is_integer(dtype) ? Category::Integer : Category::Bool;
}

bool have_no_common_integer(DType a, DType b) {
  return (a == DType::UInt64 && is_signed(b)) || (b == DType::UInt64 && is_signed(a));
}

NumericValue emit_broadcast_op(Emitter& out, Op op, std::vector<Expr> operands, bool is_weak) {
  std::vector<Expr*> operand_pointers;
  for (Expr& operand : operands) operand_pointers.push_back(&operand);
  broadcast_operands(out, operand_pointers);
  const Expr result = apply(op, std::move(operands));
  return {result->node_count > max_unbound_node_count ? out.bind_to_variable(result) : result, is_weak};
}

[[noreturn]] void reject_operand_dtype(const Emitter& out, Op op, DType dtype, std::string_view suggestion) {
  out.throw_error("wrong-type", "`{}` is not supported for {}; {}",
                  get_op_info(op).symbol.empty() ? get_op_info(op).name : get_op_info(op).symbol, dtype, suggestion);
}

/// Returns the dtype in which `op` is computed for operands promoted to `type`.
DType get_working_dtype(const Emitter& out, Op op, ScalarType type) {
  const OpDomain domain = get_op_info(op).domain;
  if (is_float(type.dtype)) {
    if (domain == OpDomain::Bits || domain == OpDomain::Integers)
      reject_operand_dtype(out, op, type.dtype, "use `.view` or `.astype` first");
    return type.dtype;
  }
  if (domain == OpDomain::Floats) return type.is_weak ? DType::Float64 : DType::Float32;
  if (type.dtype != DType::Bool || domain == OpDomain::Any ||
      (domain == OpDomain::Bits && (op != Op::Not || !type.is_weak))) {
    return type.dtype;
  }
  if (!type.is_weak && (op == Op::Sub || op == Op::Neg)) reject_operand_dtype(out, op, type.dtype, "use `^` or `~`");
  return type.is_weak ? DType::Int64 : DType::Int8;
}

std::optional<WideInt> compute_exact_power(WideInt base, WideInt exponent) {
  if (base >= -1 && base <= 1 && exponent > 2) exponent = 2 - (exponent % 2);
  WideInt result = 1;
  for (; exponent > 0; --exponent) {
    if (__builtin_mul_overflow(result, base, &result)) return std::nullopt;
  }
  return result;
}

/// Folds `op` on compile-time Python ints, whose intermediate values may exceed 64 bits.
std::optional<NumericValue> fold_python_ints(const Emitter& out, Op op, WideInt a, WideInt b) {
  constexpr WideInt max_magnitude = WideInt{1} << 120;
  const auto make_checked_int = [&](std::optional<WideInt> value) {
    if (!value || *value > max_magnitude || *value < -max_magnitude) {
      out.throw_error("number-out-of-range", "the magnitude of this integer exceeds 2**120; write it as a float");
    }
    return make_python_int(*value);
  };
  const int shift = b < 0 || b > 127 ? 127 : static_cast<int>(b);
  WideInt product = 0;
  switch (op) {
    case Op::Add: return make_checked_int(a + b);
    case Op::Sub: return make_checked_int(a - b);
    case Op::Mul:
      return make_checked_int(__builtin_mul_overflow(a, b, &product) ? std::nullopt : std::optional(product));
    case Op::Neg: return make_python_int(-a);
    case Op::Abs: return make_python_int(a < 0 ? -a : a);
    case Op::FloorDiv: return make_python_int(floor_divide(a, b));
    case Op::Mod: return make_python_int(floor_modulo(a, b));
    case Op::Pow: return b < 0 ? std::nullopt : std::optional(make_checked_int(compute_exact_power(a, b)));
    case Op::Min: return make_python_int(std::min(a, b));
    case Op::Max: return make_python_int(std::max(a, b));
    case Op::And: return make_python_int(a & b);
    case Op::Or: return make_python_int(a | b);
    case Op::Xor: return make_python_int(a ^ b);
    case Op::Not: return make_python_int(~a);
    case Op::ShiftLeft:
      return b < 0 || a == 0 ? make_python_int(0)
                             : fold_python_ints(out, Op::Mul, a,
                                                *get_constant_integer(make_checked_int(compute_exact_power(2, b))));
    case Op::ShiftRight: return make_python_int(a >> shift);
    case Op::Eq: return make_python_bool(a == b);
    case Op::Ne: return make_python_bool(a != b);
    case Op::Lt: return make_python_bool(a < b);
    case Op::Le: return make_python_bool(a <= b);
    default: return std::nullopt;
  }
}

std::optional<NumericValue> fold_python_ints(const Emitter& out, Op op, const NumericValue& a, const NumericValue& b) {
  const auto x = get_constant_integer(a);
  const auto y = get_constant_integer(b);
  if (!x || !y || !a.is_weak || !b.is_weak || (a.expr.dtype() == DType::Bool && b.expr.dtype() == DType::Bool))
    return std::nullopt;
  return fold_python_ints(out, op, *x, *y);
}

/// Compares the integers `a` and `b` by mathematical value, regardless of their dtypes.
NumericValue compare_integers(Emitter& out, Op op, const NumericValue& a, const NumericValue& b) {
  const auto get_comparison_dtype = [](const NumericValue& data, const NumericValue& other) {
    const auto constant_value = get_constant_integer(data);
    const DType other_dtype = other.expr.dtype();
    const bool fits = data.is_weak && constant_value && *constant_value >= get_min_value(other_dtype) &&
                      *constant_value <= get_max_value(other_dtype);
    return fits && !other.is_weak ? other_dtype : get_default_dtype(data);
  };
  Expr x = convert_to_dtype(out, a, get_comparison_dtype(a, b));
  Expr y = convert_to_dtype(out, b, get_comparison_dtype(b, a));
  const bool is_weak = a.is_weak && b.is_weak;
  if (!have_no_common_integer(x.dtype(), y.dtype())) {
    const DType dtype = promote_types(out, {x.dtype()}, {y.dtype()}).dtype;
    return emit_broadcast_op(out, op, {cast(dtype, x), cast(dtype, y)}, is_weak);
  }
  const bool first_is_signed = is_signed(x.dtype());
  Expr& signed_operand = first_is_signed ? x : y;
  signed_operand = out.bind_to_variable(signed_operand);
  const Expr is_negative = signed_operand < constant(signed_operand.dtype(), 0);
  const Expr unsigned_result =
      emit_broadcast_op(out, op, {cast(DType::UInt64, x), cast(DType::UInt64, y)}, is_weak).expr;
  const bool result_if_negative = op == Op::Ne || (op != Op::Eq && first_is_signed);
  return emit_broadcast_op(out, result_if_negative ? Op::Or : Op::And,
                           {result_if_negative ? is_negative : ~is_negative, unsigned_result}, is_weak);
}

/// Expands a small constant `exponent` to multiplications, which are faster and more accurate than `pow`.
std::optional<NumericValue> expand_small_power(Emitter& out, const NumericValue& base, const Expr& exponent) {
  const auto* exponent_literal = exponent.as<Literal>();
  if (exponent_literal == nullptr || base.expr.as<Literal>() != nullptr || is_half(exponent.dtype()))
    return std::nullopt;
  const double power = exponent_literal->value.to_double();
  if (power == 0.5) return emit_unary(out, Op::Sqrt, base);
  if (power == -1 && is_float(exponent.dtype())) return emit_binary(out, Op::Div, make_python_int(1), base);
  if (power != 2 && power != 3 && power != 4) return std::nullopt;
  const Expr x = out.bind_to_variable(base.expr);
  const Expr square = power == 4 ? out.bind_to_variable(x * x) : x * x;
  return NumericValue{power == 2 ? square : square * (power == 3 ? x : square), base.is_weak};
}

}  // namespace

ScalarType promote_types(const Emitter& out, ScalarType a, ScalarType b) {
  if (get_category(a.dtype) < get_category(b.dtype)) std::swap(a, b);
  if (get_category(a.dtype) > get_category(b.dtype)) {
    if (a.is_weak && !b.is_weak) return {is_float(a.dtype) ? DType::Float32 : DType::Int64};
    return a;
  }
  if (a.is_weak || b.is_weak) return a.is_weak ? b : a;
  if (get_dtype_size(a.dtype) < get_dtype_size(b.dtype)) std::swap(a, b);
  if (is_half(a.dtype) && a.dtype != b.dtype) return {DType::Float32};
  if (is_signed(a.dtype) == is_signed(b.dtype) ||
      (is_signed(a.dtype) && get_dtype_size(a.dtype) > get_dtype_size(b.dtype)))
    return a;
  if (get_dtype_size(a.dtype) == 8) {
    out.throw_error("no-common-type", "no integer dtype can represent both {} and {}; convert one with `.astype`",
                    a.dtype, b.dtype);
  }
  return {get_integer_dtype(2 * get_dtype_size(a.dtype), true)};
}

NumericValue emit_unary(Emitter& out, Op op, const NumericValue& operand) {
  if (auto folded_value = fold_python_ints(out, op, operand, operand)) return *folded_value;
  if (operand.exact_value && op == Op::Neg) return emit_binary(out, Op::Sub, make_python_int(0), operand);
  if (operand.exact_value && op == Op::Abs)
    return emit_binary(out, Op::Max, operand, emit_unary(out, Op::Neg, operand));
  const bool is_rounding = op == Op::Floor || op == Op::Ceil || op == Op::Round;
  if (is_rounding && (operand.exact_value || !is_float(operand.expr.dtype()))) return operand;
  if (op == Op::Abs && operand.expr.dtype() == DType::Bool) return operand;
  return emit_broadcast_op(
      out, op, {convert_to_dtype(out, operand, get_working_dtype(out, op, get_scalar_type(operand)))}, operand.is_weak);
}

NumericValue emit_binary(Emitter& out, Op op, const NumericValue& a, const NumericValue& b) {
  if (auto folded_value = fold_python_ints(out, op, a, b)) return *folded_value;
  if (auto result = try_binary_with_infinity(out, op, a, b)) return *result;
  const bool are_integers = !is_float(a.expr.dtype()) && !is_float(b.expr.dtype());
  if (are_integers && is_comparison(op)) return compare_integers(out, op, a, b);
  const bool is_negative_power =
      op == Op::Pow && a.is_weak && b.is_weak && get_constant_integer(b) < 0 && get_constant_integer(b);
  ScalarType type{a.is_weak && b.is_weak ? DType::Float64 : DType::Float32, a.is_weak && b.is_weak};
  if (!are_integers || (op != Op::Div && !is_negative_power))
    type = promote_types(out, get_scalar_type(a), get_scalar_type(b));
  if (type.dtype == DType::Bool) {
    if (op == Op::Max || (op == Op::Add && !type.is_weak)) op = Op::Or;
    if (op == Op::Min || (op == Op::Mul && !type.is_weak)) op = Op::And;
  }
  const DType dtype = get_working_dtype(out, op, type);
  const Expr x = convert_operand(out, a, dtype);
  Expr y = convert_operand(out, b, dtype);
  if (op == Op::Pow) {
    if (auto product = expand_small_power(out, {x, type.is_weak}, y)) return *product;
    if (is_signed(dtype)) {
      y = out.bind_to_variable(y);
      out.emit_check(
          {constant(dtype, 0) <= y, Message() << "an integer cannot be raised to the power " << y, "negative-power"});
    }
  }
  return emit_broadcast_op(out, op, {x, y}, type.is_weak);
}

NumericValue emit_where(Emitter& out, const NumericValue& condition, const NumericValue& true_value,
                        const NumericValue& false_value) {
  const Expr mask = convert_to_dtype(out, condition, DType::Bool);
  if (auto result = try_select_with_infinity(out, mask, true_value, false_value)) return *result;
  ScalarType type = promote_types(out, get_scalar_type(true_value), get_scalar_type(false_value));
  if (type.is_weak && condition.expr.is_tile()) type = {is_float(type.dtype) ? DType::Float32 : type.dtype};
  return emit_broadcast_op(
      out, Op::Select,
      {mask, convert_operand(out, true_value, type.dtype), convert_operand(out, false_value, type.dtype)},
      type.is_weak);
}

bool can_update_in_place(DType target, DType result) {
  return get_category(result) <= get_category(target) && !(is_unsigned(target) && is_signed(result));
}

}  // namespace kiln::frontend
