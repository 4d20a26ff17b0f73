#include "analysis/updates.h"

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace kiln::analysis {
namespace {

using namespace ir;

/// Removes `target` from `value`, a chain of one operation, and returns that operation and the remaining operand.
std::optional<Update> extract_update(const Expr& value, const Expr& target) {
  const auto* node = value.as<Apply>();
  if (node == nullptr) return std::nullopt;
  const Op op = node->op == Op::Sub ? Op::Add : node->op;
  if (op != Op::Add && op != Op::Mul && op != Op::Min && op != Op::Max && op != Op::And && op != Op::Or)
    return std::nullopt;
  for (int side = 0; side < (node->op == Op::Sub ? 1 : 2); ++side) {
    const Expr& other_operand = node->operands[1 - side];
    if (are_identical(node->operands[side], target))
      return Update{op, node->op == Op::Sub ? apply(Op::Neg, {other_operand}) : other_operand};
    const auto inner_update = extract_update(node->operands[side], target);
    if (inner_update && inner_update->op == op)
      return Update{op, apply(node->op, {inner_update->operand, other_operand})};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Update> match_update(const Stmt& stmt) {
  const auto* assign = stmt.as<Assign>();
  const auto* store = stmt.as<Store>();
  if (assign == nullptr && (store == nullptr || store->destination.mask)) return std::nullopt;
  const Expr target = assign != nullptr ? Expr(assign->var) : make_expr(Load{store->destination, {}});
  if (target.is_tile() || is_half(target.dtype())) return std::nullopt;
  const StorageSet target_storage{assign != nullptr ? StorageId(target.get())
                                                    : get_root_buffer(store->destination.buffer)};
  auto update = extract_update(assign != nullptr ? assign->value : store->value, target);
  bool rereads_target = update && reads_any(update->operand, target_storage);
  for_each_operand(target, [&](const Expr& index_expr) { rereads_target |= reads_any(index_expr, target_storage); });
  return rereads_target ? std::nullopt : update;
}

std::optional<Update> match_folded_update(const Assign& assign) {
  if (are_identical(assign.value, assign.var)) return std::nullopt;
  // Constant folding has eliminated the variable, as in `v * 0` and `v | True`.
  if (const auto constant_value = as_int(assign.value))
    return Update{assign.var.dtype() != DType::Bool ? Op::Mul : (*constant_value != 0 ? Op::Or : Op::And),
                  assign.value};
  auto update = extract_update(assign.value, assign.var);
  check_invariant(update.has_value(), "a loop changes a variable that it does not reduce");
  return update;
}

std::optional<Atomic> to_atomic(const Update& update, const Access& target) {
  const auto [op, operand] = update;
  if ((op != Op::Add && op != Op::Min && op != Op::Max) || operand.dtype() == DType::Bool) return std::nullopt;
  const AtomicOp atomic_op = op == Op::Add ? AtomicOp::Add : op == Op::Min ? AtomicOp::Min : AtomicOp::Max;
  return Atomic{atomic_op, Var("old", operand.dtype()), target, operand};
}

}  // namespace kiln::analysis
