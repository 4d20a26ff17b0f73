#pragma once

#include "ir/function.h"
#include "passes/simd.h"

namespace kiln::passes {

/// Rewrites every access to use one linear index. Rows of local buffers are padded to a multiple of the vector length.
ir::Function flatten_buffers(ir::Function function, Simd simd);

/// Creates a variable for each unknown stride of an array parameter. This is the first step of `flatten_buffers`.
void create_stride_variables(ir::Function& function);

}  // namespace kiln::passes
