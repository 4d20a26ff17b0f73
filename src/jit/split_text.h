#pragma once

#include <llvm/ADT/StringExtras.h>

namespace kiln::jit {

/// Wraps `llvm::split` with an annotation that makes Clang warn if the result outlives a temporary `text`.
inline auto split_text(llvm::StringRef text LLVM_LIFETIME_BOUND, char separator) {
  return llvm::split(text, separator);
}

}  // namespace kiln::jit
