#pragma once

#include "targets/cuda/map_to_threads.h"

namespace kiln::cuda {

/// The maximum memory that one launch allocates for its threads' private arrays.
inline constexpr std::int64_t max_thread_workspace_bytes = std::int64_t{1} << 30;

/// Moves each thread's array whose size has a bound off the device heap: to a local array or, with `uses_workspaces`,
/// to a workspace. Expects flat buffers, and must precede `finish_barriers`.
void place_thread_arrays(LoweredKernel& kernel, bool uses_workspaces);

}  // namespace kiln::cuda
