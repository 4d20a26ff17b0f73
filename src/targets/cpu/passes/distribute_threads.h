#pragma once

#include "ir/function.h"

namespace kiln::cpu {

/// Parallelizes `function` across `thread_count` cores. `grid_rank` comes from the launch's `runtime::Variant`.
ir::Block distribute_threads(const ir::Function& function, int grid_rank, int thread_count);

}  // namespace kiln::cpu
