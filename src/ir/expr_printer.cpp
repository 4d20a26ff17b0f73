#include "ir/expr_printer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "ir/build.h"
#include "ir/printer.h"
#include "ir/strided_slice.h"
#include "support/overloaded.h"

namespace kiln::ir {
namespace {

std::string_view get_reduction_name(Op op) {
  switch (op) {
    case Op::Add: return "sum";
    case Op::Mul: return "prod";
    case Op::Min: return "min";
    case Op::Max: return "max";
    case Op::And: return "all";
    default: return "any";
  }
}

std::string format_axes(const std::vector<int>& axes) {
  return axes.size() == 1 ? fmt::to_string(axes[0]) : fmt::format("({})", fmt::join(axes, ", "));
}

/// Returns whether `dtype` is the default dtype of a Python bool, int or float.
bool is_python_dtype(DType dtype) { return dtype == DType::Bool || dtype == DType::Int64 || dtype == DType::Float64; }

std::string format_typed_number(const std::string& text, DType dtype) {
  return fmt::format("kiln.number({}, \"{}\")", text, dtype);
}

}  // namespace

std::string format_number_literal(const Number& number) {
  std::string text = kiln::to_string(number);
  if (!is_float(number.dtype)) return text;
  if (!std::isfinite(number.to_double())) return fmt::format("float(\"{}\")", text);
  // The parser rounds to a double first, and this double rounding changes a few shortest representations.
  const bool round_trips =
      Number::from_value(std::strtod(text.c_str(), nullptr)).cast_to(number.dtype).bits == number.bits;
  return round_trips ? text : kiln::to_string(number.cast_to(DType::Float64));
}

std::string ExprPrinter::get_name(const Expr& var) { return names_.get_name(var.get(), var.as<Variable>()->name); }

ExprPrinter::Precedence ExprPrinter::get_precedence(Op op) {
  switch (op) {
    case Op::Add:
    case Op::Sub: return Precedence::Sum;
    case Op::Or: return Precedence::Or;
    case Op::Xor: return Precedence::Xor;
    case Op::And: return Precedence::And;
    case Op::ShiftLeft:
    case Op::ShiftRight: return Precedence::Shift;
    case Op::Pow: return Precedence::Power;
    default: return is_comparison(op) ? Precedence::Compare : Precedence::Product;
  }
}

std::string ExprPrinter::format_expr(const Expr& expr, Precedence min_precedence) {
  const FormattedExpr formatted_expr = format_node(expr);
  return formatted_expr.precedence < min_precedence ? "(" + formatted_expr.text + ")" : formatted_expr.text;
}

std::string ExprPrinter::format_untyped(const Expr& expr, Precedence min_precedence) {
  const auto* node = expr.as<Literal>();
  if (node == nullptr) return format_expr(expr, min_precedence);
  const std::string number = format_number_literal(node->value);
  return number[0] == '-' && min_precedence > Precedence::Unary ? "(" + number + ")" : number;
}

std::string ExprPrinter::format_value(const Expr& expr) {
  const auto* copy = expr.as<CopyIn>();
  const bool is_view = expr.as<Variable>() != nullptr || expr.as<Reshape>() != nullptr ||
                       (expr.as<Slice>() != nullptr && !get_splat_value(expr)) ||
                       (copy != nullptr && copy->offsets.empty());
  return is_view && expr.is_tile() ? format_expr(expr, Precedence::Atom) + ".copy()" : format_expr(expr);
}

std::string ExprPrinter::format_expr_tuple(const std::vector<Expr>& exprs) {
  return format_tuple(exprs, [&](const Expr& expr) { return format_expr(expr); });
}

std::string ExprPrinter::format_range(const Expr& origin, const StridedSlice::Axis& axis, const Expr& source_extent) {
  const bool has_unit_step = is_int(axis.step, 1);
  if (is_int(origin, 0) && has_unit_step && source_extent && are_identical(axis.extent, source_extent)) return ":";
  if (as_int(origin) && has_unit_step && as_int(axis.extent) && as_int(source_extent)) {
    return fmt::format("{}:{}", format_expr(origin), format_expr(origin + axis.extent));
  }
  return fmt::format("kiln.span({}, {}{})", format_expr(origin), format_expr(axis.extent),
                     has_unit_step ? "" : ", " + format_expr(axis.step));
}

/// Emits a subscript, a transposition, new axes and a broadcast, in that order, omitting those that are not needed.
std::string ExprPrinter::format_strided_slice(std::string source, const Shape& source_shape,
                                              const StridedSlice& strided_slice) {
  std::vector<std::string> subscripts;
  for (const Expr& origin : strided_slice.origin) subscripts.push_back(format_expr(origin));
  std::vector<int> source_axes;
  for (const StridedSlice::Axis& axis : strided_slice.axes) {
    if (!axis.source_axis) continue;
    const int source_axis = *axis.source_axis;
    subscripts[source_axis] = format_range(strided_slice.origin[source_axis], axis,
                                           source_shape.empty() ? Expr() : source_shape[source_axis]);
    source_axes.push_back(source_axis);
  }
  if (std::ranges::count(subscripts, ":") != std::ssize(subscripts)) source += "[" + join(subscripts) + "]";
  if (!std::ranges::is_sorted(source_axes)) {
    source += ".transpose" + format_tuple(source_axes, [&](int source_axis) {
                return fmt::to_string(
                    std::ranges::count_if(source_axes, [&](int other_axis) { return other_axis < source_axis; }));
              });
  }
  if (source_axes.size() < strided_slice.axes.size()) {
    source += "[" +
              join(strided_slice.axes, [](const StridedSlice::Axis& axis) { return axis.source_axis ? ":" : "None"; }) +
              "]";
  }
  return has_broadcast_axis(strided_slice)
             ? fmt::format("kiln.broadcast_to({}, {})", source, format_expr_tuple(get_slice_shape(strided_slice)))
             : source;
}

std::string ExprPrinter::format_region(const Region& region) {
  return format_strided_slice(get_name(region.buffer), shapes_[region.buffer.get()], region.strided_slice);
}

std::optional<std::string> ExprPrinter::format_subscript(const Access& access) {
  if (access.mask || std::ranges::any_of(access.indices, &Expr::is_tile)) return std::nullopt;
  const std::string indices = join(access.indices, [&](const Expr& index_expr) {
    // An index of any integer dtype is widened.
    const Apply* widening_cast = as_op(index_expr, Op::Cast);
    return format_expr(widening_cast != nullptr && is_integer(widening_cast->operands[0].dtype())
                           ? widening_cast->operands[0]
                           : index_expr);
  });
  return fmt::format("{}[{}]", get_name(access.buffer), access.indices.empty() ? "()" : indices);
}

std::string ExprPrinter::format_access_arguments(const Access& access, const std::string& extra_arguments) {
  return fmt::format("{}, {}{}{}", get_name(access.buffer), format_expr_tuple(access.indices), extra_arguments,
                     access.mask ? ", mask=" + format_expr(access.mask) : "");
}

std::string ExprPrinter::format_combiner(const Combiner& combiner) {
  return fmt::format("lambda {}, {}: {}", get_name(combiner.left), get_name(combiner.right),
                     format_expr(combiner.result));
}

std::string ExprPrinter::format_select(const Apply& node) {
  const Expr& true_value = node.operands[1];
  const Expr& false_value = node.operands[2];
  // Two Python floats would make a float32 tile.
  const bool needs_dtype = node.result_dtype == DType::Float64 && !true_value.is_tile() && !false_value.is_tile();
  return fmt::format(
      "kiln.where({}, {}, {})", format_expr(node.operands[0]),
      needs_dtype ? format_typed_number(format_expr(true_value), node.result_dtype) : format_expr(true_value),
      format_untyped(false_value));
}

ExprPrinter::FormattedExpr ExprPrinter::format_node(const Apply& node) {
  const Expr& first_operand = node.operands.front();
  const OpInfo& op = get_op_info(node.op);
  if (node.op == Op::Select) return {format_select(node)};
  if (node.op == Op::Cast && !first_operand.is_tile())
    return {format_typed_number(format_expr(first_operand), node.result_dtype)};
  if (node.op == Op::Cast || node.op == Op::Bitcast) {
    const std::string operand = first_operand.as<Literal>() != nullptr ? "(" + format_expr(first_operand) + ")"
                                                                       : format_expr(first_operand, Precedence::Atom);
    return {fmt::format("{}.{}(\"{}\")", operand, op.name, node.result_dtype)};
  }
  if (node.op == Op::Not && first_operand.dtype() == DType::Bool && !first_operand.is_tile())
    return {"not " + format_expr(first_operand), Precedence::Not};
  if (op.arity == 1) {
    if (op.symbol.empty()) return {fmt::format("kiln.{}({})", op.name, format_expr(first_operand))};
    return {std::string(op.symbol) + format_expr(first_operand, Precedence::Power), Precedence::Unary};
  }
  const Expr& second_operand = node.operands[1];
  const auto format_lhs = [&](Precedence at_least) {
    return second_operand.as<Literal>() != nullptr ? format_expr(first_operand, at_least)
                                                   : format_untyped(first_operand, at_least);
  };
  if (op.symbol.empty())
    return {fmt::format("kiln.{}({}, {})", op.name, format_lhs(Precedence::Not), format_untyped(second_operand))};
  const Precedence precedence = get_precedence(node.op);
  const auto next_precedence = static_cast<Precedence>(static_cast<int>(precedence) + 1);
  const bool is_left_associative = precedence != Precedence::Compare && precedence != Precedence::Power;
  if (const auto addend = as_int(second_operand);
      node.op == Op::Add && addend < 0 && addend > -128 && is_signed(node.result_dtype)) {
    return {fmt::format("{} - {}", format_lhs(precedence), -*addend), precedence};
  }
  return {fmt::format("{} {} {}", format_lhs(is_left_associative ? precedence : next_precedence), op.symbol,
                      format_untyped(second_operand, next_precedence)),
          precedence};
}

ExprPrinter::FormattedExpr ExprPrinter::format_node(const Ramp& node) {
  FormattedExpr ramp{fmt::format("kiln.arange({})", format_expr(node.extent))};
  if (!is_int(node.step, 1))
    ramp = {ramp.text + " * " + format_expr(node.step, Precedence::Unary), Precedence::Product};
  if (!is_int(node.base, 0)) ramp = {ramp.text + " + " + format_expr(node.base, Precedence::Product), Precedence::Sum};
  return ramp;
}

ExprPrinter::FormattedExpr ExprPrinter::format_node(const Expr& expr) {
  return match(
      expr->kind,
      [&](const Literal& node) -> FormattedExpr {
        const std::string number = format_number_literal(node.value);
        if (!is_python_dtype(expr.dtype())) return {format_typed_number(number, expr.dtype())};
        return {number, number[0] == '-' ? Precedence::Unary : Precedence::Atom};
      },
      [&](const Variable&) -> FormattedExpr {
        const auto it = display_texts_.find(expr.get());
        return {it == display_texts_.end() ? get_name(expr) : it->second};
      },
      [&](const LaunchIndex& node) -> FormattedExpr {
        return {fmt::format("kiln.{}({})", get_launch_index_name(node.kind),
                            node.axis == 0 ? "" : fmt::to_string(node.axis))};
      },
      [&](const Apply& node) { return format_node(node); }, [&](const Ramp& node) { return format_node(node); },
      [&](const Slice& node) -> FormattedExpr {
        if (node.tile.is_tile())
          return {
              format_strided_slice(format_expr(node.tile, Precedence::Atom), node.tile.shape(), node.strided_slice)};
        return {fmt::format("kiln.full({}, {}, \"{}\")", format_expr_tuple(expr.shape()), format_untyped(node.tile),
                            expr.dtype())};
      },
      [&](const Reshape& node) -> FormattedExpr {
        return {fmt::format("kiln.reshape({}, {})", format_expr(node.tile), format_expr_tuple(node.shape))};
      },
      [&](const Reduce& node) -> FormattedExpr {
        const auto& [combiner, tile, axes] = node;
        if (combiner.op)
          return {fmt::format("kiln.{}({}, axis={})", get_reduction_name(*combiner.op), format_expr(tile),
                              format_axes(axes))};
        return {fmt::format("kiln.reduce({}, {}, {}, {})", format_combiner(combiner), format_expr(tile),
                            format_axes(axes), format_expr(combiner.identity))};
      },
      [&](const Scan& node) -> FormattedExpr {
        if (node.combiner.op == Op::Add)
          return {fmt::format("kiln.cumsum({}, axis={})", format_expr(node.tile), node.axis)};
        return {fmt::format("kiln.associative_scan({}, {}, {})", format_combiner(node.combiner), format_expr(node.tile),
                            node.axis)};
      },
      [&](const Argsort& node) -> FormattedExpr {
        return {fmt::format("kiln.argsort({}, axis={})", format_expr(node.tile), node.axis)};
      },
      [&](const Matmul& node) -> FormattedExpr {
        return {fmt::format("kiln.matmul({}, {}, acc={}{})", format_expr(node.a), format_expr(node.b),
                            format_expr(node.acc), node.allow_tf32 ? ", precision=\"tf32\"" : "")};
      },
      [&](const Load& node) -> FormattedExpr {
        if (auto subscript_text = format_subscript(node.source)) return {*subscript_text};
        return {fmt::format("kiln.gather({}{})", format_access_arguments(node.source, ""),
                            node.masked_value ? ", other=" + format_untyped(node.masked_value) : "")};
      },
      [&](const CopyIn& node) -> FormattedExpr {
        if (node.offsets.empty()) return {format_region(node.source)};
        return {fmt::format("kiln.copy_in({}, {}, {}, pad_value={})", format_region(node.source),
                            format_expr_tuple(node.offsets), format_expr_tuple(node.shape),
                            format_untyped(node.pad_value))};
      },
      [&](const Address& node) -> FormattedExpr {
        const auto format_open_range = [&](const Expr& start) { return format_expr(start) + ":"; };
        return {fmt::format("{}[{}]", get_name(node.access.buffer),
                            node.access.indices.empty() ? "..." : join(node.access.indices, format_open_range))};
      },
      [&](const Call& node) -> FormattedExpr {
        return {fmt::format("{}({})", format_callee(get_intrinsic_info(node.intrinsic).name, node.immediates),
                            join(node.operands, [&](const Expr& operand) { return format_expr(operand); }))};
      });
}

std::string to_string(const Expr& expr) { return ExprPrinter().format_expr(expr); }
std::string to_string(const Shape& shape) { return ExprPrinter().format_expr_tuple(shape); }

}  // namespace kiln::ir
