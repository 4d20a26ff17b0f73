#include "ir/op.h"

#include <iterator>

namespace kiln::ir {

const OpInfo& get_op_info(Op op) {
  using enum OpDomain;
  static constexpr OpInfo table[] = {
      {"add", "+", 2, Numbers, 1},
      {"subtract", "-", 2, Numbers, 1},
      {"multiply", "*", 2, Numbers, 1},
      {"negative", "-", 1, Numbers, 1},
      {"abs", "", 1, Numbers, 1},
      {"floor_divide", "//", 2, Numbers, 30},
      {"mod", "%", 2, Numbers, 30},
      {"power", "**", 2, Numbers, 50},
      {"minimum", "", 2, Numbers, 2},
      {"maximum", "", 2, Numbers, 2},
      {"bitwise_and", "&", 2, Bits, 1},
      {"bitwise_or", "|", 2, Bits, 1},
      {"bitwise_xor", "^", 2, Bits, 1},
      {"invert", "~", 1, Bits, 1},
      {"left_shift", "<<", 2, Integers, 1},
      {"right_shift", ">>", 2, Integers, 1},
      {"equal", "==", 2, Any, 1},
      {"not_equal", "!=", 2, Any, 1},
      {"less", "<", 2, Any, 1},
      {"less_equal", "<=", 2, Any, 1},
      {"divide", "/", 2, Floats, 8},
      {"sqrt", "", 1, Floats, 20},
      {"floor", "", 1, Floats, 2},
      {"ceil", "", 1, Floats, 2},
      {"round", "", 1, Floats, 2},
      {"exp", "", 1, Floats, 12},
      {"exp2", "", 1, Floats, 12},
      {"log", "", 1, Floats, 20},
      {"log2", "", 1, Floats, 20},
      {"log1p", "", 1, Floats, 30},
      {"sin", "", 1, Floats, 30},
      {"cos", "", 1, Floats, 30},
      {"tanh", "", 1, Floats, 20},
      {"erf", "", 1, Floats, 20},
      {"where", "", 3, Any, 1},
      {"astype", "", 1, Any, 1},
      {"view", "", 1, Any, 0},
  };
  static_assert(std::size(table) == static_cast<std::size_t>(Op::Bitcast) + 1);
  return table[static_cast<std::size_t>(op)];
}

}  // namespace kiln::ir
