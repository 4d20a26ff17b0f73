#pragma once

#include "ir/function.h"

namespace kiln::passes {

/// Accumulates 16-bit sums in float32. This is a language rule that changes results, so every target runs the pass.
/// Expects arguments that are the same view to be one buffer.
ir::Block widen_accumulators(const ir::Function& function);

}  // namespace kiln::passes
