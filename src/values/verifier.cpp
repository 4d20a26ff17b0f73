#include "values/verifier.h"

#include <utility>

#include "ir/effects.h"
#include "ir/operands.h"
#include "ir/printer.h"
#include "ir/traverse.h"
#include "support/overloaded.h"

namespace kiln::values {
namespace {

using ir::Expr;
using ir::Var;
using Values = std::vector<Var>;

class Verifier {
 public:
  explicit Verifier(std::string_view pass_name) : pass_name_(pass_name) {}

  void check_function(const Function& function) {
    for (const ir::Param& param : function.signature.params) {
      if (const auto* scalar = param.as_scalar()) visible_ids_.insert(scalar->var.get());
      if (const auto* array = param.as_array()) {
        for (const Expr& extent : array->shape) visible_ids_.insert(extent.get());
      }
    }
    check_region(function.body, {}, {});
  }

 private:
  void check_condition(bool condition, std::string_view message, const Expr& invalid_expr = {}) const {
    if (condition) return;
    throw_internal_error(invalid_expr ? fmt::format("after {}, `{}` {}", pass_name_, to_string(invalid_expr), message)
                                      : fmt::format("after {}, {}", pass_name_, message));
  }

  void check_use(const Expr& expr) const {
    walk_preorder(expr, [&](const Expr& subexpr) {
      check_condition(subexpr.as<ir::Variable>() == nullptr || visible_ids_.contains(subexpr.get()), "is not visible",
                      subexpr);
    });
  }

  void define_value(const Var& value) {
    for (const Expr& extent : value.shape()) check_use(extent);
    check_condition(defined_ids_.insert(value.get()).second && visible_ids_.insert(value.get()).second,
                    "is defined twice", value);
    scope_stack_.push_back(value.get());
  }

  void check_transfer(const Values& operands, const Values& receivers) const {
    check_condition(operands.size() == receivers.size(),
                    "the operand count of an exit differs from the count of its receivers");
    for (std::size_t i = 0; i < operands.size(); ++i) {
      check_use(operands[i]);
      check_condition(
          operands[i].dtype() == receivers[i].dtype() && are_identical(operands[i].shape(), receivers[i].shape()),
          "does not have the type of the value that receives it", operands[i]);
    }
  }

  void check_region(const Region& region, const Values& arguments, const Values& receivers) {
    const std::size_t outer_count = scope_stack_.size();
    for (const Var& argument : arguments) define_value(argument);
    for (const Instruction& instruction : region.instructions)
      std::visit([&](const auto& node) { check_instruction(node); }, instruction.kind);
    const auto& [jump, operands, loc] = region.exit;
    const bool targets_loop = jump && jump != ir::Jump::Return;
    check_condition(!targets_loop || loop_results_ != nullptr, "a jump is outside any loop");
    check_transfer(operands, targets_loop ? *loop_results_ : jump ? Values() : receivers);
    for (; scope_stack_.size() > outer_count; scope_stack_.pop_back()) visible_ids_.erase(scope_stack_.back());
  }

  void check_instruction(const Define& node) {
    check_use(node.expr);
    check_condition(node.expr.dtype() == node.value.dtype() && node.expr.rank() == node.value.rank(),
                    "does not have the type of its definition", node.value);
    define_value(node.value);
  }

  void check_instruction(const Effect& node) {
    match(
        node.stmt->kind,
        [&](const ir::OneOf<ir::Let, ir::Assign, ir::For, ir::Loop, ir::If, ir::Jump> auto&) {
          check_condition(false, "an effect is an assignment or control flow");
        },
        [](const auto&) {});
    for_each_operand(node.stmt, [&](const Expr& operand) { check_use(operand); });
    if (const Var* result = get_declared_var(node.stmt)) define_value(*result);
  }

  void check_instruction(const Branch& node) {
    check_use(node.condition);
    check_condition(node.condition.dtype() == DType::Bool && !node.condition.is_tile(), "is not a bool scalar",
                    node.condition);
    check_region(node.then_region, {}, node.results);
    check_region(node.else_region, {}, node.results);
    for (const Var& result : node.results) define_value(result);
  }

  void check_instruction(const Loop& node) {
    Values initial_values;
    Values arguments;
    Values results;
    for (const CarriedValue& carried : node.carried_values) {
      initial_values.push_back(carried.initial_value);
      arguments.push_back(carried.argument);
      results.push_back(carried.result);
    }
    check_transfer(initial_values, arguments);
    check_transfer(initial_values, results);
    if (node.header) {
      ir::for_each_field<Expr>(*node.header, [&](const Expr& bound) { check_use(bound); });
      arguments.push_back(node.header->index);
    }
    const Values* outer_results = std::exchange(loop_results_, &results);
    check_region(node.body, arguments, results);
    loop_results_ = outer_results;
    for (const Var& result : results) define_value(result);
  }

  std::string_view pass_name_;
  ir::StorageSet defined_ids_, visible_ids_;
  std::vector<ir::StorageId> scope_stack_;  ///< The values of the open regions, in the order of definition.
  const Values* loop_results_ = nullptr;
};

}  // namespace

void verify_function(const Function& function, std::string_view pass_name) {
  Verifier(pass_name).check_function(function);
}

}  // namespace kiln::values
