#pragma once

#include "ir/function.h"

namespace kiln::vta {

/// Inlines scalar variables into their uses, and removes zero-initialization that is never observed.
ir::Block inline_scalars(const ir::Function& function);

}  // namespace kiln::vta
