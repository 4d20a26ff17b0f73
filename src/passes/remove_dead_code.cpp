// Removes variables and local buffers that no output depends on, and the loops and branches that become empty.
// Expects bounds checks to be explicit assertions, since it removes loads.
#include "passes/remove_dead_code.h"

#include <unordered_map>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace kiln::passes {
namespace {

using namespace ir;

bool has_side_effects(const Expr& expr) {
  return contains(expr, [](const Expr& subexpr) {
    return subexpr.as<Call>() != nullptr &&
           get_intrinsic_info(subexpr.as<Call>()->intrinsic).effect == IntrinsicEffect::SideEffects;
  });
}

/// Returns the variable or buffer that `stmt` defines or writes, or null if `stmt` has other side effects.
StorageId get_written_storage(const Stmt& stmt) {
  if (const auto* let = stmt.as<Let>()) return has_side_effects(let->value) ? nullptr : let->var.get();
  if (const auto* assign = stmt.as<Assign>()) return has_side_effects(assign->value) ? nullptr : assign->var.get();
  if (const auto* store = stmt.as<Store>()) return get_root_buffer(store->destination.buffer);
  const Buffer buffer = get_declared_buffer(stmt).first;
  return buffer ? get_root_buffer(buffer) : nullptr;
}

StorageSet find_live_storage(const Function& function) {
  std::unordered_map<StorageId, std::vector<StorageId>> dependencies;
  for (const Param& param : function.params) {
    if (const auto* array = param.as_array()) dependencies[nullptr].push_back(array->buffer.get());
  }
  walk_preorder(function.body, [&](const Stmt& stmt) {
    Effects effects;
    for_each_operand(stmt, [&](const Expr& operand) { effects.add_effects(operand); });
    if (const auto* atomic = stmt.as<Atomic>()) effects.reads.insert(get_root_buffer(atomic->destination.buffer));
    auto& stmt_dependencies = dependencies[get_written_storage(stmt)];
    stmt_dependencies.insert(stmt_dependencies.end(), effects.reads.begin(), effects.reads.end());
  });
  StorageSet live_storage;
  for (std::vector<StorageId> worklist{nullptr}; !worklist.empty();) {
    const StorageId storage_id = worklist.back();
    worklist.pop_back();
    if (live_storage.insert(storage_id).second)
      worklist.insert(worklist.end(), dependencies[storage_id].begin(), dependencies[storage_id].end());
  }
  return live_storage;
}

Block remove_dead_statements(const Block& block, const StorageSet& live_storage) {
  Block out;
  for (const Stmt& stmt : block) {
    if (!live_storage.contains(get_written_storage(stmt))) continue;
    const Stmt pruned_stmt =
        map_blocks(stmt, [&](const Block& child_block) { return remove_dead_statements(child_block, live_storage); });
    if (const auto* loop = pruned_stmt.as<For>(); loop != nullptr && loop->body.empty()) continue;
    if (const auto* branch = pruned_stmt.as<If>();
        branch != nullptr && branch->then_block.empty() && branch->else_block.empty())
      continue;
    if (const auto* store = pruned_stmt.as<Store>(); store != nullptr && is_int(store->destination.mask, 0)) continue;
    out.push_back(pruned_stmt);
  }
  return out;
}

}  // namespace

Block remove_dead_code(const Function& function) {
  return remove_dead_statements(function.body, find_live_storage(function));
}

}  // namespace kiln::passes
