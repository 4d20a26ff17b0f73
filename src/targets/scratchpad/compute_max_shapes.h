#pragma once

#include <unordered_map>

#include "ir/effects.h"
#include "ir/function.h"
#include "kiln/launch.h"

namespace kiln::scratchpad {

using ShapeMap = std::unordered_map<ir::StorageId, std::vector<std::int64_t>>;

/// Returns an upper bound on the shape of each local buffer that the launch can reach. If `is_optimistic` is set,
/// computed slice bounds are assumed non-negative, so sizes must be checked later. Throws CompileError for an unbounded
/// extent.
ShapeMap compute_max_shapes(ir::Function function, const Grid& grid, Arguments arguments, bool is_optimistic);

}  // namespace kiln::scratchpad
