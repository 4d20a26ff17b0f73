//   t[n, m]; t[i, j]   =>   t[m, n]; t[j, i]
#include <algorithm>
#include <ranges>

#include "schedule/primitives.h"
#include "schedule/tensors.h"

namespace kiln::schedule {

using namespace ir;

PrimitiveResult var_reorder(const Block& stmts, const std::vector<int>& axes) {
  Allocate allocation = *stmts[0].as<Allocate>();
  const SourceLoc& loc = stmts[0]->loc;
  const std::string action = fmt::format("reorder the axes of `{}`", allocation.buffer->name);
  const int rank = static_cast<int>(allocation.shape.size());
  if (!std::ranges::is_permutation(axes, std::views::iota(0, rank)))
    reject(loc, action, fmt::format("the order must be a permutation of the axes 0 to {}", rank - 1));
  require_scalar_accesses(stmts, allocation.buffer, loc, action);
  const auto permute_axes = [&](std::vector<Expr>& items) {
    const std::vector<Expr> original_items = items;
    std::ranges::transform(axes, items.begin(), [&](int axis) { return original_items[axis]; });
  };
  Block new_stmts = rewrite_accesses(stmts, allocation.buffer, allocation.shape,
                                     [&](Access& access) { permute_axes(access.indices); });
  permute_axes(allocation.shape);
  new_stmts[0] = Stmt(allocation, loc);
  return {new_stmts};
}

}  // namespace kiln::schedule
