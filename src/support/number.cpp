#include "support/number.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <cstring>

namespace kiln {
namespace {

/// A 16-bit float format.
struct HalfFormat {
  int fraction_bits;
  int bias;
  [[nodiscard]] int get_max_biased_exponent() const { return (2 * bias) + 1; }
};

HalfFormat get_half_format(DType dtype) { return dtype == DType::Float16 ? HalfFormat{10, 15} : HalfFormat{7, 127}; }

double decode_half(HalfFormat format, std::uint16_t bits) {
  const int implicit_bit = 1 << format.fraction_bits;
  const int exponent = (bits & 0x7FFF) / implicit_bit;
  const int fraction = bits % implicit_bit;
  double magnitude = fraction != 0 ? NAN : INFINITY;
  if (exponent != format.get_max_biased_exponent()) {
    magnitude = std::ldexp(exponent != 0 ? implicit_bit + fraction : fraction,
                           std::max(exponent, 1) - format.bias - format.fraction_bits);
  }
  return bits >= 0x8000 ? -magnitude : magnitude;
}

std::uint16_t encode_half(HalfFormat format, double value) {
  const int implicit_bit = 1 << format.fraction_bits;
  const int infinity_bits = format.get_max_biased_exponent() * implicit_bit;
  int magnitude = std::isnan(value) ? infinity_bits + (implicit_bit / 2) : infinity_bits;
  if (std::isfinite(value)) {
    const int exponent = std::max(value == 0 ? -format.bias : std::ilogb(value), 1 - format.bias);
    // A significand that rounds up to the next power of two carries into the exponent field.
    const auto significand =
        static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent)));
    magnitude = std::min(((exponent + format.bias - 1) * implicit_bit) + significand, infinity_bits);
  }
  return static_cast<std::uint16_t>(magnitude + (std::signbit(value) ? 0x8000 : 0));
}

/// Rounds `value` toward zero. As on x86, a value that overflows the intermediate signed type yields its minimum.
std::int64_t truncate_to_integer(double value, DType target) {
  constexpr double two_to_63 = 0x1p63;
  if (target == DType::UInt64 && value >= two_to_63)
    return truncate_to_integer(value - two_to_63, DType::Int64) ^ INT64_MIN;
  const double bound = get_dtype_size(target) == 8 || target == DType::UInt32 ? two_to_63 : 0x1p31;
  return static_cast<std::int64_t>(std::abs(value) < bound ? value : -bound);
}

void append_rows(std::string& text, const ArrayView& array, const char* address, int axis) {
  if (axis == array.rank) {
    text += to_string(read_number(array.dtype, address));
    return;
  }
  text += '[';
  for (std::int64_t i = 0; i < array.shape[axis]; ++i) {
    if (i > 0) text += axis + 1 == array.rank ? " " : "\n" + std::string(axis + 1, ' ');
    append_rows(text, array, address + (i * array.strides[axis]), axis + 1);
  }
  text += ']';
}

}  // namespace

WideInt get_max_value(DType dtype) {
  if (dtype == DType::Bool) return 1;
  return (WideInt{1} << ((8 * get_dtype_size(dtype)) - (is_signed(dtype) ? 1 : 0))) - 1;
}

WideInt get_min_value(DType dtype) { return is_signed(dtype) ? -get_max_value(dtype) - 1 : 0; }

Number make_integer(DType dtype, std::int64_t value) {
  if (dtype == DType::Bool) return {dtype, false, value != 0 ? 1 : 0};
  const int unused_bit_count = 64 - (8 * get_dtype_size(dtype));
  const std::uint64_t shifted_bits = static_cast<std::uint64_t>(value) << unused_bit_count;
  return {dtype, false,
          is_signed(dtype) ? static_cast<std::int64_t>(shifted_bits) >> unused_bit_count
                           : static_cast<std::int64_t>(shifted_bits >> unused_bit_count)};
}

Number make_float(DType dtype, double value) {
  if (is_half(dtype)) value = decode_half(get_half_format(dtype), encode_half(get_half_format(dtype), value));
  if (dtype == DType::Float32) value = static_cast<float>(value);
  return {dtype, false, std::bit_cast<std::int64_t>(value)};
}

double Number::to_double() const {
  return is_float(dtype) ? std::bit_cast<double>(bits) : static_cast<double>(to_wide_int(*this));
}

Number Number::cast_to(DType target) const {
  if (target == DType::Bool) return make_integer(target, to_double() != 0 ? 1 : 0);
  if (is_integer(target))
    return make_integer(target, is_float(dtype) ? truncate_to_integer(to_double(), target) : bits);
  // Converting through a double would round a large integer twice.
  if (!is_float(dtype) && target != DType::Float64) return make_float(target, static_cast<float>(to_wide_int(*this)));
  return make_float(target, to_double());
}

Number read_number(DType dtype, const void* address) {
  static_assert(std::endian::native == std::endian::little);
  std::int64_t raw_bits = 0;
  std::memcpy(&raw_bits, address, get_dtype_size(dtype));
  if (!is_float(dtype)) return make_integer(dtype, raw_bits);
  if (is_half(dtype))
    raw_bits = std::bit_cast<std::int64_t>(decode_half(get_half_format(dtype), static_cast<std::uint16_t>(raw_bits)));
  if (dtype == DType::Float32) return make_float(dtype, std::bit_cast<float>(static_cast<std::uint32_t>(raw_bits)));
  return {dtype, false, raw_bits};
}

void write_number(const Number& number, void* address) {
  std::int64_t raw_bits = number.bits;
  if (is_half(number.dtype)) raw_bits = encode_half(get_half_format(number.dtype), number.to_double());
  if (number.dtype == DType::Float32) raw_bits = std::bit_cast<std::uint32_t>(static_cast<float>(number.to_double()));
  std::memcpy(address, &raw_bits, get_dtype_size(number.dtype));
}

std::string to_string(const Number& number) {
  if (number.dtype == DType::Bool) return number.bits != 0 ? "True" : "False";
  if (!is_float(number.dtype)) return fmt::format("{}", to_wide_int(number));
  const double value = number.to_double();
  if (std::isnan(value)) return "nan";
  std::string text = number.dtype == DType::Float64 ? fmt::to_string(value) : fmt::to_string(static_cast<float>(value));
  if (text.find_first_of(".en") == std::string::npos) text += ".0";
  return text;
}

std::string to_string(const ArrayView& array) {
  std::string text;
  append_rows(text, array, static_cast<const char*>(array.data), 0);
  return text;
}

std::string format_array_shape(const ArrayView& array) {
  return fmt::format("({}{})", fmt::join(array.shape.begin(), array.shape.begin() + array.rank, ", "),
                     array.rank == 1 ? "," : "");
}

bool operator==(const Constant& a, const Constant& b) { return a.value == b.value; }

}  // namespace kiln
