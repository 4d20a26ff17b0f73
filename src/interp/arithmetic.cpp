#include "interp/arithmetic.h"

#include <cmath>

#include "support/diagnostic.h"
#include "support/number.h"

namespace kiln::interp {
namespace {

using ir::Op;

/// Implements Python's `divmod`, with NumPy's results for a zero divisor.
template <class T>
std::pair<T, T> compute_float_divmod(T a, T b) {
  T remainder = std::fmod(a, b);
  if (b == 0) return {a / b, remainder};
  T quotient = (a - remainder) / b;
  if (remainder != 0 && (remainder < 0) != (b < 0)) {
    remainder += b;
    quotient -= 1;
  }
  T rounded_quotient = std::floor(quotient);
  if (quotient - rounded_quotient > T{0.5}) rounded_quotient += 1;
  return {quotient == 0 ? std::copysign(T{0}, a / b) : rounded_quotient,
          remainder == 0 ? std::copysign(T{0}, b) : remainder};
}

template <class T>
double compute_float(Op op, T a, T b) {
  const double x = a;
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::Neg: return -a;
    case Op::Abs: return std::abs(a);
    case Op::FloorDiv: return compute_float_divmod(a, b).first;
    case Op::Mod: return compute_float_divmod(a, b).second;
    case Op::Pow: return std::pow(x, static_cast<double>(b));
    case Op::Min: return std::isnan(a) || a < b ? a : b;
    case Op::Max: return std::isnan(a) || a > b ? a : b;
    case Op::Sqrt: return std::sqrt(a);
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Round: return std::nearbyint(a);
    case Op::Exp: return std::exp(x);
    case Op::Exp2: return std::exp2(x);
    case Op::Log: return std::log(x);
    case Op::Log2: return std::log2(x);
    case Op::Log1p: return std::log1p(x);
    case Op::Sin: return std::sin(x);
    case Op::Cos: return std::cos(x);
    case Op::Tanh: return std::tanh(x);
    case Op::Erf: return std::erf(x);
    default: throw_internal_error("not an operation on floats");
  }
}

std::uint64_t compute_integer_power(std::uint64_t base, std::uint64_t exponent) {
  if (exponent == 0) return 1;
  return compute_integer_power(base * base, exponent / 2) * (exponent % 2 == 1 ? base : 1);
}

/// Applies `op` to integers of `bit_width` bits. Only the low 64 bits of the result are exact.
WideInt compute_integer(Op op, WideInt a, WideInt b, int bit_width) {
  const auto compute_remainder = [&] { return b == 0 ? 0 : ((a % b) + b) % b; };
  const int shift = b < 0 || b > bit_width ? bit_width : static_cast<int>(b);
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b);
    case Op::Neg: return -a;
    case Op::Abs: return a < 0 ? -a : a;
    case Op::FloorDiv: return b == 0 ? 0 : (a - compute_remainder()) / b;
    case Op::Mod: return compute_remainder();
    case Op::Pow: return compute_integer_power(static_cast<std::uint64_t>(a), static_cast<std::uint64_t>(b));
    case Op::Min: return a < b ? a : b;
    case Op::Max: return a > b ? a : b;
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::Not: return ~a;
    case Op::ShiftLeft: return a << shift;
    case Op::ShiftRight: return a >> shift;
    default: throw_internal_error("not an operation on integers");
  }
}

std::partial_ordering compare_numbers(const Number& a, const Number& b) {
  if (is_float(a.dtype)) return a.to_double() <=> b.to_double();
  return to_wide_int(a) <=> to_wide_int(b);
}

}  // namespace

Number evaluate_op(Op op, DType result_dtype, const Number& a, const Number& b) {
  const auto make_bool = [](bool value) { return make_integer(DType::Bool, value ? 1 : 0); };
  switch (op) {
    case Op::Cast: return a.cast_to(result_dtype);
    case Op::Bitcast: {
      std::int64_t raw_bits = 0;
      write_number(a, &raw_bits);
      return read_number(result_dtype, &raw_bits);
    }
    case Op::Eq: return make_bool(std::is_eq(compare_numbers(a, b)));
    case Op::Ne: return make_bool(std::is_neq(compare_numbers(a, b)));
    case Op::Lt: return make_bool(std::is_lt(compare_numbers(a, b)));
    case Op::Le: return make_bool(std::is_lteq(compare_numbers(a, b)));
    default: break;
  }
  if (result_dtype == DType::Float64) return make_float(result_dtype, compute_float(op, a.to_double(), b.to_double()));
  if (is_float(result_dtype)) {
    return make_float(result_dtype,
                      compute_float(op, static_cast<float>(a.to_double()), static_cast<float>(b.to_double())));
  }
  const auto bits =
      static_cast<std::int64_t>(compute_integer(op, to_wide_int(a), to_wide_int(b), 8 * get_dtype_size(result_dtype)));
  return make_integer(result_dtype, result_dtype == DType::Bool ? bits & 1 : bits);
}

bool sorts_before(const Number& a, const Number& b) {
  return std::is_lt(compare_numbers(a, b)) || (std::isnan(b.to_double()) && !std::isnan(a.to_double()));
}

}  // namespace kiln::interp
