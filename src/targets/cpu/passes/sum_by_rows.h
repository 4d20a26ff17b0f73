#pragma once

#include "ir/function.h"

namespace kiln::cpu {

/// Rewrites column reductions to read by rows. One loop may be distributed across `thread_count` threads.
ir::Block sum_by_rows(const ir::Function& function, int thread_count);

}  // namespace kiln::cpu
