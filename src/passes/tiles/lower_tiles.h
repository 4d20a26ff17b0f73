#pragma once

#include "ir/function.h"
#include "passes/tiles/tile_options.h"

namespace kiln::passes {

/// Lowers tile operations to scalar loop nests. Expects the result of `values::bufferize`.
ir::Block lower_tiles(const ir::Function& function, const TileOptions& options);

}  // namespace kiln::passes
