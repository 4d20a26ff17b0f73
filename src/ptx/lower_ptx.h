// Lowers inline PTX, and NVVM's intrinsics and address spaces, to LLVM IR that the SPMD compiler can vectorize.
//   asm("{.reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.f32 %0, [%1];}" ...)   =>   if (flag != 0) x = *pointer
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/instruction.h"

namespace llvm {
class CallInst;
class Function;
class Instruction;
class Module;
}  // namespace llvm

namespace kiln::ptx {

/// Returns whether `lower_ptx` replaces `instruction`.
bool is_ptx(const llvm::Instruction& instruction);

/// Converts each cast between a shared pointer and an integer to one that gives the 32-bit shared address.
void lower_shared_casts(llvm::Module& module);

/// Lowers the PTX in `function`, and appends those of its instructions that the runtime executes to `instructions`.
/// A statement that cannot be lowered is passed to `report_error` with the reason, and then removed.
void lower_ptx(llvm::Function& function, std::vector<runtime::Instruction>& instructions,
               const std::function<void(llvm::CallInst& statement, const std::string& message)>& report_error);

}  // namespace kiln::ptx
