#pragma once

#include "ir/function.h"

namespace kiln::ir {

/// Throws an internal error that names `pass_name` and the invalid node, unless all of these hold:
///  - every variable and buffer is declared once, before its uses and in scope;
///  - every access has one int64 index for each axis of its buffer, and a bool mask;
///  - a bound, assigned or stored value has the dtype and rank of its destination, and literal extents are equal;
///  - loop bounds are int64 scalars, conditions are bool, and `break` and `continue` are inside a loop.
/// `make_expr` checks the dtypes of operands earlier.
void verify_function(const Function& function, std::string_view pass_name);

}  // namespace kiln::ir
