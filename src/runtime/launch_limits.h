// Checks of CUDA's launch limits, which Kiln enforces for thread kernels on every device.
#pragma once

#include <string>

#include "kiln/launch.h"
#include "support/stated_limits.h"

namespace kiln::runtime {

inline std::int64_t compute_volume(const Extents& extents) { return extents[0] * extents[1] * extents[2]; }

/// Throws LaunchError if the block extents `threads` exceed CUDA's limits.
void check_block(const Extents& threads);
/// Throws LaunchError if the block, grid or shared memory size of `grid` is invalid. `name` is the kernel's name.
void check_thread_grid(const std::string& name, const Grid& grid);
/// Throws LaunchError if `dynamic_bytes` is negative, or if `static_bytes + dynamic_bytes` exceeds `max_bytes`.
void check_shared_bytes(std::int64_t static_bytes, std::int64_t dynamic_bytes,
                        std::int64_t max_bytes = limits::max_shared_bytes);

/// Returns the maximum number of blocks with extents `threads` in a kernel that synchronizes the grid.
std::int64_t compute_max_resident_blocks(const Extents& threads);
/// Throws LaunchError if `grid` has more than `max_block_count` blocks.
void check_resident_blocks(const Grid& grid, std::int64_t max_block_count);

}  // namespace kiln::runtime
