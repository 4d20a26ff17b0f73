// The state of one kernel's lowering from CUDA's IR to CPU code, and its passes. Each pass is in the file of its name.
#pragma once

#include <llvm/Analysis/AssumptionCache.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/ScalarEvolution.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

#include "jit/backend.h"
#include "jit/cuda/thread_calls.h"
#include "spmd/compile_kernel.h"

namespace kiln::spmd {

// In this directory, these names refer to LLVM's types instead of Kiln's.
using llvm::Argument, llvm::Constant, llvm::Module;  // NOLINT(misc-unused-using-decls)

/// A group of threads that run in lockstep, one per SIMD lane.
struct Gang {
  int lane_count = 1;
  int width = 1;        ///< The lanes per vector. A value has `lane_count / width` vectors, called parts.
  bool is_full = true;  ///< Whether every lane has a thread.
  int vector_bytes = 16;

  [[nodiscard]] int get_part_count() const { return lane_count / width; }
  [[nodiscard]] bool has_mask_registers() const { return vector_bytes == 64; }
};

struct Job {
  const Request& request;
  const jit::Backend& backend;
  llvm::Module& module;
  llvm::Function* kernel;
  runtime::ThreadCode& code;
  Gang gang;
  std::int64_t local_bytes = 0;             ///< The size of one gang's local arrays.
  std::vector<Diagnostic> deferred_errors;  ///< Indexed by the operand of `builtin::unsupported`.
  bool has_lane_scheduler = false;

  /// Returns the number of threads in a block, or zero if the block's extents are not compile-time constants.
  [[nodiscard]] std::int64_t get_thread_count() const { return request.block[0] * request.block[1] * request.block[2]; }
};

struct Analyses {
  explicit Analyses(llvm::Function& function)
      : dominators(function),
        loops(dominators),
        library_info_impl(function.getParent()->getTargetTriple()),
        library_info(library_info_impl),
        assumptions(function),
        evolution(function, library_info, assumptions, dominators, loops) {}

  llvm::DominatorTree dominators;
  llvm::LoopInfo loops;
  llvm::TargetLibraryInfoImpl library_info_impl;
  llvm::TargetLibraryInfo library_info;
  llvm::AssumptionCache assumptions;
  llvm::ScalarEvolution evolution;
};

/// Returns the instructions of type `Node` in `function`, as a list that stays valid while instructions are added.
template <class Node>
llvm::SmallVector<Node*> collect_instructions(llvm::Function& function) {
  llvm::SmallVector<Node*> nodes;
  for (llvm::Instruction& instruction : instructions(function)) {
    if (auto* node = llvm::dyn_cast<Node>(&instruction)) nodes.push_back(node);
  }
  return nodes;
}

void inline_kernel(Job& job);
void lower_instructions(Job& job);
void add_probes(Job& job);
void track_accumulators(Job& job);
void simplify_operations(Job& job);
void carry_values(Job& job);
void insert_polls(Job& job);
void choose_gang(Job& job);
void schedule_lanes(Job& job);
void finish_before_barriers(Job& job);
void interleave_gangs(Job& job);
void vectorize(Job& job);
void split_at_waits(Job& job);
void link_support(Job& job);

// In inline_kernel.cpp.
void define_index_variables(Job& job);

// In lower_instructions.cpp.
void reject_unsupported_instructions(Job& job);

// In add_probes.cpp.
void probe_branches(Job& job);
/// Adds the probe of a call from `create_instruction_call`.
void add_instruction_probe(Job& job, llvm::CallInst& call);
/// Returns the instruction that `value` makes the runtime execute, or null. The call must have its probe.
const runtime::Instruction* find_runtime_instruction(const Job& job, const llvm::Value* value);
/// Returns the probe in the `probe_metadata` of `instruction`, or -1.
int find_wait_probe(const llvm::Instruction& instruction);

// In place_memory.cpp.
void find_writes(Job& job);
void lay_out_shared_memory(Job& job);
void place_memory(Job& job);
void place_locals(Job& job);
/// Returns the byte offset of `pointer` from `array`, from which it is derived. Unless `may_overflow`, it
/// assumes that `pointer` is in bounds.
llvm::Value* emit_offset_in_array(llvm::IRBuilderBase& builder, llvm::Value* pointer, llvm::AllocaInst& array,
                                  bool may_overflow = false);

// In simplify_operations.cpp.
void expand_copies(Job& job);
void clamp_shifts(Job& job);

/// The metadata kind of a load from a struct copy, which may read padding. LLVM preserves it when it splits a copy.
inline constexpr unsigned struct_copy_metadata = llvm::LLVMContext::MD_access_group;

/// The attribute of a `__shared__` variable. After `lay_out_shared_memory`, its value is the variable's byte offset.
inline constexpr llvm::StringLiteral shared_attribute = "shared";

/// The attribute of a call that has a member mask. Its value is the index of the call's probe.
inline constexpr llvm::StringLiteral probe_attribute = "probe";

/// The metadata of an instruction at which a thread may wait. It holds the index of a probe, for a deadlock's report.
inline constexpr llvm::StringLiteral probe_metadata = "probe";

/// The attribute of a yield in a loop that polls memory, rather than only barriers.
inline constexpr llvm::StringLiteral memory_poll_attribute = "polls-memory";

/// Returns whether `callee` is a warp operation whose first operand is the mask of participating lanes.
inline bool has_member_mask(llvm::StringRef callee) {
  return is_warp_operation(callee) && callee != builtin::active_lanes &&
         !callee.starts_with(builtin::instruction_prefix);
}

/// Returns a declaration of the vector form of the C library's function `name`, or null if it has none. It takes the
/// addresses of its result and of its operands, and `link_support` defines it.
llvm::Function* declare_vector_math(const Job& job, llvm::StringRef name);

}  // namespace kiln::spmd
