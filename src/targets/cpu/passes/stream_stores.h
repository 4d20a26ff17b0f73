#pragma once

#include "ir/function.h"

namespace kiln::cpu {

ir::Block stream_stores(const ir::Function& function);

}  // namespace kiln::cpu
