#pragma once

#include "ir/function.h"

namespace kiln::cpu {

/// Assigns scratch slots to local buffers. Small constant-size buffers stay on the stack, up to `stack_bytes` in total.
ir::Block plan_buffers(const ir::Function& function, std::int64_t stack_bytes);

}  // namespace kiln::cpu
