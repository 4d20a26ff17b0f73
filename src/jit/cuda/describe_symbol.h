// Converts Clang's declarations to `UnitSymbol` records.
#pragma once

#include <functional>

#include "jit/cuda/unit.h"

namespace clang {
class SourceLocation;
class ValueDecl;
}  // namespace clang

namespace kiln::jit {

/// Returns the symbol for `declaration`, with every field set except the mangled name and the linkage.
UnitSymbol describe_symbol(const clang::ValueDecl& declaration,
                           const std::function<SourceLoc(clang::SourceLocation)>& to_source_loc);

}  // namespace kiln::jit
