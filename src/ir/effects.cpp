#include "ir/effects.h"

#include <algorithm>

#include "ir/operands.h"
#include "ir/traverse.h"

namespace kiln::ir {

void Effects::add_effects(const Expr& expr) {
  walk_preorder(expr, [&](const Expr& subexpr) {
    if (subexpr.as<Variable>() != nullptr) reads.insert(subexpr.get());
    for_each_field<Buffer>(subexpr->kind, [&](const Buffer& buffer) { reads.insert(get_root_buffer(buffer)); });
    if (const auto* address = subexpr.as<Address>(); address != nullptr && address->is_written)
      writes.insert(get_root_buffer(address->access.buffer));
  });
}

void Effects::add_effects(const Stmt& stmt) {
  for_each_field<Expr>(stmt->kind, [&](const Expr& operand) { add_effects(operand); });
  for_each_field<Buffer>(stmt->kind, [&](const Buffer& buffer) { writes.insert(get_root_buffer(buffer)); });
  if (stmt.as<Atomic>() != nullptr || stmt.as<Invoke>() != nullptr)
    for_each_field<Buffer>(stmt->kind, [&](const Buffer& buffer) { reads.insert(get_root_buffer(buffer)); });
  if (const auto* alias = stmt.as<Alias>()) reads.insert(get_root_buffer(alias->buffer));
  if (const auto* assign = stmt.as<Assign>()) writes.insert(assign->var.get());
  if (const Var* var = get_declared_var(stmt)) declarations.insert(var->get());
  if (const Buffer buffer = get_declared_buffer(stmt).first) declarations.insert(buffer.get());
  if (const auto* jump = stmt.as<Jump>()) {
    has_break |= *jump == Jump::Break;
    has_continue |= *jump == Jump::Continue;
    has_return |= *jump == Jump::Return;
  }
  has_io |= stmt.as<Print>() != nullptr || stmt.as<Invoke>() != nullptr;
  has_assert |= stmt.as<Assert>() != nullptr;
  const auto outer_jumps = std::pair(has_break, has_continue);
  for_each_field<Block>(stmt->kind, [&](const Block& block) {
    for (const Stmt& nested_stmt : block) add_effects(nested_stmt);
  });
  if (stmt.as<If>() == nullptr) std::tie(has_break, has_continue) = outer_jumps;
}

bool Effects::may_affect(const Expr& expr) const {
  const StorageSet read_set = compute_effects(expr).reads;
  return has_intersection(read_set, declarations) || has_intersection(read_set, writes);
}

Effects compute_effects(const Expr& expr) {
  Effects effects;
  effects.add_effects(expr);
  return effects;
}

Effects compute_effects(const Stmt& stmt) {
  Effects effects;
  effects.add_effects(stmt);
  return effects;
}

Effects compute_effects(const Block& block) {
  Effects effects;
  for (const Stmt& stmt : block) effects.add_effects(stmt);
  return effects;
}

std::vector<Var> find_assigned_outer_vars(const Block& block) {
  StorageSet seen_ids = compute_effects(block).declarations;
  std::vector<Var> variables;
  walk_preorder(block, [&](const Stmt& stmt) {
    if (const auto* assign = stmt.as<Assign>(); assign != nullptr && seen_ids.insert(assign->var.get()).second)
      variables.push_back(assign->var);
  });
  return variables;
}

Var find_assigned_var(const Block& block, StorageId storage_id) {
  const std::vector<Var> variables = find_assigned_outer_vars(block);
  return *std::ranges::find(variables, storage_id, [](const Var& var) -> StorageId { return var.get(); });
}

bool reads_any(const Expr& expr, const StorageSet& storage_ids) {
  return has_intersection(compute_effects(expr).reads, storage_ids);
}

bool has_intersection(const StorageSet& a, const StorageSet& b) {
  if (a.size() > b.size()) return has_intersection(b, a);
  return std::ranges::any_of(a, [&](StorageId storage_id) { return b.contains(storage_id); });
}

bool may_conflict(const Effects& a, const Effects& b) {
  const auto constrains_order = [](const Effects& first, const Effects& second) {
    return first.has_jump() || (first.has_io && (second.has_io || second.has_assert)) ||
           has_intersection(first.writes, second.reads) || has_intersection(first.writes, second.writes) ||
           has_intersection(first.declarations, second.reads) || has_intersection(first.declarations, second.writes);
  };
  return constrains_order(a, b) || constrains_order(b, a);
}

}  // namespace kiln::ir
