// The tokenizer for Python source.
#pragma once

#include <vector>

#include "kiln/source.h"
#include "support/diagnostic.h"

namespace kiln::syntax {

struct Token {
  enum class Kind : std::uint8_t {
    Name,
    Number,
    String,       ///< A string literal, with its escape sequences decoded.
    FormatStart,  ///< An f-string: strings and `{` tokens `}` follow, up to the FormatEnd.
    FormatEnd,
    Operator,
    Newline,
    Indent,
    Dedent,
    End,
  };
  Kind kind;
  std::string text;
  std::size_t offset;
  std::string label;  ///< From a `#! label:` comment just before this token's line.
};

/// Returns `source` as a file with no byte-order mark and with every line ending in "\n".
std::shared_ptr<const SourceFile> make_source_file(SourceText source);

/// Returns the tokens of `file`. Indentation is relative to that of the first line.
std::vector<Token> tokenize_file(const std::shared_ptr<const SourceFile>& file);

}  // namespace kiln::syntax
