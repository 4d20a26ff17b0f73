#include "values/liveness.h"

#include <algorithm>

#include "ir/operands.h"
#include "ir/traverse.h"

namespace kiln::values {
namespace {

using ir::Expr;
using ir::Var;

/// Returns whether `value` has a use in the interval (start_position, last_position].
bool has_use(const ValueInfo& value, int start_position, int last_position) {
  const auto next_use = std::ranges::upper_bound(value.uses, start_position, {}, &ProgramPoint::position);
  return next_use != value.uses.end() && next_use->position <= last_position;
}

}  // namespace

Liveness::Liveness(const Function& function) {
  Scope& body = scopes_.emplace_back();
  const auto define_parameter = [&](const Expr& parameter) {
    if (parameter.as<ir::Variable>() == nullptr || info_by_value_.contains(parameter.get())) return;
    Var value;
    static_cast<Expr&>(value) = parameter;
    define_value(value, body, nullptr);
  };
  for (const ir::Param& param : function.signature.params) {
    if (const auto* scalar = param.as_scalar()) define_parameter(scalar->var);
    if (const auto* array = param.as_array()) std::ranges::for_each(array->shape, define_parameter);
  }
  visit_region(function.body, body);
}

void Liveness::define_value(const Var& value, const Scope& scope, const Instruction* instruction) {
  info_by_value_[value.get()] = &values_.emplace_back(ValueInfo{value, {&scope, position_}, instruction});
}

/// A use of a tile or of a buffer is also a use of its extents.
void Liveness::add_uses(const Expr& expr, const Scope& scope) {
  walk_preorder(expr, [&](const Expr& subexpr) {
    if (subexpr.as<ir::Variable>() != nullptr) info_by_value_.at(subexpr.get())->uses.push_back({&scope, position_});
    ir::for_each_field<ir::Buffer>(subexpr->kind, [&](const ir::Buffer& buffer) { add_buffer_uses(buffer, scope); });
  });
}

void Liveness::add_buffer_uses(const ir::Buffer& buffer, const Scope& scope) {
  const auto shape = buffer_shapes_.find(buffer);
  if (shape == buffer_shapes_.end()) return;
  for (const Expr& extent : *shape->second) add_uses(extent, scope);
}

void Liveness::add_transfer(const Var& operand, const Scope& scope) {
  add_uses(operand, scope);
  info_by_value_.at(operand.get())->is_transferred = true;
}

Scope& Liveness::open_scope(const Scope& parent, const Instruction& owner) {
  return scopes_.emplace_back(Scope{.parent = &parent,
                                    .owner = &owner,
                                    .begin = ++position_,
                                    .depth = parent.depth + 1,
                                    .loop_depth = parent.loop_depth + std::holds_alternative<Loop>(owner.kind)});
}

void Liveness::visit_region(const Region& region, Scope& scope) {
  for (const Instruction& instruction : region.instructions) {
    ++position_;
    std::visit([&](const auto& node) { visit_instruction(node, instruction, scope); }, instruction.kind);
  }
  scope.end = scope.owner_end = ++position_;
  scope.ends_in_jump = region.exit.jump.has_value();
  for (const Var& operand : region.exit.operands) add_transfer(operand, scope);
}

void Liveness::visit_instruction(const Define& node, const Instruction& instruction, const Scope& scope) {
  add_uses(node.expr, scope);
  for (const Expr& extent : node.value.shape()) add_uses(extent, scope);
  define_value(node.value, scope, &instruction);
}

void Liveness::visit_instruction(const Effect& node, const Instruction& instruction, const Scope& scope) {
  // A copy evaluates all of its value before it writes, so its write has the next position.
  const bool writes_last = node.stmt.as<ir::CopyOut>() != nullptr;
  for_each_operand(node.stmt, [&](const Expr& operand) { add_uses(operand, scope); });
  ir::for_each_field<ir::Buffer>(node.stmt->kind, [&](const ir::Buffer& buffer) { add_buffer_uses(buffer, scope); });
  position_ += writes_last ? 1 : 0;
  for (const ir::StorageId buffer : compute_effects(node.stmt).writes) write_positions_[buffer].push_back(position_);
  if (const auto [buffer, shape] = get_declared_buffer(node.stmt); buffer) buffer_shapes_[buffer] = shape;
  if (const Var* result = get_declared_var(node.stmt)) define_value(*result, scope, &instruction);
}

void Liveness::visit_instruction(const Loop& node, const Instruction& instruction, const Scope& scope) {
  for (const CarriedValue& carried : node.carried_values) add_transfer(carried.initial_value, scope);
  Scope& body = open_scope(scope, instruction);
  for (const CarriedValue& carried : node.carried_values) define_value(carried.argument, body, &instruction);
  if (node.header) {
    // The initial values are copied before the bounds are read.
    ++position_;
    ir::for_each_field<Expr>(*node.header, [&](const Expr& bound) { add_uses(bound, body); });
    define_value(node.header->index, body, &instruction);
  }
  visit_region(node.body, body);
  ++position_;
  for (const CarriedValue& carried : node.carried_values) define_value(carried.result, scope, &instruction);
}

void Liveness::visit_instruction(const Branch& node, const Instruction& instruction, const Scope& scope) {
  add_uses(node.condition, scope);
  Scope& then_scope = open_scope(scope, instruction);
  visit_region(node.then_region, then_scope);
  visit_region(node.else_region, open_scope(scope, instruction));
  then_scope.owner_end = position_++;
  for (const Var& result : node.results) define_value(result, scope, &instruction);
}

bool Liveness::is_live_after(const ValueInfo& value, ProgramPoint point) {
  const ProgramPoint& definition = value.definition;
  if (point.position < definition.position || point.position > definition.scope->end) return false;
  bool is_jumping = false;  // True while a jump skips the rest of the regions inside the innermost loop.
  for (int position = point.position;; position = point.scope->owner_end, point.scope = point.scope->parent) {
    const Scope& scope = *point.scope;
    if (!is_jumping && has_use(value, position, scope.end)) return true;
    if (&scope == definition.scope) return false;
    // A use anywhere in the loop body is reached by the next iteration.
    if (scope.is_loop_body() && has_use(value, scope.begin, scope.end)) return true;
    is_jumping = (is_jumping || scope.ends_in_jump) && !scope.is_loop_body();
  }
}

int Liveness::find_live_range_end(const ValueInfo& value) {
  if (value.uses.empty()) return value.definition.position;
  const ProgramPoint& last_use = value.uses.back();
  int end = last_use.position;
  for (const Scope* scope = last_use.scope; scope->loop_depth > value.definition.scope->loop_depth;
       scope = scope->parent)
    end = scope->end;
  return end;
}

bool Liveness::is_written_while_live(const ir::StorageSet& buffers, const ValueInfo& value) const {
  const int end = find_live_range_end(value);
  return std::ranges::any_of(buffers, [&](ir::StorageId buffer) {
    const auto positions = write_positions_.find(buffer);
    if (positions == write_positions_.end()) return false;
    const auto next_write = std::ranges::upper_bound(positions->second, value.definition.position);
    return next_write != positions->second.end() && *next_write <= end;
  });
}

void Liveness::extend_live_range(const Expr& subexpr, const ValueInfo& user) {
  ir::for_each_field<ir::Buffer>(subexpr->kind, [&](const ir::Buffer& buffer) {
    if (!buffer_shapes_.contains(buffer)) return;
    for (const Expr& extent : *buffer_shapes_.at(buffer))
      walk_preorder(extent, [&](const Expr& term) { extend_live_range(term, user); });
  });
  if (subexpr.as<ir::Variable>() == nullptr) return;
  ValueInfo& operand = *info_by_value_.at(subexpr.get());
  // A parameter never shares its variable, so its live range is irrelevant.
  if (operand.instruction == nullptr) return;
  std::vector<ProgramPoint>& uses = operand.uses;
  for (const ProgramPoint& use : user.uses) {
    const auto next_use = std::ranges::lower_bound(uses, use.position, {}, &ProgramPoint::position);
    if (next_use == uses.end() || next_use->position != use.position) uses.insert(next_use, use);
  }
}

}  // namespace kiln::values
