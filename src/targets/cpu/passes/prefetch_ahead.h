#pragma once

#include "ir/function.h"

namespace kiln::cpu {

ir::Block prefetch_ahead(const ir::Function& function, bool exceeds_caches);

}  // namespace kiln::cpu
