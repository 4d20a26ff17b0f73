#pragma once

#include "ir/function.h"

namespace kiln::passes {

/// The maximum number of float32 values in a partial sum before it is flushed. It keeps the relative error below 4e-6.
inline constexpr std::int64_t max_summands = 128;

/// Returns statements that add `partial` to `carry` and store the rounding error in `partial`, so that the sum of the
/// two is unchanged. Each argument is a variable or a load.
ir::Block flush_partial_sum(const ir::Expr& carry, const ir::Expr& partial_sum, const SourceLoc& loc);

/// Blocks the float32 sums of `function`. If `skips_vector_loops` is set, `vectorize_loops` handles vector loops.
ir::Block block_sums(const ir::Function& function, bool skips_vector_loops);

}  // namespace kiln::passes
