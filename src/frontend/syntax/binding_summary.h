// A token-level summary of the names that a top-level statement binds. The statement may be arbitrary Python.
#pragma once

#include <set>
#include <span>

#include "frontend/syntax/lexer.h"

namespace kiln::syntax {

struct BindingSummary {
  std::size_t token_count = 0;  ///< Includes the statement's decorators and blocks.
  bool is_definition = false;
  bool is_kernel = false;  ///< A definition that is decorated with `jit`.
  bool binds_any_name = false;
  bool has_brackets = false;
  std::set<std::string> bound_names, global_names, mentioned_names;
};

/// Summarizes the first statement in `tokens`, which must extend to the end of the file.
BindingSummary summarize_bindings(std::span<const Token> tokens);

}  // namespace kiln::syntax
