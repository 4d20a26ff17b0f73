// In a vector loop, merges stores to one element in both branches of an `if`, so that the store needs no mask.
//   if c: y[i] = a                if c: v = a
//   else: y[i] = b          =>    else: v = b
//                                 y[i] = v
#include "targets/cpu/passes/merge_stores.h"

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace kiln::cpu {
namespace {

using namespace ir;

const Store* find_trailing_store(const Block& block) {
  const Store* store = block.empty() ? nullptr : block.back().as<Store>();
  return store != nullptr && !store->destination.mask && !store->has_lane_conflicts ? store : nullptr;
}

Block merge_stores_in_block(const Block& block, bool is_in_vector_loop) {
  Block out;
  for (const Stmt& stmt : block) {
    const bool is_vector = stmt.as<For>() != nullptr && stmt.as<For>()->is_vectorized;
    out.push_back(map_blocks(stmt, [&](const Block& child_block) {
      return merge_stores_in_block(child_block, is_in_vector_loop || is_vector);
    }));
    if (!is_in_vector_loop || stmt.as<If>() == nullptr) continue;
    If branch = *out.back().as<If>();
    const Store* then_store = find_trailing_store(branch.then_block);
    const Store* else_store = find_trailing_store(branch.else_block);
    if (then_store == nullptr || else_store == nullptr ||
        then_store->destination.buffer != else_store->destination.buffer ||
        !are_identical(then_store->destination.indices, else_store->destination.indices) ||
        compute_effects(stmt).has_jump())
      continue;
    const Var selected_value("selected", then_store->value.dtype());
    Store merged_store{then_store->destination, selected_value};
    merged_store.destination.proved_axis_mask &= else_store->destination.proved_axis_mask;
    for (Block* branch_body : {&branch.then_block, &branch.else_block})
      branch_body->back() =
          Stmt(Assign{selected_value, find_trailing_store(*branch_body)->value}, branch_body->back()->loc);
    out.back() = Stmt(Let{selected_value, constant(selected_value.dtype(), 0)}, stmt->loc);
    out.emplace_back(std::move(branch), stmt->loc);
    out.emplace_back(std::move(merged_store), stmt->loc);
  }
  return out;
}

}  // namespace

Block merge_stores(const Function& function) { return merge_stores_in_block(function.body, false); }

}  // namespace kiln::cpu
