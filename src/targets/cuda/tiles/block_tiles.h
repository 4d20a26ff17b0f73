#pragma once

#include "ir/function.h"
#include "passes/tiles/tile_options.h"
#include "runtime/gpu/architecture.h"

namespace kiln::cuda {

/// The most bytes of one tile that a block's registers hold.
inline constexpr std::int64_t block_register_bytes = 128 << 10;

/// Lowers tiles to nests that a block's threads divide. With `has_grid`, `function` is the body of one block.
std::unique_ptr<passes::CooperativeTileLowering> make_block_tiles(const ir::Function& function,
                                                                  const gpu::Architecture& gpu, bool has_grid);

}  // namespace kiln::cuda
