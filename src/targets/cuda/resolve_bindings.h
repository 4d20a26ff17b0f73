#pragma once

#include "ir/function.h"

namespace kiln::cuda {

/// Validates the GPU bindings of `function`, which must be canonical. Unless `makes_nests`, vector loops become serial.
ir::Block resolve_bindings(const ir::Function& function, bool makes_nests);

}  // namespace kiln::cuda
