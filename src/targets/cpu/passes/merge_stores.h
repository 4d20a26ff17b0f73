#pragma once

#include "ir/function.h"

namespace kiln::cpu {

ir::Block merge_stores(const ir::Function& function);

}  // namespace kiln::cpu
