#pragma once

#include "values/form.h"

namespace kiln::values {

/// Converts `function` from source IR to the value form.
Function build_values(const ir::Function& function);

}  // namespace kiln::values
