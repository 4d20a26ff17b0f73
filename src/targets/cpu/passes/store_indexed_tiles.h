#pragma once

#include "ir/function.h"

namespace kiln::cpu {

ir::Block store_indexed_tiles(const ir::Function& function);

}  // namespace kiln::cpu
