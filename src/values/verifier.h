#pragma once

#include "values/form.h"

namespace kiln::values {

/// Throws an internal error that names `pass_name` and the invalid node, unless all of these hold:
///  - every value is defined once, and is used only after that, within the region that defines it;
///  - the extents of a value are visible where it is defined;
///  - a definition has the dtype and rank of its value;
///  - an exit has one operand for each value that receives it, of the same dtype and shape, as has a loop's entry;
///  - `break` and `continue` are inside a loop, and a condition is a bool scalar;
///  - an effect neither binds nor assigns a variable, has no blocks, and is not a jump.
void verify_function(const Function& function, std::string_view pass_name);

}  // namespace kiln::values
