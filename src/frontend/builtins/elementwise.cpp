// Math functions, `where`, and conversions between dtypes.
#include "frontend/builtins/table.h"
#include "frontend/semantics/arithmetic.h"
#include "frontend/semantics/conversions.h"
#include "ir/build.h"

namespace kiln::frontend {
namespace {

using namespace ir;

BuiltinBody make_op_builtin(Op op) {
  return [op](Emitter& out, BuiltinArguments args) {
    const NumericValue first_operand = to_numeric(out, args[0]);
    return args.size() == 1 ? emit_unary(out, op, first_operand)
                            : emit_binary(out, op, first_operand, to_numeric(out, args[1]));
  };
}

Value emit_astype(Emitter& out, BuiltinArguments args) {
  return NumericValue{convert_to_dtype(out, to_numeric(out, args[0]), to_dtype(out, args[1]))};
}

Value emit_bitcast_view(Emitter& out, BuiltinArguments args) {
  const Expr value = to_numeric(out, args[0]).expr;
  const DType dtype = to_dtype(out, args[1]);
  if (dtype == value.dtype()) return args[0];
  if (get_dtype_size(dtype) != get_dtype_size(value.dtype())) {
    out.throw_error("wrong-type", "cannot view {} as {}: the dtypes must have the same size; use `.astype` to convert",
                    value.dtype(), dtype);
  }
  const bool involves_bool = dtype == DType::Bool || value.dtype() == DType::Bool;
  const NumericValue reinterpreted_value{make_expr(Apply{involves_bool ? Op::Cast : Op::Bitcast, {value}, dtype})};
  const auto* source_view = args[0].as<View>();
  if (source_view == nullptr || !value.is_tile()) return reinterpreted_value;
  return Emitter::make_view(
      out.bind_reference(reinterpreted_value.expr, *source_view, source_view->name + "_view", false));
}

/// Returns the implementation of a rounding function of `math`, whose result is a Python int.
BuiltinBody make_rounding_builtin(Op op) {
  return [op](Emitter& out, BuiltinArguments args) {
    return make_python_int(
        to_index(out, NumericValue{convert_to_dtype(out, emit_unary(out, op, to_numeric(out, args[0])), DType::Int64)},
                 "the argument"));
  };
}

}  // namespace

void add_elementwise_builtins(BuiltinTable& table) {
  for (auto op = Op::Add; op < Op::Select; op = static_cast<Op>(static_cast<int>(op) + 1)) {
    if (!get_op_info(op).symbol.empty()) continue;
    table.add_builtin(fmt::format("kiln.{}({})", get_op_info(op).name, get_op_info(op).arity == 1 ? "x" : "a, b"),
                      make_op_builtin(op));
  }
  table.add_builtin("kiln.power(a, b)", make_op_builtin(Op::Pow));
  table.add_builtin("kiln.where(condition, a, b)", [](Emitter& out, BuiltinArguments args) {
    return emit_where(out, to_numeric(out, args[0]), to_numeric(out, args[1]), to_numeric(out, args[2]));
  });
  table.add_builtin("kiln.number(value, dtype)", emit_astype);
  table.add_builtin("kiln.astype(t, dtype)", emit_astype);
  table.add_builtin("kiln.view(t, dtype)", emit_bitcast_view);
  table.add_builtin("kiln.copy(t)", [](Emitter& out, BuiltinArguments args) { return to_numeric(out, args[0]); });
  table.add_builtin("abs(x)", make_op_builtin(Op::Abs));
  table.add_builtin("pow(a, b)", make_op_builtin(Op::Pow));
  table.add_builtin("round(x)", make_rounding_builtin(Op::Round));
  table.add_builtin("math.fabs(x)", make_op_builtin(Op::Abs));
  table.add_builtin("math.floor(x)", make_rounding_builtin(Op::Floor));
  table.add_builtin("math.ceil(x)", make_rounding_builtin(Op::Ceil));
}

}  // namespace kiln::frontend
