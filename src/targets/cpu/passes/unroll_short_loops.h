#pragma once

#include "ir/function.h"

namespace kiln::cpu {

ir::Block unroll_short_loops(const ir::Function& function);

}  // namespace kiln::cpu
