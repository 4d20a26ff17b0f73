#pragma once

#include "ir/function.h"

namespace kiln::cuda {

ir::Block wrap_integers(const ir::Function& function);

}  // namespace kiln::cuda
