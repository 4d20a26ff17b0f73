#pragma once

#include "ir/function.h"

namespace kiln::cuda {

/// Makes the kernel run one slice of a larger grid. Appends six scalar parameters: the extents of the whole grid, and
/// then the index of the slice's first block. Expects that no loop has been mapped to blocks.
ir::Function slice_grid(ir::Function function);

}  // namespace kiln::cuda
