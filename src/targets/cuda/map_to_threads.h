#pragma once

#include "targets/cuda/geometry.h"

namespace kiln::cuda {

/// The program of one thread, with its launch configuration. The expressions are in terms of its parameters and its
/// grid.
struct LoweredKernel {
  ir::Function function;
  Extents threads{1, 1, 1};
  std::optional<std::array<ir::Expr, 3>> blocks;  ///< Nullopt if the launch uses the caller's grid.
  /// The dtype and element count of each workspace that the launch must allocate. They are the last parameters.
  std::vector<std::pair<DType, ir::Expr>> workspaces;
  int cluster_size = 1;             ///< The number of hardware blocks along x per logical block.
  bool has_grid_barrier = false;    ///< If so, the last workspace holds the barrier's state, and starts at zero.
  ir::Expr thread_workspace_bytes;  ///< The workspace bytes per block for its threads' private arrays, or null.
};

struct MapOptions {
  bool has_grid;  ///< Whether the body is the program of one block, so that loops can be bound only to threads.
  std::optional<Extents> threads;
  std::int64_t shared_bytes;
  bool is_clustered;  ///< Whether the threads span several blocks, and so have no common shared memory.
};

/// Lowers `function`, which must have resolved bindings and flat buffers, to the program of one thread. Returns nullopt
/// if the threads of a cooperative region would need memory of unknown size.
std::optional<LoweredKernel> map_to_threads(ir::Function function, const MapOptions& options);

}  // namespace kiln::cuda
