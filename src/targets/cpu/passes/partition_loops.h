#pragma once

#include "ir/function.h"

namespace kiln::cpu {

ir::Block partition_loops(const ir::Function& function);

}  // namespace kiln::cpu
