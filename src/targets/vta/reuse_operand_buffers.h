#pragma once

#include "ir/function.h"

namespace kiln::vta {

ir::Block reuse_operand_buffers(const ir::Function& function);

}  // namespace kiln::vta
