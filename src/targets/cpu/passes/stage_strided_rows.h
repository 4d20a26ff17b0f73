#pragma once

#include "ir/function.h"

namespace kiln::cpu {

/// Expects `distribute_threads` to have selected the loops that run on `thread_count` cores.
ir::Block stage_strided_rows(const ir::Function& function, int thread_count);

}  // namespace kiln::cpu
