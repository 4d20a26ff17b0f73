#include "codegen/statement_printer.h"

#include "ir/build.h"
#include "ir/operands.h"
#include "support/overloaded.h"

namespace kiln::codegen {

using namespace ir;
using runtime::Site;

void StatementPrinter::write_line(std::string_view text) {
  out_.write_line(text);
  line_locations_.push_back(loc_);
}

void StatementPrinter::open_scope(const std::string& header) {
  write_line(header.empty() ? "{" : header + " {");
  out_.indent();
}

void StatementPrinter::close_scope(std::string_view suffix) {
  out_.dedent();
  write_line(fmt::format("}}{}", suffix));
}

std::string StatementPrinter::format_declaration(const Expr& var) {
  return fmt::format("{}{} {}", effects_.writes.contains(var.get()) ? "" : "const ", formatter_.format_type(var),
                     formatter_.get_name(var));
}

void StatementPrinter::print_node(const Block& block) {
  for (const Stmt& stmt : block) {
    if (stmt->loc.file) loc_ = stmt->loc;
    match(
        stmt->kind,
        [](const OneOf<Alias, CopyOut, Atomic> auto&) {
          throw_internal_error("a statement that needs lowering reached code generation");
        },
        [&](const auto& node) { print_node(node); });
  }
}

void StatementPrinter::print_node(const Let& node) {
  write_line(fmt::format("{} = {};", format_declaration(node.var), formatter_.format_expr(node.value)));
}
void StatementPrinter::print_node(const Assign& node) {
  write_line(fmt::format("{} = {};", formatter_.get_name(node.var), formatter_.format_expr(node.value)));
}
void StatementPrinter::print_node(const Store& node) { write_line(formatter_.format_store(node) + ";"); }
void StatementPrinter::print_node(const Evaluate& node) { write_line(formatter_.format_expr(node.call) + ";"); }

std::string StatementPrinter::bind_to_constant(const Expr& value, const std::string& name_hint) {
  if (value.as<Literal>() != nullptr || (value.as<Variable>() != nullptr && !effects_.writes.contains(value.get()))) {
    return formatter_.format_operand(value);
  }
  std::string name = formatter_.make_unique_name(name_hint);
  write_line(fmt::format("const i64 {} = {};", name, formatter_.format_expr(value)));
  return name;
}

void StatementPrinter::print_node(const For& loop) {
  const std::string index = formatter_.get_name(loop.index);
  const std::string end = bind_to_constant(loop.end, index + "_end");
  const std::string step = bind_to_constant(loop.step, index + "_step");
  // User-written bounds are arbitrary, so stepping past the end could overflow. Generated bounds are extents.
  const bool is_user_loop = loop.kind == LoopKind::Serial || loop.kind == LoopKind::Overlapping;
  if (is_int(loop.step, 1) || (!is_user_loop && as_int(loop.step) > 0)) {
    open_scope(fmt::format("for (i64 {0} = {1}; {0} < {2}; {0} += {3})", index, formatter_.format_expr(loop.begin), end,
                           step));
  } else {
    open_scope(fmt::format("for (i64 {0} = {1}, {4} = kiln::count_trips({0}, {2}, {3}); {4} != 0; --{4}, {0} += {3})",
                           index, formatter_.format_expr(loop.begin), end, step,
                           formatter_.make_unique_name(index + "_remaining")));
  }
  print_loop_body(loop.body);
}

void StatementPrinter::print_node(const Loop& node) {
  open_scope("for (;;)");
  print_loop_body(node.body);
}

void StatementPrinter::print_node(const If& node) {
  open_scope(fmt::format("if ({})", formatter_.format_expr(node.condition)));
  print_node(node.then_block);
  if (!node.else_block.empty()) {
    close_scope(" else {");
    out_.indent();
    print_node(node.else_block);
  }
  close_scope();
}

std::vector<std::string> StatementPrinter::add_site(Site::Action action, const std::string& kind,
                                                    const Message& message, const std::string& lane) {
  Site site{action, loc_, kind, message.fragments};
  std::vector<std::string> arguments{fmt::to_string(sites_.size())};
  for (const Expr& value : message.values) {
    if (const Call* tile = as_call(value, Intrinsic::TileArgument)) {
      site.values.push_back({value.dtype(), static_cast<int>(tile->operands.size()) - 1});
      for (const Expr& operand : tile->operands) arguments.push_back(formatter_.format_expr(operand));
    } else {
      site.values.push_back({value.dtype()});
      arguments.push_back(value.is_tile() ? fmt::format("{}[{}]", formatter_.format_operand(value), lane)
                                          : formatter_.format_expr(value));
    }
  }
  sites_.push_back(std::move(site));
  return arguments;
}

void StatementPrinter::print_loop_body(const Block& body) {
  print_node(body);
  close_scope();
}

void StatementPrinter::print_node(Jump jump) {
  write_line(jump == Jump::Return ? format_return() : jump == Jump::Break ? "break;" : "continue;");
}

}  // namespace kiln::codegen
