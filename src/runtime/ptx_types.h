// PTX's scalar types, and conversions of their values. NVIDIA's "Parallel Thread Execution ISA" defines them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace kiln::runtime {

/// A type such as `.u32`, `.bf16` or `.e4m3x2`.
struct PtxType {
  enum class Kind : std::uint8_t { Bits, Unsigned, Signed, Float, Predicate };

  Kind kind = Kind::Bits;
  int bits = 32;  ///< The storage size of one element.
  int exponent_bits = 0, mantissa_bits = 0;
  int count = 1;  ///< The number of packed elements.

  /// Returns the type that is spelled `name`, without its dot, or nullopt if there is none.
  static std::optional<PtxType> from_name(std::string_view name);

  [[nodiscard]] bool is_float() const { return kind == Kind::Float; }
  [[nodiscard]] bool is_signed() const { return kind == Kind::Signed; }
  [[nodiscard]] int get_total_bits() const { return bits * count; }
  bool operator==(const PtxType&) const = default;
};

/// In the order of the modifiers `.rn`, `.rz`, `.rm`, `.rp` and `.rna`.
enum class Rounding : std::uint8_t { NearestEven, TowardZero, Down, Up, NearestAway };

enum class Reduction : std::uint8_t { Add, Min, Max, And, Or, Xor, Increment, Decrement };

enum class RoundedOperation : std::uint8_t { Add, Multiply, MultiplyAdd, Divide, SquareRoot };

/// Returns the value of one element of `type`. An integer must have at most 32 bits.
double decode_element(const PtxType& type, std::uint64_t bits);

/// Returns the bits of `value` in the float `type`. With `saturates`, an overflow gives the largest finite value.
std::uint64_t encode_float(const PtxType& type, long double value, Rounding rounding = Rounding::NearestEven,
                           bool saturates = false);

/// Returns the bits of the element of `type` that `reduction` makes from the elements `lhs` and `rhs`.
std::uint64_t apply_reduction(Reduction reduction, const PtxType& type, std::uint64_t lhs, std::uint64_t rhs);

/// Applies `operation` to its operands among `a`, `b` and `c`, with one rounding to float32 or float64.
double compute_rounded(RoundedOperation operation, Rounding rounding, bool is_float32, double a, double b, double c);

}  // namespace kiln::runtime
