#include "runtime/ptx_types.h"

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <utility>

namespace kiln::runtime {
namespace {

constexpr std::uint64_t make_low_mask(int bit_count) { return ~std::uint64_t{0} >> (64 - bit_count); }

std::int64_t extend_sign(std::uint64_t bits, int bit_count) {
  return static_cast<std::int64_t>(bits << (64 - bit_count)) >> (64 - bit_count);
}

/// Returns the number of unused low bits, which only tf32 has.
int count_padding_bits(const PtxType& type) { return type.bits - 1 - type.exponent_bits - type.mantissa_bits; }

int get_exponent_bias(const PtxType& type) { return (1 << (type.exponent_bits - 1)) - 1; }

/// Returns the bits of the largest finite value. e4m3 has no infinity, and only one NaN of each sign.
std::uint64_t get_max_finite_bits(const PtxType& type) {
  return type.exponent_bits == 4 ? 0x7E : (make_low_mask(type.exponent_bits) << type.mantissa_bits) - 1;
}

/// The operands and the result are volatile, so that the operation stays between the changes of the rounding mode.
template <class T>
T compute_in_current_mode(RoundedOperation operation, T first, T second, T third) {
  const volatile T a = first;
  const volatile T b = second;
  const volatile T c = third;
  switch (operation) {
    case RoundedOperation::Add: return a + b;
    case RoundedOperation::Multiply: return a * b;
    case RoundedOperation::MultiplyAdd: return std::fma(a, b, c);
    case RoundedOperation::Divide: return a / b;
    case RoundedOperation::SquareRoot: break;
  }
  return std::sqrt(a);
}

}  // namespace

std::optional<PtxType> PtxType::from_name(std::string_view name) {
  using enum Kind;
  static constexpr std::pair<std::string_view, PtxType> types[] = {
      {"b8", {Bits, 8}},           {"b16", {Bits, 16}},         {"b32", {Bits, 32}},
      {"b64", {Bits, 64}},         {"b128", {Bits, 128}},       {"u4", {Unsigned, 4}},
      {"u8", {Unsigned, 8}},       {"u16", {Unsigned, 16}},     {"u32", {Unsigned, 32}},
      {"u64", {Unsigned, 64}},     {"s4", {Signed, 4}},         {"s8", {Signed, 8}},
      {"s16", {Signed, 16}},       {"s32", {Signed, 32}},       {"s64", {Signed, 64}},
      {"pred", {Predicate, 1}},    {"e4m3", {Float, 8, 4, 3}},  {"e5m2", {Float, 8, 5, 2}},
      {"f16", {Float, 16, 5, 10}}, {"bf16", {Float, 16, 8, 7}}, {"tf32", {Float, 32, 8, 10}},
      {"f32", {Float, 32, 8, 23}}, {"f64", {Float, 64, 11, 52}}};
  const bool is_pair = name.ends_with("x2");
  for (auto [type_name, type] : types) {
    type.count = is_pair ? 2 : 1;
    if (type_name == name.substr(0, name.size() - (is_pair ? 2 : 0))) return type;
  }
  return std::nullopt;
}

double decode_element(const PtxType& type, std::uint64_t bits) {
  bits &= make_low_mask(type.bits);
  if (!type.is_float())
    return type.is_signed() ? static_cast<double>(extend_sign(bits, type.bits)) : static_cast<double>(bits);
  const double sign = bits >> (type.bits - 1) != 0 ? -1 : 1;
  const std::uint64_t magnitude = (bits & make_low_mask(type.bits - 1)) >> count_padding_bits(type);
  const std::uint64_t mantissa = magnitude & make_low_mask(type.mantissa_bits);
  if (magnitude > get_max_finite_bits(type)) return mantissa == 0 ? sign * HUGE_VAL : std::nan("");
  const int exponent = static_cast<int>(magnitude >> type.mantissa_bits);
  const std::uint64_t significand = mantissa | (exponent != 0 ? std::uint64_t{1} << type.mantissa_bits : 0);
  return sign * std::ldexp(significand, std::max(exponent, 1) - get_exponent_bias(type) - type.mantissa_bits);
}

std::uint64_t encode_float(const PtxType& type, long double value, Rounding rounding, bool saturates) {
  const int magnitude_bits = type.exponent_bits + type.mantissa_bits;
  if (std::isnan(value)) return make_low_mask(magnitude_bits) << count_padding_bits(type);
  const bool is_negative = std::signbit(value);
  const bool truncates = rounding == Rounding::TowardZero || rounding == (is_negative ? Rounding::Up : Rounding::Down);
  const std::uint64_t max_bits = get_max_finite_bits(type);
  std::uint64_t bits = max_bits + 1;
  if (std::isfinite(value)) {
    const int min_exponent = 1 - get_exponent_bias(type);
    const int exponent = value == 0 ? min_exponent : std::max(std::ilogb(value), min_exponent);
    const long double scaled_value = std::ldexp(std::abs(value), type.mantissa_bits - exponent);
    const auto significand = static_cast<std::uint64_t>(scaled_value);
    const long double fraction = scaled_value - static_cast<long double>(significand);
    bool rounds_up = !truncates && fraction > 0;
    if (rounding == Rounding::NearestAway) rounds_up = fraction >= 0.5;
    if (rounding == Rounding::NearestEven) rounds_up = fraction > 0.5 || (fraction == 0.5 && significand % 2 != 0);
    // The significand's leading bit, and any carry out of it, adds to the exponent.
    bits =
        (static_cast<std::uint64_t>(exponent - min_exponent) << type.mantissa_bits) + significand + (rounds_up ? 1 : 0);
    saturates |= truncates;
  }
  bits = std::min(bits, saturates ? max_bits : max_bits + 1);
  return (bits | (is_negative ? std::uint64_t{1} << magnitude_bits : 0)) << count_padding_bits(type);
}

std::uint64_t apply_reduction(Reduction reduction, const PtxType& type, std::uint64_t lhs, std::uint64_t rhs) {
  if (type.is_float()) {
    const double a = decode_element(type, lhs);
    const double b = decode_element(type, rhs);
    if (reduction == Reduction::Add) return encode_float(type, a + b);
    return encode_float(type, reduction == Reduction::Min ? std::fmin(a, b) : std::fmax(a, b));
  }
  const bool is_less = type.is_signed() ? extend_sign(lhs, type.bits) < extend_sign(rhs, type.bits) : lhs < rhs;
  switch (reduction) {
    case Reduction::Add: return (lhs + rhs) & make_low_mask(type.bits);
    case Reduction::Min: return is_less ? lhs : rhs;
    case Reduction::Max: return is_less ? rhs : lhs;
    case Reduction::And: return lhs & rhs;
    case Reduction::Or: return lhs | rhs;
    case Reduction::Xor: return lhs ^ rhs;
    case Reduction::Increment: return is_less ? lhs + 1 : 0;
    case Reduction::Decrement: break;
  }
  return lhs == 0 || lhs > rhs ? rhs : lhs - 1;
}

double compute_rounded(RoundedOperation operation, Rounding rounding, bool is_float32, double a, double b, double c) {
  constexpr int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  const int previous_mode = std::fegetround();
  std::fesetround(modes[static_cast<int>(rounding)]);
  const volatile double result = is_float32
                                     ? compute_in_current_mode<float>(operation, static_cast<float>(a),
                                                                      static_cast<float>(b), static_cast<float>(c))
                                     : compute_in_current_mode<double>(operation, a, b, c);
  std::fesetround(previous_mode);
  return result;
}

}  // namespace kiln::runtime
