// Stores a tile in a buffer if later loops read it element by element, so that those loops can be scheduled.
//   t = x * 2; for i: y[i] = t[i]   =>   t: Var[n]; t[:] = x * 2; for i: y[i] = t[i]
#include "targets/cpu/passes/store_indexed_tiles.h"

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/strided_slice.h"
#include "ir/traverse.h"

namespace kiln::cpu {
namespace {

using namespace ir;

const Slice* as_element(const Expr& expr) { return expr.is_tile() ? nullptr : expr.as<Slice>(); }

struct IndexedTileStorer final : Rewriter {
  StorageSet assigned_variables, indexed_tiles;
  std::unordered_map<StorageId, Buffer> tile_buffers;

  explicit IndexedTileStorer(const Block& body) : assigned_variables(compute_effects(body).writes) {
    walk_preorder(body, [&](const Stmt& stmt) {
      const auto* loop = stmt.as<For>();
      if (loop == nullptr) return;
      const StorageSet loop_locals = compute_effects(stmt).declarations;
      walk_exprs(loop->body, [&](const Expr& expr) {
        const Slice* node = as_element(expr);
        if (node != nullptr && node->tile.is_tile() && !loop_locals.contains(node->tile.get()) &&
            reads_any(expr, loop_locals))
          indexed_tiles.insert(node->tile.get());
      });
    });
  }

  Expr visit_expr(const Expr& expr) override {
    const Slice* node = as_element(expr);
    if (node == nullptr || !tile_buffers.contains(node->tile.get())) return rebuild_node(expr);
    return rebuild_node(load(tile_buffers.at(node->tile.get()), node->strided_slice.origin));
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    const auto* let = stmt.as<Let>();
    if (let == nullptr || !indexed_tiles.contains(let->var.get()) || assigned_variables.contains(let->var.get()))
      return out.push_back(rebuild_node(stmt));
    const Expr value = visit_expr(let->value);
    const Region region{make_buffer(let->var.name(), value.dtype()), make_full_slice(value.shape()), stmt->loc};
    out.emplace_back(Allocate{region.buffer, value.shape(), false}, stmt->loc);
    out.emplace_back(CopyOut{region, {}, value}, stmt->loc);
    tile_buffers[let->var.get()] = region.buffer;
    add_replacement(let->var, read_region(region));
  }
};

}  // namespace

Block store_indexed_tiles(const Function& function) {
  return IndexedTileStorer(function.body).visit_block(function.body);
}

}  // namespace kiln::cpu
