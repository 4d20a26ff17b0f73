// Formats types, literals and user-defined names for generated C++.
#pragma once

#include <string>

#include "kiln/constant.h"

namespace kiln::codegen {

/// Returns the C++ type for `dtype`, such as "f32". A 16-bit float is represented by its bits.
std::string format_scalar_type(DType dtype);
/// Returns the name of a vector type, such as "f32x16" or "mask16".
std::string format_vector_type(DType dtype, int lane_count);
/// Returns the dtype that represents `dtype` in memory. A bool is a byte, and any nonzero byte is true.
inline DType get_memory_dtype(DType dtype) { return dtype == DType::Bool ? DType::UInt8 : dtype; }

/// Returns a C++ literal whose type is exactly the dtype of `number`.
std::string format_literal(const Number& number);

/// Converts `name` to an ASCII identifier that is neither reserved nor the name of a type.
std::string sanitize_identifier(std::string_view name);

}  // namespace kiln::codegen
