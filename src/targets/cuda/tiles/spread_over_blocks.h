#pragma once

#include "ir/function.h"

namespace kiln::cuda {

/// For a function that is launched with no grid: binds its large nests, and the free loops around nests, to blocks.
ir::Block spread_over_blocks(const ir::Function& function);

}  // namespace kiln::cuda
