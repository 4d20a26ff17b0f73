#include "codegen/cpp_expressions.h"

#include <fmt/ranges.h>

#include <bit>

#include "codegen/cpp_names.h"
#include "ir/build.h"
#include "ir/operands.h"
#include "ir/printer.h"
#include "support/overloaded.h"

namespace kiln::codegen {
namespace {

using namespace ir;

/// Returns the prelude header that defines `function`, or "core" if it is not listed.
std::string_view find_prelude_header(std::string_view function) {
  static constexpr std::pair<std::string_view, std::string_view> header_functions[] = {
      {"arithmetic", " floor_divide mod power left_shift right_shift truncate "},
      {"atomics", " atomic_load atomic_add atomic_max atomic_min atomic_exchange atomic_cas "},
      {"erf", " erf "},
      {"exp", " exp exp2 "},
      {"halves", " round_to_odd from_float16 to_float16 from_bfloat16 to_bfloat16 "},
      {"lanes", " all any find_first_false reverse reduce cumsum "},
      {"libm", " libm "},
      {"log", " log log2 log1p "},
      {"memory", " load load_every_other store gather scatter stream prefetch to_next_line "},
      {"sort", " argsort "},
      {"tanh", " tanh "},
      {"transpose", " transpose "},
  };
  const std::string search_key = fmt::format(" {} ", function.substr(0, function.find_first_of("<:")));
  for (const auto& [header, functions] : header_functions) {
    if (functions.find(search_key) != std::string_view::npos) return header;
  }
  return "core";
}

/// Returns the step of `access`, 1 or -1, if its lanes are contiguous in memory, and otherwise 0.
std::int64_t get_contiguous_step(const Access& access) {
  const auto* ramp = access.indices[0].as<Ramp>();
  const std::int64_t step = ramp != nullptr ? as_int(ramp->step).value_or(0) : 0;
  return step == 1 || (step == -1 && !access.mask) ? step : 0;
}

}  // namespace

std::string CppExpressionFormatter::get_name(const Expr& var) {
  return names_.get_name(var.get(), sanitize_identifier(var.as<Variable>()->name));
}
std::string CppExpressionFormatter::get_name(const Buffer& buffer) {
  return names_.get_name(buffer.get(), sanitize_identifier(buffer->name));
}

std::string CppExpressionFormatter::make_unique_name(const std::string& name_hint) {
  return names_.get_name(unique_name_keys_.emplace_back(std::make_unique<char>()).get(),
                         sanitize_identifier(name_hint));
}

int CppExpressionFormatter::get_lane_count(const Expr& expr) {
  if (!expr.is_tile()) return 0;
  const auto lane_count = as_int(expr.shape()[0]);
  if (!lane_count || expr.rank() != 1) throw_internal_error("a tile reached code generation");
  return static_cast<int>(*lane_count);
}

std::string CppExpressionFormatter::format_type(DType dtype, int lane_count) {
  if (lane_count == 0) return format_scalar_type(dtype);
  std::string alias = format_vector_type(dtype, lane_count);
  aliases_.try_emplace(alias, fmt::format("kiln::Vec<{}, {}>", format_scalar_type(dtype), lane_count));
  return alias;
}

std::string CppExpressionFormatter::format_preamble() const {
  std::string text;
  for (const std::string_view header : is_cuda_ ? std::set<std::string_view>{"device"} : headers_)
    text += fmt::format("#include \"prelude/{}.h\"\n", header);
  text += "\n";
  for (const auto& [alias, aliased_type] : aliases_) text += fmt::format("using {} = {};\n", alias, aliased_type);
  return text + "\n";
}

std::string CppExpressionFormatter::format_call(std::string_view function, const std::vector<std::string>& arguments) {
  headers_.insert(find_prelude_header(function));
  return fmt::format("kiln::{}({})", function, fmt::join(arguments, ", "));
}

std::string CppExpressionFormatter::format_operand(const Expr& expr) {
  const FormattedExpr formatted = format_node(expr);
  return formatted.is_atom ? formatted.text : "(" + formatted.text + ")";
}

std::string CppExpressionFormatter::format_broadcast(const Expr& expr, int lane_count) {
  if (lane_count == 0 || expr.is_tile()) return format_expr(expr);
  if (expr.dtype() == DType::Bool)
    return format_call(
        "mask", {fmt::format("{}({})", format_type(DType::Int32, lane_count), format_expr(cast(DType::Int32, expr)))});
  return fmt::format("{}({})", format_type(expr.dtype(), lane_count), format_expr(expr));
}

std::string CppExpressionFormatter::format_address(const Buffer& buffer, const Expr& offset) {
  return fmt::format("{} + {}", get_name(buffer), format_operand(offset));
}

std::string CppExpressionFormatter::format_vector_location(const Access& access) {
  const auto* ramp = access.indices[0].as<Ramp>();
  if (ramp == nullptr) return fmt::format("{}, {}", get_name(access.buffer), format_expr(access.indices[0]));
  if (get_contiguous_step(access) == 0)
    return fmt::format("{}, kiln::Strided{{{}, {}}}", get_name(access.buffer), format_expr(ramp->base),
                       format_expr(ramp->step));
  return format_address(access.buffer,
                        get_contiguous_step(access) > 0 ? ramp->base : ramp->base - (ramp->extent - index(1)));
}

CppExpressionFormatter::FormattedExpr CppExpressionFormatter::format_node(const Expr& expr) {
  const int lane_count = get_lane_count(expr);
  return match(
      expr->kind,
      [&](const Literal& node) -> FormattedExpr {
        const std::string literal_text = format_literal(node.value);
        return {literal_text, literal_text[0] != '-'};
      },
      [&](const Variable&) -> FormattedExpr { return {get_name(expr)}; },
      [&](const LaunchIndex& node) -> FormattedExpr {
        constexpr std::string_view builtin_names[] = {"blockIdx", "gridDim", "threadIdx", "blockDim"};
        if (node.kind == LaunchIndex::Kind::SharedBytes)
          return {format_call("shared_bytes", {fmt::to_string(reserved_shared_bytes)})};
        if (is_cuda_) return {fmt::format("i64({}.{})", builtin_names[static_cast<int>(node.kind)], "xyz"[node.axis])};
        check_invariant(node.kind == LaunchIndex::Kind::BlockNum, "the grid has not been lowered to a loop");
        return {fmt::format("grid[{}]", node.axis)};
      },
      [&](const Apply& node) { return format_node(node, lane_count); },
      [&](const Ramp& node) -> FormattedExpr {
        return {format_call(fmt::format("ramp<{}>", lane_count), {format_expr(node.base), format_expr(node.step)})};
      },
      [&](const Slice& node) -> FormattedExpr {
        if (!node.tile.is_tile()) return {format_broadcast(node.tile, lane_count)};
        return {fmt::format("{}({}[{}])", format_type(expr), format_operand(node.tile),
                            format_expr(node.strided_slice.origin[0]))};
      },
      [&](const Reduce& node) { return format_reduction(node); },
      [&](const Scan& node) -> FormattedExpr { return {format_call("cumsum", {format_expr(node.tile)})}; },
      [&](const Load& node) { return format_node(node, lane_count); },
      [&](const Address& node) -> FormattedExpr {
        return {format_address(node.access.buffer, node.access.indices[0]), false};
      },
      [&](const Call& node) -> FormattedExpr {
        std::vector<std::string> arguments;
        for (const Expr& operand_expr : node.operands) arguments.push_back(format_expr(operand_expr));
        if (node.intrinsic == Intrinsic::ConsumeCycles)
          return {fmt::format("poll_counter.consume_cycles(worker, {})", arguments[0])};
        return {format_call(format_callee(get_intrinsic_info(node.intrinsic).name, node.immediates, format_scalar_type),
                            arguments)};
      },
      [](const OneOf<Reshape, Argsort, Matmul, CopyIn> auto&) -> FormattedExpr {
        throw_internal_error("a tile reached code generation");
      });
}

CppExpressionFormatter::FormattedExpr CppExpressionFormatter::format_node(const Apply& node, int lane_count) {
  const Expr& a = node.operands.front();
  const Expr& b = node.operands.back();
  const std::int64_t constant_rhs = is_integer(node.result_dtype) ? as_int(b).value_or(-1) : -1;
  const bool is_power_of_two = constant_rhs > 0 && std::has_single_bit(static_cast<std::uint64_t>(constant_rhs));
  switch (node.op) {
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
      if (is_cuda_ && is_float(node.result_dtype)) return format_float_arithmetic(node);
      break;
    case Op::Select: return format_select(node, lane_count);
    case Op::Cast: return format_cast(a, node.result_dtype);
    case Op::Bitcast:
      return {format_call(fmt::format("bit_cast<{}>", format_scalar_type(node.result_dtype)), {format_expr(a)})};
    case Op::Not: return format_infix(node, node.result_dtype == DType::Bool && lane_count == 0 ? "!" : "~");
    case Op::ShiftLeft:
    case Op::ShiftRight:
      return constant_rhs >= 0 && constant_rhs < std::int64_t{8} * get_dtype_size(node.result_dtype)
                 ? format_infix(node, get_op_info(node.op).symbol)
                 : format_function_call(node, lane_count);
    case Op::FloorDiv:
      if (!is_power_of_two) return format_function_call(node, lane_count);
      return format_node(
          apply(Op::ShiftRight,
                {a, constant(node.result_dtype, std::countr_zero(static_cast<std::uint64_t>(constant_rhs)))}));
    case Op::Mod:
      return is_power_of_two ? format_node(a & (b - constant(node.result_dtype, 1)))
                             : format_function_call(node, lane_count);
    default: break;
  }
  if (is_comparison(node.op)) return format_comparison(node, lane_count);
  if (get_op_info(node.op).symbol.empty() || node.op == Op::Pow) return format_function_call(node, lane_count);
  return format_infix(node, get_op_info(node.op).symbol);
}

CppExpressionFormatter::FormattedExpr CppExpressionFormatter::format_infix(const Apply& node, std::string_view symbol) {
  const int lane_count = std::max(get_lane_count(node.operands.front()), get_lane_count(node.operands.back()));
  // Clang broadcasts a scalar operand implicitly, except for masks and for the left operand of a shift.
  const bool needs_broadcast =
      node.result_dtype == DType::Bool || node.op == Op::ShiftLeft || node.op == Op::ShiftRight;
  const auto format_side = [&](const Expr& operand_expr) {
    return lane_count > 0 && needs_broadcast && !operand_expr.is_tile() ? format_broadcast(operand_expr, lane_count)
                                                                        : format_operand(operand_expr);
  };
  const std::string left = node.operands.size() == 2 ? format_side(node.operands[0]) + " " : "";
  const std::string infix_text =
      fmt::format("{}{}{}{}", left, symbol, left.empty() ? "" : " ", format_side(node.operands.back()));
  // C++ would promote a narrow scalar to `int`.
  const bool needs_cast = lane_count == 0 && get_dtype_size(node.result_dtype) < 4 && symbol != "!";
  return needs_cast ? FormattedExpr{fmt::format("{}({})", format_scalar_type(node.result_dtype), infix_text)}
                    : FormattedExpr{infix_text, false};
}

CppExpressionFormatter::FormattedExpr CppExpressionFormatter::format_float_arithmetic(const Apply& node) {
  const auto& [left, right] = std::tie(node.operands[0], node.operands[1]);
  if (node.op == Op::Mul) return {format_call("multiply", {format_expr(left), format_expr(right)})};
  const bool is_subtraction = node.op == Op::Sub;
  const auto format_signed = [&](const Expr& term) {
    return is_subtraction ? "-" + format_operand(term) : format_expr(term);
  };
  if (const Apply* multiplication = as_op(left, Op::Mul))
    return {format_call("multiply_add", {format_expr(multiplication->operands[0]),
                                         format_expr(multiplication->operands[1]), format_signed(right)})};
  if (const Apply* multiplication = as_op(right, Op::Mul))
    return {format_call("multiply_add", {format_signed(multiplication->operands[0]),
                                         format_expr(multiplication->operands[1]), format_expr(left)})};
  return {format_call(is_subtraction ? "subtract" : "add", {format_expr(left), format_expr(right)})};
}

CppExpressionFormatter::FormattedExpr CppExpressionFormatter::format_comparison(const Apply& node, int lane_count) {
  const auto format_side = [&](const Expr& operand_expr) {
    return format_operand(cast(get_memory_dtype(operand_expr.dtype()), operand_expr));
  };
  const std::string infix_text = fmt::format("{} {} {}", format_side(node.operands[0]), get_op_info(node.op).symbol,
                                             format_side(node.operands[1]));
  return lane_count == 0 ? FormattedExpr{infix_text, false} : FormattedExpr{format_call("mask", {infix_text})};
}

CppExpressionFormatter::FormattedExpr CppExpressionFormatter::format_select(const Apply& node, int lane_count) {
  const Expr& condition = node.operands[0];
  if (node.result_dtype == DType::Bool && condition.is_tile()) {
    return format_node(cast(
        DType::Bool, select(condition, cast(DType::Int32, node.operands[1]), cast(DType::Int32, node.operands[2]))));
  }
  return {format_call("select", {format_expr(condition), format_broadcast(node.operands[1], lane_count),
                                 format_broadcast(node.operands[2], lane_count)})};
}

CppExpressionFormatter::FormattedExpr CppExpressionFormatter::format_cast(const Expr& value, DType dtype) {
  const DType source_dtype = value.dtype();
  if (is_half(source_dtype)) return {format_call(fmt::format("from_{}", source_dtype), {format_expr(value)})};
  if (is_half(dtype)) {
    return {format_call(
        fmt::format("to_{}", dtype),
        {source_dtype == DType::Float64 ? format_call("round_to_odd", {format_expr(value)}) : format_expr(value)})};
  }
  if (dtype == DType::Bool) return format_node(apply(Op::Ne, {value, constant(source_dtype, 0)}));
  if (is_float(source_dtype) && is_integer(dtype))
    return {format_call(fmt::format("truncate<{}>", format_scalar_type(dtype)), {format_expr(value)})};
  if (!value.is_tile()) return {fmt::format("{}({})", format_scalar_type(dtype), format_expr(value))};
  if (source_dtype == DType::Bool) return format_node(select(value, constant(dtype, 1), constant(dtype, 0)));
  return {format_call(fmt::format("convert<{}>", format_scalar_type(dtype)), {format_expr(value)})};
}

CppExpressionFormatter::FormattedExpr CppExpressionFormatter::format_function_call(const Apply& node, int lane_count) {
  std::vector<std::string> arguments;
  for (const Expr& operand_expr : node.operands) arguments.push_back(format_broadcast(operand_expr, lane_count));
  const std::string_view function = get_op_info(node.op).name;
  switch (node.op) {
    case Op::Min: return {format_call("min", arguments)};
    case Op::Max: return {format_call("max", arguments)};
    case Op::Pow:
      return {format_call(!is_float(node.result_dtype) ? "power" : is_cuda_ ? "pow" : "libm::pow", arguments)};
    case Op::Sqrt:
    case Op::Floor:
    case Op::Ceil:
    case Op::Round:
      if (is_cuda_) return {format_call(node.op == Op::Round ? "rint" : function, arguments)};
      return {fmt::format("__builtin_elementwise_{}({})", node.op == Op::Round ? "roundeven" : function, arguments[0])};
    default: break;
  }
  const bool is_inlined =
      is_cuda_ || node.op < Op::Exp || (node.result_dtype == DType::Float32 && find_prelude_header(function) != "core");
  return {format_call(fmt::format("{}{}", is_inlined ? "" : "libm::", function), arguments)};
}

CppExpressionFormatter::FormattedExpr CppExpressionFormatter::format_reduction(const Reduce& node) {
  if (node.tile.dtype() == DType::Bool)
    return {format_call(node.combiner.op == Op::And ? "all" : "any", {format_expr(node.tile)})};
  return {format_call(fmt::format("reduce<'{}'>", get_reduction_symbol(*node.combiner.op)), {format_expr(node.tile)})};
}

CppExpressionFormatter::FormattedExpr CppExpressionFormatter::format_node(const Load& node, int lane_count) {
  const Access& source_access = node.source;
  const DType memory_dtype = get_memory_dtype(source_access.buffer->dtype);
  const Expr fill_value = cast(memory_dtype, node.masked_value ? node.masked_value : constant(memory_dtype, 0));
  std::string value;
  if (lane_count == 0) {
    value = fmt::format("{}[{}]", get_name(source_access.buffer), format_expr(source_access.indices[0]));
    if (unaligned_buffers.contains(source_access.buffer.get()))
      value = fmt::format("{}({})", format_scalar_type(memory_dtype), value);
    if (source_access.mask)
      value = fmt::format("({} ? {} : {})", format_operand(source_access.mask), value, format_operand(fill_value));
  } else if (const auto* ramp = source_access.indices[0].as<Ramp>();
             ramp != nullptr && is_int(ramp->step, 2) && !source_access.mask && !is_cuda_) {
    value = format_call(fmt::format("load_every_other<{}>", lane_count),
                        {format_address(source_access.buffer, ramp->base)});
  } else {
    std::vector<std::string> arguments{format_vector_location(source_access)};
    if (source_access.mask)
      arguments.insert(arguments.end(),
                       {format_broadcast(source_access.mask, lane_count), format_broadcast(fill_value, lane_count)});
    value = format_call(fmt::format("{}<{}>", get_contiguous_step(source_access) == 0 ? "gather" : "load", lane_count),
                        arguments);
    if (get_contiguous_step(source_access) < 0) value = format_call("reverse", {value});
  }
  if (memory_dtype == source_access.buffer->dtype) return {value};
  return lane_count == 0 ? FormattedExpr{value + " != 0", false}
                         : FormattedExpr{format_call("mask", {value + " != u8(0)"})};
}

std::string CppExpressionFormatter::format_store(const Store& node) {
  const Access& target = node.destination;
  const int lane_count = get_lane_count(target.indices[0]);
  const std::string value = format_broadcast(cast(get_memory_dtype(target.buffer->dtype), node.value), lane_count);
  if (lane_count == 0) {
    return fmt::format("{}{}[{}] = {}", target.mask ? "if (" + format_expr(target.mask) + ") " : "",
                       get_name(target.buffer), format_expr(target.indices[0]), value);
  }
  std::vector<std::string> arguments{format_vector_location(target),
                                     get_contiguous_step(target) < 0 ? format_call("reverse", {value}) : value};
  if (target.mask) arguments.push_back(format_broadcast(target.mask, lane_count));
  if (get_contiguous_step(target) == 0) return format_call("scatter", arguments);
  return format_call(node.is_streaming && !target.mask ? "stream" : "store", arguments);
}

}  // namespace kiln::codegen
