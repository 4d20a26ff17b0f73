// Python's operators on any values: numbers and tiles, but also lists, strings, dtypes and None.
#pragma once

#include "frontend/semantics/emitter.h"

namespace kiln::frontend {

Value eval_unary_operator(Emitter& out, std::string_view symbol, const Value& operand);
Value eval_binary_operator(Emitter& out, std::string_view symbol, const Value& a, const Value& b);
NumericValue eval_comparison_operator(Emitter& out, std::string_view symbol, const Value& a, const Value& b);

}  // namespace kiln::frontend
