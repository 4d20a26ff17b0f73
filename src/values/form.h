// The value form: structured static single assignment, between the source IR and loop nests.
//
//   a = x + 1                          a = x + 1
//   b = x * 2                          b = x * 2
//   for i in range(n):          =>     a_2, b_2 = for i in range(n) with (a_1 = a, b_1 = b):
//       a, b = b, a + b                    t = a_1 + b_1
//   y[:] = a                               yield b_1, t
//                                      y[:] = a_2
//
// A value is an `ir::Var`, a scalar or a tile, that is defined once and never changes. It has no storage until
// `bufferize` assigns it, so no pass on this form can read an overwritten value. Expressions are those of the source IR
// with values as their variables.
//
// Invariants (values/verifier.h has the full list):
//  - Every value is defined once, before its uses, and is visible only in its defining region and nested regions.
//  - A value leaves a region only as an operand of its `Exit`, with the dtype and shape of the receiving value.
//  - Buffers are the only mutable state. A load executes at the instruction that contains it.
#pragma once

#include "ir/function.h"

namespace kiln::values {

struct Instruction;

/// The terminator of a region. All operands are read before any of the values that receive them is defined.
struct Exit {
  /// Nullopt for a yield, which passes `operands` to the results of the owning branch or to the next iteration of the
  /// owning loop. `Break` and `Continue` pass them to the innermost loop. `Return` has no operands.
  std::optional<ir::Jump> jump;
  std::vector<ir::Var> operands;
  SourceLoc loc;
};

/// A sequence of instructions. A value defined in it is visible until its end, including in nested regions.
struct Region {
  std::vector<Instruction> instructions;
  Exit exit;
};

struct Define {
  ir::Var value;
  ir::Expr expr;
};

/// A statement that allocates, writes, checks, prints or invokes. An atomic or an invocation defines its result.
struct Effect {
  ir::Stmt stmt;
};

struct CarriedValue {
  ir::Var initial_value;
  ir::Var argument;  ///< Visible in the body: `initial_value`, then the value that the previous iteration yielded.
  ir::Var result;    ///< Visible after the loop: the last yielded value, or `initial_value` after zero iterations.
};

struct Loop {
  std::optional<ir::For> header;  ///< Its `body` is empty. A loop without a header repeats until it breaks.
  std::vector<CarriedValue> carried_values;
  Region body;
};

struct Branch {
  ir::Expr condition;
  Region then_region, else_region;
  std::vector<ir::Var> results;
};

struct Instruction {
  std::variant<Define, Effect, Loop, Branch> kind;
  SourceLoc loc;
};

struct Function {
  ir::Function signature;  ///< Its `body` is empty.
  Region body;
};

}  // namespace kiln::values
