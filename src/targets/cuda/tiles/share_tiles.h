#pragma once

#include "kiln/launch.h"
#include "targets/cuda/tiles/plan.h"

namespace kiln::cuda {

struct SharedOut {
  ir::Block body;
  std::optional<Extents> threads;  ///< Of a block, unless there were no nests.
  int cluster = 1;
};

/// Turns each nest into what one thread does for it, and gives each tile its place in registers or shared memory.
SharedOut share_tiles(const ir::Function& function, const gpu::Architecture& gpu, bool has_grid, int largest_cluster);

}  // namespace kiln::cuda
