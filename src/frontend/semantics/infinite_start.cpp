#include "frontend/semantics/infinite_start.h"

#include <cmath>

#include "frontend/semantics/arithmetic.h"
#include "frontend/semantics/conversions.h"
#include "ir/build.h"

namespace kiln::frontend {
namespace {

using namespace ir;

bool can_combine(const NumericValue& a, const NumericValue& b) {
  const auto is_operand = [](const NumericValue& data) {
    const DType dtype = data.expr.dtype();
    return may_be_infinite(data) ||
           (!data.wide_integer && (data.expr.is_tile() ? exceeds_float32(dtype) : is_integer(dtype)));
  };
  return (may_be_infinite(a) || may_be_infinite(b)) && is_operand(a) && is_operand(b);
}

/// A scalar represented both as a float64 and as an exact int64.
struct DualScalar {
  Expr float_value, exact_value;

  DualScalar(Emitter& out, NumericValue data) {
    data.expr = out.bind_to_variable(data.expr);
    float_value = cast(DType::Float64, data.expr);
    exact_value = convert_to_exact_value(out, data);
  }
};

Expr is_finite(const Expr& float_value) { return apply(Op::Abs, {float_value}) < constant(DType::Float64, HUGE_VAL); }

NumericValue make_dual_value(Emitter& out, const Expr& float_value, const Expr& exact_value) {
  return {.expr = out.bind_to_variable(float_value), .is_weak = true, .exact_value = out.bind_to_variable(exact_value)};
}

}  // namespace

bool may_be_infinite(const NumericValue& data) {
  const auto* literal = data.expr.as<Literal>();
  return data.exact_value || (data.is_weak && literal != nullptr && std::isinf(literal->value.to_double()));
}

Expr get_exact_value(const NumericValue& data) {
  if (data.exact_value) return data.exact_value;
  if (may_be_infinite(data)) return index(data.expr.as<Literal>()->value.to_double() > 0 ? INT64_MAX : INT64_MIN);
  const DType dtype = data.expr.dtype();
  const bool fits = is_integer(dtype) && !data.wide_integer && !data.expr.is_tile();
  return fits ? cast(DType::Int64, data.expr) : Expr();
}

Expr convert_to_exact_value(Emitter& out, const NumericValue& data) {
  const Expr exact_value = get_exact_value(data);
  if (data.expr.dtype() != DType::UInt64) return exact_value;
  out.emit_check({index(0) <= exact_value,
                  Message() << "the uint64 " << data.expr
                            << " is combined with infinity, which needs it to fit in int64; use the maximum or minimum "
                               "integer instead of infinity",
                  "number-out-of-range"});
  return exact_value;
}

Expr convert_to_exact_float64(Emitter& out, const NumericValue& data) {
  const DType dtype = data.expr.dtype();
  if (!data.exact_value && (!is_integer(dtype) || get_dtype_size(dtype) < 8))
    return convert_to_dtype(out, data, DType::Float64);
  const Expr float_value = out.bind_to_variable(convert_to_dtype(out, data, DType::Float64));
  const Expr is_exact = ~is_finite(float_value) | (apply(Op::Abs, {float_value}) < constant(DType::Float64, 0x1p53));
  out.emit_check({is_exact,
                  Message() << "an integer near " << float_value
                            << " is combined with infinity, and float64 would round it; use the maximum or minimum "
                               "integer instead of infinity",
                  "number-out-of-range"});
  return float_value;
}

std::optional<NumericValue> try_binary_with_infinity(Emitter& out, Op op, const NumericValue& a,
                                                     const NumericValue& b) {
  const bool is_extremum = op == Op::Min || op == Op::Max;
  const bool keeps_integers = op == Op::Add || op == Op::Sub || op == Op::Mul || op == Op::FloorDiv || op == Op::Mod;
  if (!can_combine(a, b) ||
      (!is_extremum && (!(a.exact_value || b.exact_value) || !(keeps_integers || is_comparison(op)))))
    return std::nullopt;
  if (!get_exact_value(a) || !get_exact_value(b))
    return emit_binary(out, op, {convert_to_exact_float64(out, a)}, {convert_to_exact_float64(out, b)});

  const DualScalar x(out, a);
  const DualScalar y(out, b);
  const Expr float_value = out.bind_to_variable(apply(op, {x.float_value, y.float_value}));
  const Expr exact_value = out.bind_to_variable(apply(op, {x.exact_value, y.exact_value}));
  if (is_extremum) return make_dual_value(out, float_value, exact_value);
  const Expr are_finite = out.bind_to_variable(is_finite(x.float_value) & is_finite(y.float_value));
  if (is_comparison(op)) return NumericValue{select(are_finite, exact_value, float_value), a.is_weak && b.is_weak};
  const Expr saturated_value =
      select(is_finite(float_value), cast(DType::Int64, float_value),
             select(constant(DType::Float64, 0) < float_value, index(INT64_MAX), index(INT64_MIN)));
  return make_dual_value(out, select(are_finite, cast(DType::Float64, exact_value), float_value),
                         select(are_finite, exact_value, saturated_value));
}

std::optional<NumericValue> try_select_with_infinity(Emitter& out, const Expr& condition,
                                                     const NumericValue& true_value, const NumericValue& false_value) {
  const auto is_float_literal = [](const NumericValue& data) { return may_be_infinite(data) && !data.exact_value; };
  const auto is_narrow = [](const NumericValue& data) {
    return !data.exact_value && (data.is_weak || !exceeds_float32(data.expr.dtype()));
  };
  if (!can_combine(true_value, false_value) || (is_float_literal(true_value) && is_float_literal(false_value)))
    return std::nullopt;
  if (condition.is_tile() && is_narrow(true_value) && is_narrow(false_value)) return std::nullopt;
  if (condition.is_tile() || !get_exact_value(true_value) || !get_exact_value(false_value))
    return emit_where(out, {condition}, {convert_to_exact_float64(out, true_value)},
                      {convert_to_exact_float64(out, false_value)});
  const Expr bound_condition = out.bind_to_variable(condition);
  const DualScalar x(out, true_value);
  const DualScalar y(out, false_value);
  return make_dual_value(out, select(bound_condition, x.float_value, y.float_value),
                         select(bound_condition, x.exact_value, y.exact_value));
}

}  // namespace kiln::frontend
