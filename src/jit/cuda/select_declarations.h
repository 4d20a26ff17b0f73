// Decides which declarations device code needs.
//
// The roots are the kernels, the device variables, and the device functions that other units can call. A kept
// declaration keeps each type, constant and device function whose name it contains. Names are compared without their
// scopes, which also covers uninstantiated templates and the `#if` branches that Clang has skipped.
#pragma once

#include "jit/cuda/declaration_tree.h"
#include "jit/cuda/device_code.h"

namespace kiln::jit {

struct DeclarationSelection {
  std::vector<TokenEdit> edits;
  /// The identifiers in the kept declarations, each `a::b` among them, and `a::` for each `using namespace a`.
  llvm::StringSet<> names;
};

DeclarationSelection select_declarations(const Unit& unit, const TokenLog& log, const DeclarationTree& tree,
                                         clang::Preprocessor& preprocessor, DeviceCompiler compiler,
                                         llvm::StringRef expression);

}  // namespace kiln::jit
