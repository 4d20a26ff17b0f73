// A tile is recomputed if it is a view, is used once, or is cheap. A slice of a tensor is therefore read in place.
#include "passes/tiles/recompute_cost_model.h"

#include "analysis/work.h"
#include "ir/build.h"
#include "ir/strided_slice.h"
#include "ir/traverse.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// The cost limit for recomputing a tile that does not fit in the registers of a thread block.
constexpr int max_cost_without_registers = 64;
/// These two limits bound the size of the body of one nest.
constexpr int max_depth = 24;
constexpr int max_inline_node_count = 64;

Expr read_from_temporary(const Expr& tile) {
  return read_region({make_buffer("", tile.dtype()), make_full_slice(tile.shape())});
}

}  // namespace

/// Returns the part of `expr` that each use evaluates after lowering has computed the other parts into temporaries.
Expr RecomputeCostModel::get_elementwise_part(const Expr& expr) const {
  if (!expr.is_tile())
    return reads_memory(expr) || analysis::estimate_instruction_count(expr) > 0 ? Var("", expr.dtype()) : expr;
  if (builder_.recomputed_tiles.contains(expr.get())) return expr;
  if (expr.as<Variable>() != nullptr || !values::is_elementwise(fuse_matmul_accumulator(expr)))
    return read_from_temporary(expr);
  Expr result = map_operands(expr, [&](const Expr& operand) { return get_elementwise_part(operand); });
  const auto* slice = result.as<Slice>();
  if (slice == nullptr || !builder_.should_store_source(*slice)) return result;
  return make_expr(Slice{read_from_temporary(slice->tile), slice->strided_slice});
}

bool RecomputeCostModel::should_recompute(const values::RecomputeCandidate& candidate) {
  const auto& [value, definition] = candidate.definition;
  // A matmul accumulates in its own storage.
  if (fuse_matmul_accumulator(definition).as<Matmul>() != nullptr) return false;
  RecomputedTile tile = builder_.describe_recomputed(get_elementwise_part(definition));
  TreeSize size{1, tile.value->node_count};
  walk_preorder(tile.value, [&](const Expr& subexpr) {
    const auto operand = tree_sizes_.find(subexpr.get());
    if (operand == tree_sizes_.end()) return;
    size = {std::max(size.depth, operand->second.depth + 1), size.node_count + operand->second.node_count};
  });
  const bool is_small = size.node_count <= max_inline_node_count;
  // A nest does not bind a zero-cost tile to a variable, so each use would duplicate its whole expression tree.
  if (tile.cost == 0 && !is_small) tile.cost = LoopNestBuilder::max_recompute_cost + 1;

  const int use_count = candidate.use_count;
  const bool is_used_in_loop = candidate.is_used_in_inner_loop;
  const bool is_zero_cost = tile.cost == 0 || (tile.cost == 1 && builder_.as_region(tile.value));
  bool is_cheaper =
      is_zero_cost ||
      (!is_used_in_loop && (use_count == 1 || (use_count > 1 && tile.cost <= LoopNestBuilder::max_recompute_cost)));
  // On a GPU, a second load of a tile is not cached, and a tile that does not fit in registers cannot be stored.
  const auto is_in_thread = [](const For* loop) { return is_per_thread(*loop); };
  if (cooperative_lowering_ != nullptr && (use_count > 1 || is_used_in_loop) &&
      std::ranges::none_of(candidate.enclosing_loops, is_in_thread)) {
    is_cheaper = cooperative_lowering_->can_store(value)
                     ? is_cheaper && !builder_.has_argument(tile.reads)
                     : is_cheaper || (!is_used_in_loop && tile.cost <= max_cost_without_registers && is_small);
  }
  if (!is_cheaper || size.depth > max_depth) return false;
  tree_sizes_[value.get()] = {size.depth, std::min(size.node_count, max_inline_node_count + 1)};
  builder_.recomputed_tiles.emplace(value.get(), std::move(tile));
  return true;
}

}  // namespace kiln::passes
