#include "frontend/operators.h"

#include "frontend/builtins/builtins.h"
#include "frontend/semantics/arithmetic.h"
#include "frontend/semantics/conversions.h"
#include "ir/build.h"
#include "support/stated_limits.h"

namespace kiln::frontend {
namespace {

using ir::Op;

Op parse_binary_op(const Emitter& out, std::string_view symbol) {
  for (auto op = Op::Add; op <= Op::Div; op = static_cast<Op>(static_cast<int>(op) + 1)) {
    if (get_op_info(op).symbol == symbol && get_op_info(op).arity == 2) return op;
  }
  out.throw_error("syntax", "`{}` is not an operator", symbol);
}

List concatenate_lists(const Emitter& out, const List& prefix, const List& repeated_list, std::int64_t repeat_count) {
  check_list_size(out, std::ssize(prefix.items) + (WideInt{repeat_count} * std::ssize(repeated_list.items)),
                  count_items(prefix.items) + (WideInt{repeat_count} * count_items(repeated_list.items)));
  List result{prefix.items, prefix.is_mutable || repeated_list.is_mutable};
  for (; repeat_count > 0 && !repeated_list.items.empty(); --repeat_count) {
    result.items.insert(result.items.end(), repeated_list.items.begin(), repeated_list.items.end());
  }
  return result;
}

NumericValue negate_condition(const NumericValue& condition) { return {~condition.expr, condition.is_weak}; }

NumericValue eval_equality(Emitter& out, const Value& a, const Value& b) {
  if (a.is_numeric() && b.is_numeric()) return emit_binary(out, Op::Eq, to_numeric(out, a), to_numeric(out, b));
  if (a.is<List>() && b.is<List>()) {
    const auto& [lhs_items, rhs_items] = std::tie(a.as<List>()->items, b.as<List>()->items);
    NumericValue are_all_equal = make_python_bool(lhs_items.size() == rhs_items.size());
    for (std::size_t i = 0; i < std::min(lhs_items.size(), rhs_items.size()); ++i) {
      are_all_equal = emit_binary(out, Op::And, are_all_equal,
                                  {to_condition(out, eval_equality(out, lhs_items[i], rhs_items[i])), true});
    }
    return are_all_equal;
  }
  if (a.is<HostObject>() || b.is<HostObject>() || (a.is<List>() && b.is_numeric()) ||
      (b.is<List>() && a.is_numeric())) {
    out.throw_error("wrong-type", "cannot compare {} with {}", describe_value(a), describe_value(b));
  }
  const bool compares_dtypes = (a.is<DType>() || b.is<DType>()) && !a.is<None>() && !b.is<None>();
  if (compares_dtypes) return make_python_bool(to_dtype(out, a) == to_dtype(out, b));
  const auto constant = to_constant(a);
  return make_python_bool(constant && constant == to_constant(b));
}

NumericValue eval_identity(const Emitter& out, const Value& a, const Value& b) {
  if (a.is<None>() || b.is<None>()) return make_python_bool(a.is<None>() && b.is<None>());
  const auto x = to_constant(a);
  const auto y = to_constant(b);
  if (!x || !y || a.is<HostObject>())
    out.throw_error("not-constant", "`is` compares only compile-time values; use `==`");
  return make_python_bool(x == y);
}

}  // namespace

Value eval_unary_operator(Emitter& out, std::string_view symbol, const Value& operand) {
  const NumericValue data = to_numeric(out, operand);
  return symbol == "+" ? data : emit_unary(out, symbol == "-" ? Op::Neg : Op::Not, data);
}

Value eval_binary_operator(Emitter& out, std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "+" && a.is<List>() && b.is<List>()) return concatenate_lists(out, *a.as<List>(), *b.as<List>(), 1);
  if (symbol == "*" && (a.is<List>() || b.is<List>())) {
    const auto& [list, repeat_count] = a.is<List>() ? std::tie(a, b) : std::tie(b, a);
    return concatenate_lists(out, {}, *list.as<List>(),
                             to_static_int(out, repeat_count, "the number of times to repeat a list"));
  }
  const NumericValue x = to_numeric(out, a, fmt::format("the left side of `{}`", symbol));
  const NumericValue y = to_numeric(out, b, fmt::format("the right side of `{}`", symbol));
  if (symbol == "@") return call_builtin(out, "kiln.matmul", {{x, y}, {}});
  return emit_binary(out, parse_binary_op(out, symbol), x, y);
}

NumericValue eval_comparison_operator(Emitter& out, std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "is not") return negate_condition(eval_identity(out, a, b));
  if (symbol == "is") return eval_identity(out, a, b);
  if (symbol == "not in") return negate_condition(eval_comparison_operator(out, "in", a, b));
  if (symbol == "in") {
    const Value search_value = out.bind_to_name(a, "t");
    NumericValue is_member = make_python_bool(false);
    for (const Value& item : to_items(out, b))
      is_member =
          emit_binary(out, Op::Or, is_member, {to_condition(out, eval_equality(out, search_value, item)), true});
    return is_member;
  }
  if (symbol == "==") return eval_equality(out, a, b);
  if (symbol == "!=" && !(a.is_numeric() && b.is_numeric())) return negate_condition(eval_equality(out, a, b));
  if (symbol[0] == '>') return eval_comparison_operator(out, symbol == ">" ? "<" : "<=", b, a);
  return emit_binary(out, parse_binary_op(out, symbol), to_numeric(out, a), to_numeric(out, b));
}

}  // namespace kiln::frontend
