// The builtin calls that represent thread operations in a kernel's IR. Some are declared in cuda/builtin/builtins.h,
// and passes insert the others.
#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/StringRef.h>

#include <vector>

#include "runtime/instruction.h"
#include "support/diagnostic.h"

namespace llvm {
class CallInst;
class Function;
class IRBuilderBase;
class Instruction;
class Type;
class Value;
}  // namespace llvm

namespace kiln::jit {
struct Unit;
}

namespace kiln::spmd {

namespace builtin {

inline constexpr llvm::StringLiteral prefix = "__kiln_";
inline constexpr llvm::StringLiteral libm_prefix = "__kiln_libm_";

// Builtins without side effects.
inline constexpr llvm::StringLiteral block = "__kiln_block";    ///< The address of the `abi::Block`.
inline constexpr llvm::StringLiteral shared = "__kiln_shared";  ///< The base address of shared memory.
inline constexpr llvm::StringLiteral locals = "__kiln_locals";  ///< The base address of the gang's local arrays.
inline constexpr llvm::StringLiteral thread = "__kiln_thread";  ///< The thread's linear index in the block.
inline constexpr llvm::StringLiteral lane = "__kiln_lane";      ///< The thread's index in the gang.
inline constexpr llvm::StringLiteral thread_index = "__kiln_thread_index";
inline constexpr llvm::StringLiteral dynamic_shared_bytes = "__kiln_dynamic_shared_bytes";

// Suspension points, at which other gangs run.
inline constexpr llvm::StringLiteral sync_block = "__kiln_sync_block";
inline constexpr llvm::StringLiteral sync_grid = "__kiln_sync_grid";
inline constexpr llvm::StringLiteral yield = "__kiln_yield";

inline constexpr llvm::StringLiteral sync_warp = "__kiln_sync_warp";
inline constexpr llvm::StringLiteral active_lanes = "__kiln_active_lanes";
inline constexpr llvm::StringLiteral ballot = "__kiln_ballot";
inline constexpr llvm::StringLiteral shuffle = "__kiln_shuffle";

/// The prefix of the calls that `create_instruction_call` makes.
inline constexpr llvm::StringLiteral instruction_prefix = "__kiln_instruction.";
/// The attribute of such a call whose instruction polls.
inline constexpr llvm::StringLiteral polls_attribute = "polls";
/// The attribute of the function that is being compiled as the kernel.
inline constexpr llvm::StringLiteral kernel_attribute = "kernel";

inline constexpr llvm::StringLiteral clock = "__kiln_clock";
inline constexpr llvm::StringLiteral progress = "__kiln_progress";  ///< Sets `has_progressed` if its operand is true.
inline constexpr llvm::StringLiteral unsupported = "__kiln_unsupported";
inline constexpr llvm::StringLiteral fence = "__kiln_fence";
inline constexpr llvm::StringLiteral returns = "__kiln_returns";  ///< Marks a `return` statement of a kernel.
inline constexpr llvm::StringLiteral observe = "__kiln_observe";
inline constexpr llvm::StringLiteral spend = "__kiln_spend";
inline constexpr llvm::StringLiteral check_stack = "__kiln_check_stack";
inline constexpr llvm::StringLiteral assertion_failed = "__kiln_assertion_failed";
inline constexpr llvm::StringLiteral first_site = "__kiln_first_site";  ///< A variable that `link_units` defines.

}  // namespace builtin

/// Returns the name of the function that `value` calls directly, or an empty string if it is not such a call.
llvm::StringRef get_callee_name(const llvm::Value* value);
std::vector<llvm::CallInst*> find_calls(llvm::Function& function, llvm::StringRef name);

bool is_wait(llvm::StringRef name);
bool is_warp_operation(llvm::StringRef name);
/// Returns whether code that uses the function or variable `name` depends on which thread runs it.
bool is_thread_dependent(llvm::StringRef name);
/// Returns whether `value` calls a user function or the runtime, which needs `abi::Block::thread` to be set.
bool is_external_call(const llvm::Value* value);

llvm::CallInst* create_call(llvm::IRBuilderBase& builder, llvm::StringRef name, llvm::Type* result_type,
                            llvm::ArrayRef<llvm::Value*> operands = {});
/// Like `create_call`, for a builtin without side effects.
llvm::CallInst* create_pure_call(llvm::IRBuilderBase& builder, llvm::StringRef name, llvm::Type* result_type,
                                 llvm::ArrayRef<llvm::Value*> operands = {});
/// The index of the first slot among the operands of an instruction's call. It follows the instruction's index in
/// `instructions`, which later becomes that of its probe, and the mask of the lanes that must execute it together.
inline constexpr unsigned first_instruction_operand = 2;
/// Appends `instruction` to `instructions`, and calls the runtime to execute it. The call returns an array of slots.
llvm::CallInst* create_instruction_call(llvm::IRBuilderBase& builder, std::vector<runtime::Instruction>& instructions,
                                        runtime::Instruction instruction, llvm::Value* member_mask,
                                        llvm::ArrayRef<llvm::Value*> slots, int result_count);
bool is_instruction_call(const llvm::Value* value);

/// Loads a value at `base + offset` that is invariant while a block runs.
llvm::Value* load_invariant(llvm::IRBuilderBase& builder, llvm::Type* type, llvm::Value* base, std::size_t offset);
llvm::Value* load_block_field(llvm::IRBuilderBase& builder, llvm::Type* type, std::size_t offset);

/// Returns the locations in the user's source that `instruction` was inlined from, the innermost first.
std::vector<SourceLoc> find_source_locations(const llvm::Instruction& instruction,
                                             const std::vector<const jit::Unit*>& units);
/// Returns the innermost of those locations, or an empty one.
SourceLoc find_source_location(const llvm::Instruction& instruction, const std::vector<const jit::Unit*>& units);

}  // namespace kiln::spmd
