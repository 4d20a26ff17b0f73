// Threads that do not communicate form a parallel loop, which can be vectorized across the threads or within each.
#pragma once

#include "ir/function.h"
#include "runtime/signature.h"

namespace kiln::cpu {

/// Returns whether vectorizing the loops within each thread needs fewer gathers and scatters. Expects no `Invoke`.
bool should_vectorize_within_threads(const ir::Function& function, const runtime::Variant& variant);

/// Returns `function` with each thread run as a block. Four parameters are appended: the three extents of the original
/// block, and its dynamic shared memory bytes.
ir::Function convert_threads_to_blocks(ir::Function function);

}  // namespace kiln::cpu
