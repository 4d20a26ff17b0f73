#include "values/printer.h"

#include "ir/function_printer.h"

namespace kiln::values {
namespace {

class ValuePrinter final : ir::FunctionPrinter {
 public:
  std::string print_function(const Function& function) {
    print_signature(function.signature);
    print_region(")", function.body);
    return writer_.text();
  }

 private:
  std::string format_values(const std::vector<ir::Var>& values) {
    return join(values, [&](const ir::Var& value) { return expr_printer_.format_expr(value); });
  }

  std::string format_results(const std::vector<ir::Var>& results) {
    return results.empty() ? "" : format_values(results) + " = ";
  }

  void print_region(const std::string& header, const Region& region) {
    print_line(header + ":");
    writer_.indent();
    for (const Instruction& instruction : region.instructions)
      std::visit([&](const auto& node) { print_instruction(node); }, instruction.kind);
    const auto& [jump, operands, loc] = region.exit;
    if (jump || !operands.empty() || region.instructions.empty())
      print_line(fmt::format("{}{}{}", jump ? get_jump_keyword(*jump) : "yield", operands.empty() ? "" : " ",
                             format_values(operands)));
    writer_.dedent();
  }

  void print_instruction(const Define& node) {
    const std::string name = expr_printer_.get_name(node.value);
    print_line(fmt::format("{} = {}", name, expr_printer_.format_expr(node.expr)));
  }

  void print_instruction(const Effect& node) { print_stmt(node.stmt); }

  void print_instruction(const Branch& node) {
    print_region(format_results(node.results) + "if " + expr_printer_.format_expr(node.condition), node.then_region);
    const Region& else_region = node.else_region;
    if (!else_region.instructions.empty() || else_region.exit.jump || !else_region.exit.operands.empty())
      print_region("else", else_region);
  }

  void print_instruction(const Loop& node) {
    std::string header = node.header ? format_loop_header(*node.header) : "while True";
    std::vector<ir::Var> results;
    const std::string arguments = join(node.carried_values, [&](const CarriedValue& carried) {
      results.push_back(carried.result);
      return expr_printer_.get_name(carried.argument) + " = " + expr_printer_.format_expr(carried.initial_value);
    });
    if (!results.empty()) header += " with (" + arguments + ")";
    print_region(format_results(results) + header, node.body);
  }
};

}  // namespace

std::string to_string(const Function& function) { return ValuePrinter().print_function(function); }

}  // namespace kiln::values
