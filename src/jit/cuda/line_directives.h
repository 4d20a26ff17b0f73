// Undoes the renumbering of `#line`, so that a message quotes the right line.
#pragma once

#include <llvm/ADT/StringRef.h>

namespace kiln::jit {

/// Returns the physical line of `text` that its `#line` directives number as `line`. If several lines have that number,
/// it returns the last one that has code at `column`.
int find_physical_line(llvm::StringRef text, int line, int column);

}  // namespace kiln::jit
