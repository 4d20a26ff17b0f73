// A value shares the variable of the loop argument or branch result that receives it, unless their classes interfere:
// a member of one is live where a member of the other is defined. Interfering values are copied at the region exit.
// Inner loops and branches are coalesced first, since their copies would run more often.
//
// In single assignment it is enough to test a definition against the nearest member that dominates it (Boissinot et
// al., "Revisiting out-of-SSA translation for correctness, code quality, and efficiency", 2009).
#include "values/storage_classes.h"

#include <algorithm>
#include <ranges>

#include "ir/traverse.h"

namespace kiln::values {
namespace {

using ir::Expr;
using ir::Var;

bool has_interference(const ValueInfo& value, const StorageClass& other_class) {
  const int position = value.definition.position;
  const int end = Liveness::find_live_range_end(value);
  const auto first_later_member = other_class.members.lower_bound(position);
  for (auto later_member = first_later_member; later_member != other_class.members.end() && later_member->first <= end;
       ++later_member) {
    if (later_member->first == position || Liveness::is_live_after(value, later_member->second->definition))
      return true;
  }
  for (auto earlier_member = std::reverse_iterator(first_later_member); earlier_member != other_class.members.rend();
       ++earlier_member) {
    if (position <= earlier_member->second->definition.scope->end)
      return Liveness::is_live_after(*earlier_member->second, value.definition);
  }
  return false;
}

/// Returns the operands of `definition` that have its name and type, such as `total` in `total = total + x`.
std::vector<Expr> find_previous_values(const Define& definition) {
  std::vector<Expr> previous_values;
  const Var& value = definition.value;
  walk_preorder(definition.expr, [&](const Expr& subexpr) {
    const auto* variable = subexpr.as<ir::Variable>();
    if (variable != nullptr && variable->name == value.name() && subexpr.dtype() == value.dtype() &&
        are_identical(subexpr.shape(), value.shape()))
      previous_values.push_back(subexpr);
  });
  return previous_values;
}

}  // namespace

StorageClasses::StorageClasses(const Function& function, const Liveness& liveness, const ir::StorageSet& recomputed_ids)
    : liveness_(liveness), recomputed_ids_(recomputed_ids) {
  // Create the classes of all loops and branches first, so that an inner class can merge with an outer one.
  for (const ValueInfo& info : liveness.get_values()) {
    if (info.instruction == nullptr || class_by_value_.contains(info.value.get())) continue;
    if (std::holds_alternative<Branch>(info.instruction->kind)) add_class(info.value);
    const auto* loop = std::get_if<Loop>(&info.instruction->kind);
    if (loop == nullptr || loop->carried_values.empty() || loop->carried_values[0].argument.get() != info.value.get())
      continue;
    for (const CarriedValue& carried : loop->carried_values) {
      StorageClass& storage = add_class(carried.argument);
      const ValueInfo& result = liveness.get_info(carried.result);
      storage.members.emplace(result.definition.position, &result);
      class_by_value_[carried.result.get()] = &storage;
    }
  }
  merge_transfers(function.body, {}, {});
  merge_updates();
}

const StorageClass* StorageClasses::find_class(const Expr& value) const {
  const auto it = class_by_value_.find(value.get());
  return it != class_by_value_.end() ? it->second : nullptr;
}

StorageClass& StorageClasses::add_class(const Var& value) {
  const ValueInfo& info = liveness_.get_info(value);
  StorageClass& storage = classes_.emplace_back(StorageClass{{{info.definition.position, &info}}, value});
  class_by_value_[value.get()] = &storage;
  return storage;
}

/// Returns whether `value`, which has no class yet, may be added to one.
bool StorageClasses::can_join(const ValueInfo& value) const {
  const Define* definition = value.as_define();
  if (definition == nullptr || recomputed_ids_.contains(value.value.get())) return false;
  // Bounds and dependences are proved only of indices that are never assigned.
  const bool may_be_index = value.value.dtype() == DType::Int64 && !value.value.is_tile() && value.uses.size() > 1;
  return !may_be_index || definition->expr.as<ir::Literal>() != nullptr || !find_previous_values(*definition).empty();
}

void StorageClasses::try_merge(const Var& receiver, const Expr& operand) {
  StorageClass* larger_class = class_by_value_.at(receiver.get());
  if (!class_by_value_.contains(operand.get())) {
    const ValueInfo& info = liveness_.get_info(operand);
    if (!can_join(info) || has_interference(info, *larger_class)) return;
    larger_class->members.emplace(info.definition.position, &info);
    class_by_value_[operand.get()] = larger_class;
    return;
  }
  StorageClass* smaller_class = class_by_value_.at(operand.get());
  if (smaller_class == larger_class) return;
  const Var representative = larger_class->representative;
  if (smaller_class->members.size() > larger_class->members.size()) std::swap(smaller_class, larger_class);
  const auto has_conflict = [&](const auto& member) { return has_interference(*member.second, *larger_class); };
  if (std::ranges::any_of(smaller_class->members, has_conflict)) return;
  for (const ValueInfo* member : std::views::values(smaller_class->members))
    class_by_value_[member->value.get()] = larger_class;
  larger_class->members.merge(smaller_class->members);
  larger_class->representative = representative;
}

void StorageClasses::merge_transfers(const Region& region, const std::vector<Var>& receivers,
                                     const std::vector<Var>& loop_arguments) {
  for (const Instruction& instruction : region.instructions) {
    if (const auto* branch = std::get_if<Branch>(&instruction.kind)) {
      merge_transfers(branch->then_region, branch->results, loop_arguments);
      merge_transfers(branch->else_region, branch->results, loop_arguments);
    } else if (const auto* loop = std::get_if<Loop>(&instruction.kind)) {
      std::vector<Var> arguments;
      for (const CarriedValue& carried : loop->carried_values) arguments.push_back(carried.argument);
      merge_transfers(loop->body, arguments, arguments);
      for (const CarriedValue& carried : loop->carried_values) try_merge(carried.argument, carried.initial_value);
    }
  }
  const Exit& exit = region.exit;
  for (std::size_t i = 0; i < exit.operands.size(); ++i)
    try_merge((exit.jump ? loop_arguments : receivers)[i], exit.operands[i]);
}

/// Coalesces each chain of updates into one variable, since reduction detection matches only in-place updates.
void StorageClasses::merge_updates() {
  for (const ValueInfo& info : std::views::reverse(liveness_.get_values())) {
    if (info.as_define() == nullptr || !class_by_value_.contains(info.value.get())) continue;
    for (const Expr& previous_value : find_previous_values(*info.as_define())) {
      if (liveness_.get_info(previous_value).definition.scope->loop_depth > 0) try_merge(info.value, previous_value);
    }
  }
}

}  // namespace kiln::values
