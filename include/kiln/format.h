// Formats values as Kiln's error messages and `print` do.
#pragma once

#include <string>
#include <string_view>

#include "kiln/array.h"

namespace kiln {

/// Formats `array`, which must be in host memory, as nested brackets with one row per line.
std::string to_string(const ArrayView& array);

/// Formats the shape of `array` as a Python tuple: "(3,)", "(2, 5)".
std::string format_array_shape(const ArrayView& array);

/// Formats `text` as a double-quoted string literal of the kernel language.
std::string quote_string(std::string_view text);

/// Formats `count` with the matching noun form: "1 axis", "2 axes".
std::string format_count(std::size_t count, std::string_view singular, std::string_view plural);

}  // namespace kiln
