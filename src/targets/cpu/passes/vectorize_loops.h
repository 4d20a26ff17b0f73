#pragma once

#include "ir/function.h"
#include "passes/simd.h"

namespace kiln::cpu {

ir::Block vectorize_loops(const ir::Function& function, passes::Simd simd);

}  // namespace kiln::cpu
