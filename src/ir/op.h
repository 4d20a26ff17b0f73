// The element-wise operations.
#pragma once

#include <cstdint>
#include <string_view>

namespace kiln::ir {

/// An element-wise operation, with NumPy's semantics. Integers wrap; 16-bit floats compute in float32 and round once.
enum class Op : std::uint8_t {
  // Operations on integers and floats.
  Add,
  Sub,
  Mul,
  Neg,
  Abs,
  FloorDiv,  ///< Rounds down. An integer divided by zero is 0.
  Mod,       ///< Takes the divisor's sign. An integer modulo zero is 0.
  Pow,       ///< An integer exponent must not be negative.
  Min,       ///< NaN if either operand is.
  Max,
  // Operations on integers. The first four also accept bools.
  And,
  Or,
  Xor,
  Not,
  ShiftLeft,  ///< A count outside [0, bit width) shifts out all bits.
  ShiftRight,
  // Comparisons, which accept any dtype and return bool.
  Eq,
  Ne,
  Lt,
  Le,
  // Operations on floats.
  Div,
  Sqrt,
  Floor,
  Ceil,
  Round,  ///< Rounds ties to even.
  Exp,
  Exp2,
  Log,
  Log2,
  Log1p,
  Sin,
  Cos,
  Tanh,
  Erf,
  // Operations on any dtype.
  Select,   ///< (condition, then, otherwise). All three are evaluated.
  Cast,     ///< Converts like `Number::cast_to`.
  Bitcast,  ///< Reinterprets the bits as a non-bool dtype of the same size.
};

enum class OpDomain : std::uint8_t { Any, Numbers, Integers, Bits, Floats };

struct OpInfo {
  std::string_view name;    ///< The name of the NumPy function.
  std::string_view symbol;  ///< Python's operator, if it has one.
  int arity;
  OpDomain domain;
  int cost;  ///< Approximate number of vector instructions.
};

const OpInfo& get_op_info(Op op);

/// Returns the character that selects the reduction operation `op` in a prelude template.
inline std::string_view get_reduction_symbol(Op op) {
  return op == Op::Min ? "<" : op == Op::Max ? ">" : get_op_info(op).symbol;
}

constexpr bool is_comparison(Op op) { return op >= Op::Eq && op <= Op::Le; }

}  // namespace kiln::ir
