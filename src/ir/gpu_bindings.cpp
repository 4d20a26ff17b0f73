#include "ir/gpu_bindings.h"

#include "ir/traverse.h"

namespace kiln::ir {

Axes get_bound_axis(const For& loop) {
  return loop.binding > Binding::Cpu ? Axes().set(static_cast<int>(loop.binding) - static_cast<int>(Binding::BlockX))
                                     : Axes();
}

Axes collect_bound_axes(const Block& block) {
  Axes axes;
  walk_preorder(
      block, [&](const Stmt& stmt) { axes |= stmt.as<For>() != nullptr ? get_bound_axis(*stmt.as<For>()) : Axes(); });
  return axes;
}

Block remove_bindings(const Block& block, const StorageSet& loops) {
  Block out;
  for (const Stmt& stmt : block) {
    out.push_back(map_blocks(stmt, [&](const Block& inner_block) { return remove_bindings(inner_block, loops); }));
    const auto* loop = out.back().as<For>();
    if (loop == nullptr || get_bound_axis(*loop).none() || (!loops.empty() && !loops.contains(loop->index.get())))
      continue;
    For unbound_loop = *loop;
    unbound_loop.binding = Binding::None;
    out.back() = Stmt(std::move(unbound_loop), stmt->loc);
  }
  return out;
}

}  // namespace kiln::ir
