#include "ir/function_printer.h"

#include <algorithm>

#include "ir/annotations.h"
#include "ir/build.h"
#include "ir/traverse.h"
#include "support/overloaded.h"

namespace kiln::ir {
namespace {

std::string escape_braces(std::string_view text) {
  std::string escaped_text;
  for (const char byte : text) escaped_text.append(byte == '{' || byte == '}' ? 2 : 1, byte);
  return escaped_text;
}

std::string format_default_value(const Param& param) {
  if (!param.default_value) return "";
  const Number* number = param.default_value->as<Number>();
  return " = " + (number != nullptr ? format_number_literal(*number) : "None");
}

bool has_thread_index(const Block& body) {
  bool has_match = false;
  walk_exprs(body, [&](const Expr& expr) {
    has_match |= expr.as<LaunchIndex>() != nullptr && expr.as<LaunchIndex>()->kind >= LaunchIndex::Kind::ThreadIdx;
  });
  return has_match;
}

std::string format_parameter_type(const Expr& operand) {
  const auto* address = operand.as<Address>();
  if (address == nullptr) return quote_string(get_dtype_name(operand.dtype()));
  return fmt::format("\"{}{}*\"", address->is_written ? "" : "const ", operand.dtype());
}

}  // namespace

void FunctionPrinter::print_signature(const Function& function) {
  loc_ = function.loc;
  std::vector<std::string> names;
  for (const Param& param : function.params) names.push_back(get_param_name(param));
  std::vector<std::string> options;
  if (!function.reuse_alloc) options.emplace_back("reuse_alloc=False");
  if (!function.auto_schedule) options.emplace_back("auto_schedule=False");
  if (function.num_warps != 0) options.push_back(fmt::format("num_warps={}", function.num_warps));
  print_line(options.empty() ? "@kiln.jit" : "@kiln.jit(" + join(options) + ")");
  print_line(fmt::format("def {}(", function.name));
  for (std::size_t i = 0; i < names.size(); ++i) {
    const Param& param = function.params[i];
    loc_ = param.loc;
    if (param.is_keyword_only && (i == 0 || !function.params[i - 1].is_keyword_only)) print_line("    *,");
    print_line(fmt::format("    {}: {}{},", names[i], format_annotation(param, names[i]), format_default_value(param)));
  }
  result_buffer_ = function.result_buffer;
}

std::string FunctionPrinter::print_function(const Function& function) {
  print_signature(function);
  Block body = function.body;
  // Without a thread index, the printed text would parse as a kernel that is launched without threads.
  if (function.uses_threads && !has_thread_index(body))
    body.emplace(body.begin(), Evaluate{make_expr(LaunchIndex{LaunchIndex::Kind::ThreadIdx, 0})});
  print_line("):");
  writer_.indent();
  for (const auto& [first_index, second_index] : function.disjoint_params)
    print_line(fmt::format("kiln.require_disjoint({}, {})", get_param_name(function.params[first_index]),
                           get_param_name(function.params[second_index])));
  print_block(body);
  writer_.dedent();
  return writer_.text();
}

void FunctionPrinter::print_line(std::string_view text) {
  writer_.write_line(text);
  lines.push_back({loc_});
}

std::string FunctionPrinter::get_param_name(const Param& param) {
  if (const auto* array = param.as_array()) return expr_printer_.get_name(array->buffer);
  return param.as_scalar() != nullptr ? expr_printer_.get_name(param.as_scalar()->var)
                                      : expr_printer_.reserve_name(&param, param.name);
}

std::string FunctionPrinter::format_annotation(const Param& param, const std::string& name) {
  return match(
      param.kind, [&](const ArrayParam& array) { return format_annotation(array, name); },
      [&](const ScalarParam& scalar) -> std::string {
        const DType dtype = scalar.var.dtype();
        if (!scalar.is_weak) return fmt::format("kiln.{}", dtype);
        if (dtype == DType::Bool) return "bool";
        return is_float(dtype) ? "float" : "int";
      },
      [&](const ConstantParam& constant) { return fmt::format("kiln.Fixed[{}]", quote_string(constant.text)); });
}

std::string FunctionPrinter::format_annotation(const ArrayParam& array, const std::string& name) {
  expr_printer_.declare_buffer(array.buffer, array.shape);
  if (array.is_flat) {
    expr_printer_.set_display_text(array.shape[0], name + ".size");
    return fmt::format("kiln.GlobalAddress[\"{}\"]", array.buffer->dtype);
  }
  std::vector<std::string> extents;
  for (const Expr& extent : array.shape) {
    if (!as_int(extent)) expr_printer_.set_display_text(extent, fmt::format("{}.shape[{}]", name, extents.size()));
    extents.push_back(as_int(extent) ? expr_printer_.format_expr(extent)
                                     : quote_string(expr_printer_.get_name(extent)));
  }
  return fmt::format("kiln.Var[{}, \"{}\", \"{}\"]", format_tuple(extents), array.buffer->dtype,
                     get_role_name(array.role));
}

void FunctionPrinter::print_suite(const std::string& header, std::span<const Stmt> body) {
  print_line(header + ":");
  writer_.indent();
  print_block(body);
  writer_.dedent();
}

void FunctionPrinter::print_block(std::span<const Stmt> body) {
  if (body.empty()) print_line("pass");
  for (const Stmt& stmt : body) {
    loc_ = stmt->loc;
    const auto has_same_label = [&](const Stmt& later_stmt) { return later_stmt->loc.label == stmt->loc.label; };
    if (stmt->loc.label && stmt.as<For>() == nullptr &&
        std::ranges::none_of(body.subspan(&stmt - body.data() + 1), has_same_label))
      print_line("#! label: " + *stmt->loc.label);
    print_stmt(stmt);
  }
}

void FunctionPrinter::print_stmt(const Stmt& stmt) {
  std::visit([&](const auto& node) { print_node(node); }, stmt->kind);
}

std::string FunctionPrinter::format_message(const Message& message) {
  if (message.values.empty()) return quote_string(message.fragments[0]);
  std::string text = escape_braces(escape_string(message.fragments[0]));
  for (std::size_t i = 0; i < message.values.size(); ++i) {
    // Before Python 3.12, an f-string's replacement fields cannot contain its enclosing quote character.
    std::string value = expr_printer_.format_expr(message.values[i]);
    std::ranges::replace(value, '"', '\'');
    text += "{" + value + "}" + escape_braces(escape_string(message.fragments[i + 1]));
  }
  return "f\"" + text + "\"";
}

void FunctionPrinter::print_node(const Let& node) {
  constexpr std::string_view comments[] = {"", "  # uninitialized", "  # recomputed"};
  print_assignment(node.var, node.value, comments[static_cast<int>(node.placement)]);
}
void FunctionPrinter::print_node(const Assign& node) { print_assignment(node.var, node.value); }

void FunctionPrinter::print_assignment(const Var& var, const Expr& value, std::string_view comment) {
  const std::string name = expr_printer_.get_name(var);
  print_line(fmt::format("{} = {}{}", name, expr_printer_.format_value(value), comment));
}

void FunctionPrinter::print_node(const Allocate& node) {
  expr_printer_.declare_buffer(node.buffer, node.shape);
  if (node.is_block_shared) {
    print_line(fmt::format("{} = kiln.shared({}, \"{}\")", expr_printer_.get_name(node.buffer),
                           get_static_size(node.shape) ? expr_printer_.format_expr_tuple(node.shape) : "None",
                           node.buffer->dtype));
    return;
  }
  print_line(fmt::format("{}: kiln.Var[{}, \"{}\", \"cache\"{}]", expr_printer_.get_name(node.buffer),
                         expr_printer_.format_expr_tuple(node.shape), node.buffer->dtype,
                         node.scope.empty() ? "" : ", " + quote_string(node.scope)));
}

void FunctionPrinter::print_node(const Alias& node) {
  expr_printer_.declare_buffer(node.buffer, node.shape);
  print_line(fmt::format("{} = kiln.global_tensor({}, {})", expr_printer_.get_name(node.buffer),
                         expr_printer_.get_name(node.buffer->base), expr_printer_.format_expr_tuple(node.shape)));
}

void FunctionPrinter::print_node(const Store& node) {
  if (node.destination.buffer == result_buffer_) {
    print_line("return " + expr_printer_.format_value(node.value));
    return;
  }
  const auto target = expr_printer_.format_subscript(node.destination);
  if (const auto* update = node.value.as<Apply>();
      target && update != nullptr && update->op <= Op::Mul &&
      are_identical(update->operands[0], make_expr(Load{node.destination, {}}))) {
    print_line(fmt::format("{} {}= {}", *target, get_op_info(update->op).symbol,
                           expr_printer_.format_untyped(update->operands[1])));
    return;
  }
  const std::string value = expr_printer_.format_untyped(node.value);
  print_line(
      target ? *target + " = " + value
             : fmt::format("kiln.scatter({})", expr_printer_.format_access_arguments(node.destination, ", " + value)));
}

void FunctionPrinter::print_node(const CopyOut& node) {
  const std::string target = expr_printer_.format_region(node.destination);
  if (node.offsets.empty()) {
    print_line(fmt::format("{}{} = {}", target, target.back() == ']' ? "" : "[...]",
                           expr_printer_.format_untyped(node.value)));
  } else {
    print_line(fmt::format("kiln.copy_out({}, {}, {})", expr_printer_.format_expr(node.value), target,
                           expr_printer_.format_expr_tuple(node.offsets)));
  }
}

void FunctionPrinter::print_node(const Atomic& node) {
  const std::string values = (node.expected_value ? ", " + expr_printer_.format_untyped(node.expected_value) : "") +
                             ", " + expr_printer_.format_untyped(node.value);
  print_line(fmt::format("{} = kiln.atomic_{}({})", expr_printer_.get_name(node.old_value), get_atomic_op_name(node.op),
                         expr_printer_.format_access_arguments(node.destination, values)));
}

std::string FunctionPrinter::format_loop_header(const For& node) {
  std::string range = expr_printer_.format_expr(node.end);
  if (!is_int(node.begin, 0) || !is_int(node.step, 1)) range = expr_printer_.format_expr(node.begin) + ", " + range;
  if (!is_int(node.step, 1)) range += ", " + expr_printer_.format_expr(node.step);
  std::string options;
  if (node.pipeline_stages > 1) options += fmt::format(", unroll_factor={}", node.pipeline_stages);
  if (node.kind == LoopKind::Overlapping) options += ", parallel=True";
  if (node.kind == LoopKind::Independent || node.kind == LoopKind::Threads) options += ", independent=True";
  if (node.kind == LoopKind::Threads || node.binding != Binding::None)
    options += ", bind=" + quote_string(get_binding_name(node.kind == LoopKind::Threads ? Binding::Cpu : node.binding));
  if (node.is_vectorized) options += ", vectorize=True";
  if (!node.pragma.empty()) options += ", pragma=" + quote_string(node.pragma);
  return fmt::format("for {} in {}range({}{})", expr_printer_.get_name(node.index), options.empty() ? "" : "kiln.",
                     range, options);
}

void FunctionPrinter::print_node(const For& node) {
  if (!node.label.empty()) print_line("#! label: " + node.label);
  print_suite(format_loop_header(node), node.body);
}

void FunctionPrinter::print_node(const Loop& node) {
  const If* exit_test = node.body.empty() ? nullptr : node.body[0].as<If>();
  const bool has_leading_exit_test =
      exit_test != nullptr && exit_test->else_block.empty() && exit_test->then_block.size() == 1 &&
      exit_test->then_block[0].as<Jump>() != nullptr && *exit_test->then_block[0].as<Jump>() == Jump::Break;
  print_suite("while " + (has_leading_exit_test ? expr_printer_.format_expr(~exit_test->condition) : "True"),
              std::span(node.body).subspan(has_leading_exit_test ? 1 : 0));
}

void FunctionPrinter::print_node(const If& node, std::string_view keyword) {
  print_suite(fmt::format("{} {}", keyword, expr_printer_.format_expr(node.condition)), node.then_block);
  if (node.else_block.size() == 1 && node.else_block[0].as<If>() != nullptr) {
    loc_ = node.else_block[0]->loc;
    print_node(*node.else_block[0].as<If>(), "elif");
  } else if (!node.else_block.empty()) {
    print_suite("else", node.else_block);
  }
}

void FunctionPrinter::print_node(Jump jump) {
  if (jump != Jump::Return || !result_buffer_) print_line(get_jump_keyword(jump));
}

void FunctionPrinter::print_node(const Assert& node) {
  print_line(fmt::format("assert {}, {}", expr_printer_.format_expr(node.condition), format_message(node.message)));
  lines.back().error_kind = node.kind;
}

void FunctionPrinter::print_node(const Print& node) {
  Message message = node.message;
  const bool ends_with_newline = message.fragments.back().ends_with('\n');
  if (ends_with_newline) message.fragments.back().pop_back();
  print_line(fmt::format("print({}{})", format_message(message), ends_with_newline ? "" : ", end=\"\""));
}

void FunctionPrinter::print_node(const Evaluate& node) { print_line(expr_printer_.format_expr(node.call)); }

void FunctionPrinter::print_node(const Invoke& node) {
  std::string callee = "kiln." + format_callee(get_primitive_name(node.primitive), node.immediates);
  if (node.primitive == Primitive::Extern) {
    callee += fmt::format("({}, {}, [{}])", quote_string(node.name),
                          node.result ? format_parameter_type(node.result) : "None",
                          join(node.operands, format_parameter_type));
  }
  const std::string operands =
      join(node.operands, [&](const Expr& operand) { return expr_printer_.format_value(operand); });
  print_line(fmt::format("{}{}({})", node.result ? expr_printer_.get_name(node.result) + " = " : "", callee, operands));
}

}  // namespace kiln::ir
