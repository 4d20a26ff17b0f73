#pragma once

#include "ir/function.h"

namespace kiln::passes {

ir::Block shrink_buffers(const ir::Function& function);

}  // namespace kiln::passes
