#pragma once

#include <string>

#include "values/form.h"

namespace kiln::values {

/// Prints `function` as kernel language, extended as in the example of values/form.h. The text cannot be parsed.
std::string to_string(const Function& function);

}  // namespace kiln::values
