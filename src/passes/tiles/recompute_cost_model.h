// Decides whether a tile is cheaper to recompute at each use than to store.
#pragma once

#include "passes/tiles/loop_nest_builder.h"
#include "passes/tiles/tile_options.h"
#include "values/bufferize.h"

namespace kiln::passes {

class RecomputeCostModel final : public values::RecomputePolicy {
 public:
  RecomputeCostModel(const ir::Function& function, const TileOptions& options)
      : builder_(function, options.simd), cooperative_lowering_(options.cooperative_lowering) {}

  bool should_recompute(const values::RecomputeCandidate& candidate) override;

 private:
  /// The size of an expression after its recomputed operands are inlined.
  struct TreeSize {
    int depth, node_count;
  };

  [[nodiscard]] ir::Expr get_elementwise_part(const ir::Expr& expr) const;

  LoopNestBuilder builder_;
  const CooperativeTileLowering* cooperative_lowering_;
  std::unordered_map<ir::StorageId, TreeSize> tree_sizes_;
};

}  // namespace kiln::passes
