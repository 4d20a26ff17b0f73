// The preprocessed tokens and the `#include` directives of the user's files.
#pragma once

#include <clang/Lex/Token.h>
#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/StringSet.h>

#include "jit/cuda/system_headers.h"

namespace clang {
class Preprocessor;
}

namespace kiln::jit {

/// The bytes [begin, end) of the file at `path`.
struct TextRange {
  llvm::StringRef path;
  unsigned begin = 0, end = 0;
};

/// It refers to the memory of the Clang instance that it was recorded from.
struct TokenLog {
  struct Entry {
    clang::Token token;
    TextRange range;  ///< The token, or the outermost macro invocation that produced it.
  };

  struct Include {
    TextRange range;  ///< The directive, up to the end of the header's name.
    std::string name;
    llvm::StringRef path;  ///< Empty if the header was not found.
  };

  /// Source text that Clang's parser does not see, but another compiler may: a skipped `#if` branch, a pragma, or the
  /// arguments of an empty macro.
  struct HiddenText {
    std::size_t next_token;
    llvm::StringRef text;
  };

  /// Starts to record from `preprocessor`. It skips every missing header, and stores the others in `unit`.
  void attach_to(clang::Preprocessor& preprocessor, Unit& unit);

  /// Removes the entries of each include path that has a test of `__CUDACC_RTC__`, as CUTLASS's has. Such a library
  /// hides its own host code from NVRTC.
  void remove_nvrtc_libraries(const Unit& unit);

  /// Returns the name of the token at `index`, or an empty string if it is not an identifier.
  [[nodiscard]] llvm::StringRef get_identifier(std::size_t index) const;
  [[nodiscard]] bool is_in_nvrtc_library(llvm::StringRef path) const;

  std::vector<Entry> entries;
  std::vector<Include> includes;
  std::vector<HiddenText> hidden_texts;
  llvm::StringSet<> library_names;  ///< The identifiers in the headers of CUDA and of those libraries.

 private:
  std::vector<std::string> nvrtc_library_directories_;
};

/// Replaces the tokens [begin, end) by `text`.
struct TokenEdit {
  std::size_t begin, end;
  std::string text;
};

/// Calls `visit` for each token of `text`, which is not preprocessed.
void for_each_raw_token(llvm::StringRef text, llvm::function_ref<void(const clang::Token&, std::size_t offset)> visit);

}  // namespace kiln::jit
