// Prints a lowered function as C++ that depends only on the prelude.
#pragma once

#include "ir/function.h"
#include "runtime/site.h"

namespace kiln::codegen {

struct CppSource {
  std::string text;
  std::string entry;  ///< The symbol of an `abi::Entry`.
  std::vector<runtime::Site> sites;
};

/// Prints `function`, whose buffers must be flattened and planned, and whose only tiles must be vectors.
CppSource print_cpp(const ir::Function& function);

}  // namespace kiln::codegen
