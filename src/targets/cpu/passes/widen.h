// Rewrites the body of a vector loop for one vector of iterations. A vector is a tile with one axis of constant extent.
#pragma once

#include <map>

#include "ir/effects.h"
#include "ir/stmt.h"

namespace kiln::cpu {

/// One vector of iterations of a vector loop: lane `k` runs the iteration `first_index + k`.
/// For example, the last vector of `for i in range(10)` with 8 lanes has `first_index` 8, and `active_mask` selects
/// lanes 0 and 1.
struct LaneContext {
  ir::Var index;
  int lane_count;
  ir::Expr first_index;  ///< The index of lane 0.
  ir::Expr active_mask;  ///< Optional: the lanes within the loop's range. Lane 0 is always active.
                         /// The conditions whose value is known in all lanes, each with that value.
  std::map<ir::Expr, ir::Expr, ir::ExprOrder> known_conditions;
  /// For each reduction variable, the vector of partial results. A variable with no entry is a prefix sum.
  std::map<ir::StorageId, ir::Var> partials;
  int lane_offset = 0;  ///< The total lane count of the preceding vectors in the same unrolled iteration.
};

/// Returns the vector form of `body`, whose effects are `effects`. Expects flattened buffers.
ir::Block widen_block(const ir::Block& body, const ir::Effects& effects, const LaneContext& lanes);

/// Returns the mask of the lanes where `first_index + lane < end`.
ir::Expr make_lanes_below_mask(const ir::Expr& first_index, const ir::Expr& end, int lane_count);

}  // namespace kiln::cpu
