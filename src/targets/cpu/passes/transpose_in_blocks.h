#pragma once

#include "ir/function.h"

namespace kiln::cpu {

ir::Block transpose_in_blocks(const ir::Function& function, bool exceeds_caches);

}  // namespace kiln::cpu
