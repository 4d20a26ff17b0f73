// The table of the PTX instructions that run on the CPU. Each group of instructions is in the file of its name, and
// follows NVIDIA's "Parallel Thread Execution ISA".
#pragma once

#include <llvm/ADT/StringMap.h>

#include "ptx/emitter.h"

namespace kiln::ptx {

using EmitFunction = void (*)(Emitter& out);
using InstructionTable = llvm::StringMap<EmitFunction>;

/// Returns the function that emits `opcode`, or null. `is_float` says whether its last type is a float.
EmitFunction find_emit_function(llvm::StringRef opcode, bool is_float);

InstructionTable list_integer_instructions();
InstructionTable list_float_instructions();
InstructionTable list_comparison_instructions();
InstructionTable list_conversion_instructions();
InstructionTable list_memory_instructions();
InstructionTable list_thread_instructions();
InstructionTable list_asynchronous_instructions();
InstructionTable list_matrix_instructions();

// In conversion_instructions.cpp.

/// Returns one element of the float `type` as an LLVM `float`, or `double` for `.f64`. `flushes` is `.ftz`.
Value* to_float(Emitter& out, Value* bits, const PtxType& type, bool flushes = false);
/// Rounds `value`, a `float` or a `double`, to one element of `type`.
Value* from_float(Emitter& out, Value* value, const PtxType& type, Rounding rounding = Rounding::NearestEven,
                  bool saturates = false);
Value* flush_subnormal(Emitter& out, Value* bits, const PtxType& type);
/// Consumes `.sat` and `.relu`, and returns a function that applies them to a float.
std::function<Value*(Value*)> consume_clamps(Emitter& out);
Rounding consume_rounding(Emitter& out);

// In memory_instructions.cpp.

Space consume_space(Emitter& out);
/// Consumes the scope and the memory order of an operation for which neither needs any code.
void ignore_ordering(Emitter& out);
std::optional<runtime::Reduction> consume_reduction(Emitter& out);

// In thread_instructions.cpp.

/// Returns the value of a register such as "%tid.x", or null if `name` is unknown.
Value* read_special_register(Emitter& out, llvm::StringRef name);

}  // namespace kiln::ptx
