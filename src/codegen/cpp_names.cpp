#include "codegen/cpp_names.h"

#include <fmt/format.h>

#include <cmath>

#include "support/number.h"

namespace kiln::codegen {
namespace {

constexpr std::string_view reserved_words =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t char8_t class "
    "co_await "
    "co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete "
    "do double dynamic_cast else enum explicit export extern false float for friend goto half if import inline int "
    "long "
    "module mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register "
    "reinterpret_cast requires return short signed sizeof static static_assert static_cast struct switch template this "
    "thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t "
    "while "
    "xor xor_eq arguments poll_counter grid kiln worker threadIdx blockIdx blockDim gridDim assert NULL NAN INFINITY ";

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
bool is_letter(char byte) { return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z'); }

bool may_be_type_name(std::string_view name) {
  const std::size_t first_digit = name.find_first_of("0123456789");
  const std::string_view prefix = name.substr(0, first_digit);
  return first_digit != std::string_view::npos && (prefix == "i" || prefix == "u" || prefix == "f" || prefix == "mask");
}

bool may_be_macro_name(std::string_view name) {
  return name.starts_with("KILN") || name.starts_with("CUDA") || name.starts_with("HUGE_") || name.starts_with("M_");
}

}  // namespace

std::string format_scalar_type(DType dtype) {
  if (dtype == DType::Bool) return "bool";
  return fmt::format("{}{}", is_half(dtype) ? 'u' : get_dtype_name(dtype)[0], 8 * get_dtype_size(dtype));
}

std::string format_vector_type(DType dtype, int lane_count) {
  return dtype == DType::Bool ? fmt::format("mask{}", lane_count)
                              : fmt::format("{}x{}", format_scalar_type(dtype), lane_count);
}

std::string format_literal(const Number& number) {
  const DType dtype = number.dtype;
  if (dtype == DType::Bool) return number.bits != 0 ? "true" : "false";
  if (dtype == DType::Int64) return number.bits == INT64_MIN ? "i64(1UL << 63)" : fmt::format("{}L", number.bits);
  if (is_integer(dtype))
    return fmt::format("{}({}{})", format_scalar_type(dtype), to_wide_int(number), is_signed(dtype) ? "" : "U");
  if (is_half(dtype)) {
    std::uint16_t bits = 0;
    write_number(number, &bits);
    return fmt::format("u16({:#x})", bits);
  }
  const double value = number.to_double();
  if (std::isfinite(value)) return to_string(number) + (dtype == DType::Float32 ? "F" : "");
  const std::string non_finite_text =
      fmt::format("{}kiln::{}", std::signbit(value) ? "-" : "", std::isnan(value) ? "nan" : "inf");
  return dtype == DType::Float32 ? non_finite_text : "f64(" + non_finite_text + ")";
}

std::string sanitize_identifier(std::string_view name) {
  std::string sanitized_name;
  for (const char byte : name) {
    if (is_letter(byte) || is_digit(byte) || (byte == '_' && !sanitized_name.ends_with('_'))) sanitized_name += byte;
  }
  const bool is_usable = !sanitized_name.empty() && is_letter(sanitized_name[0]) && !may_be_type_name(sanitized_name) &&
                         !may_be_macro_name(sanitized_name) && !sanitized_name.starts_with("kiln_") &&
                         reserved_words.find(" " + sanitized_name + " ") == std::string_view::npos;
  return is_usable ? sanitized_name : "v_" + sanitized_name;
}

}  // namespace kiln::codegen
