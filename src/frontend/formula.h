// Evaluation of a single kernel-language expression outside any kernel.
#pragma once

#include <map>

#include "frontend/semantics/value.h"

namespace kiln::frontend {

struct Formula {
  NumericValue value;
  ir::Block prologue;  ///< Definitions and checks that must run before `value`.
};

/// Evaluates `text`, which may refer to `kiln` and `names`. Throws CompileError unless the result is a scalar.
Formula evaluate_formula(const std::string& text, const std::map<std::string, Value>& names);

/// Returns a view of the entire `buffer`, for use as an entry of `names`.
View make_full_view(const ir::Buffer& buffer, const ir::Shape& shape);

}  // namespace kiln::frontend
