#pragma once

#include "ir/function.h"

namespace kiln::schedule {

struct AutoOptions {
  int lane_count;         ///< The number of float32 elements in one vector.
  bool has_grid;          ///< Set if the kernel has a grid, whose blocks already occupy the cores.
  bool preserves_errors;  ///< Whether an unread element must still be computed if computing it could raise an error.
  bool is_gpu_target = false;
};

/// Schedules the canonical `function` for the CPU or a GPU. Loops that are already annotated are not changed.
ir::Block auto_schedule(ir::Function function, const AutoOptions& options);

// The stages of `auto_schedule`, in order. Each is defined in the file of the same name.

ir::Block annotate_independent_loops(const ir::Function& function, const AutoOptions& options);
ir::Block fuse_stages(const ir::Function& function, const AutoOptions& options);
ir::Block sink_sums(const ir::Function& function, const AutoOptions& options);
ir::Block use_matmul(const ir::Function& function, const AutoOptions& options);
ir::Block choose_vectors(const ir::Function& function, const AutoOptions& options);
ir::Block arrange_for_reuse(const ir::Function& function, const AutoOptions& options);
ir::Block choose_threads(const ir::Function& function, const AutoOptions& options);

/// Replaces the last three stages on a GPU.
ir::Block choose_gpu_loops(const ir::Function& function, const AutoOptions& options);

}  // namespace kiln::schedule
