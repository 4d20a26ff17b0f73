// Prints the IR as kernel language. The front end's output parses back to the same program.
#pragma once

#include <functional>
#include <string>

#include "ir/function.h"

namespace kiln::ir {

std::string to_string(const Function& function);

std::string to_string(const Expr& expr);
/// Formats `shape` as a tuple, such as "(5, x_1)".
std::string to_string(const Shape& shape);

/// Metadata for one line of a printed function that the text does not contain.
struct PrintedLine {
  SourceLoc origin;
  std::string error_kind;  ///< The diagnostic kind, if the line is an assertion.
};

/// Formats `number` as a kernel-language expression, without its dtype.
std::string format_number_literal(const Number& number);

/// Formats `name` with template arguments, such as "prefetch<false, 3>". `format_dtype`, if set, formats dtypes.
std::string format_callee(std::string_view name, const std::vector<Immediate>& immediates,
                          const std::function<std::string(DType)>& format_dtype = {});

std::string_view get_role_name(ParamRole role);
std::string_view get_jump_keyword(Jump jump);
std::string_view get_atomic_op_name(AtomicOp op);
std::string_view get_launch_index_name(LaunchIndex::Kind kind);
std::string_view get_primitive_name(Primitive primitive);

}  // namespace kiln::ir
