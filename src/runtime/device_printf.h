#pragma once

#include <string>

namespace kiln::runtime {

/// Formats the output of a kernel's `printf`. `values` holds the arguments in order, each aligned to its size.
/// Adds the number of arguments consumed to `argument_count`. Conversions that CUDA lacks are copied verbatim.
std::string format_as_printf(const char* format, const char* values, int& argument_count);

}  // namespace kiln::runtime
