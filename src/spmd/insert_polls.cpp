// Keeps a kernel interruptible. Loops that may be long and functions that may recurse poll the runtime, and a loop that
// spin-waits for another thread yields to the other gangs. Such a loop also reports when it exits or changes any state,
// so that the runtime can tell a deadlock from a long wait.
//   while (!flag) {}   =>   while (!flag) { yield } progress
#include <llvm/ADT/SetVector.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicInst.h>

#include "jit/cuda/thread_calls.h"
#include "spmd/gang_builder.h"

namespace kiln::spmd {
namespace {

using namespace llvm;
using InstructionSet = SmallSetVector<Instruction*, 16>;

constexpr int outer_loop_cost = 64;
constexpr unsigned max_unpolled_trip_count = 1 << 14;

/// Returns whether `instruction` repeatedly reads a location in `loop` that only another thread can change.
bool is_polling_access(const Instruction& instruction, const Loop& loop) {
  if (is_instruction_call(&instruction)) return cast<CallInst>(instruction).hasFnAttr(builtin::polls_attribute);
  if (!instruction.isAtomic() && !instruction.isVolatile()) return false;
  if (isa<LoadInst>(instruction)) return true;
  if (!loop.hasLoopInvariantOperands(&instruction)) return false;
  const auto* update = dyn_cast<AtomicRMWInst>(&instruction);
  if (update == nullptr || update->getOperation() != AtomicRMWInst::Add) return true;
  // An atomic add of a nonzero value claims the next work item, and is not a wait.
  return isa<Constant>(update->getValOperand()) && cast<Constant>(update->getValOperand())->isNullValue();
}

/// Returns the instructions of `loop` that may decide whether it exits.
InstructionSet find_exit_dependences(const Loop& loop) {
  SmallVector<BasicBlock*> exits;
  loop.getExitingBlocks(exits);
  InstructionSet sources;
  for (BasicBlock* block : exits) sources.insert(block->getTerminator());
  for (std::size_t i = 0; i < sources.size(); ++i) {
    Instruction* source = sources[i];
    for (Value* operand : source->operand_values()) {
      if (!loop.isLoopInvariant(operand)) sources.insert(cast<Instruction>(operand));
    }
    if (!isa<PHINode>(source) || source->getParent() == loop.getHeader()) continue;
    for (BasicBlock* block : loop.blocks()) sources.insert(block->getTerminator());
  }
  return sources;
}

Value* emit_block_pointer(IRBuilder<>& builder) {
  return create_pure_call(builder, builtin::block, builder.getPtrTy());
}

/// Returns whether `instruction`, in a spin loop, may bring the loop or another thread closer to an exit.
bool changes_state(const Instruction& instruction, const Loop& loop, const InstructionSet& exit_dependences) {
  if (is_polling_access(instruction, loop)) return false;
  if (get_callee_name(&instruction) == builtin::clock) return is_contained(exit_dependences, &instruction);
  return isa<CallInst>(instruction)
             ? is_external_call(&instruction) || is_instruction_call(&instruction) || isa<MemIntrinsic>(instruction)
             : instruction.mayWriteToMemory();
}

void report_progress(const Loop& loop, const InstructionSet& exit_dependences) {
  SmallVector<BasicBlock*> blocks;
  loop.getUniqueExitBlocks(blocks);
  copy_if(loop.blocks(), std::back_inserter(blocks), [&](const BasicBlock* block) {
    return any_of(*block,
                  [&](const Instruction& instruction) { return changes_state(instruction, loop, exit_dependences); });
  });
  IRBuilder<> builder(loop.getHeader()->getContext());
  for (BasicBlock* block : blocks) {
    builder.SetInsertPoint(block->getFirstInsertionPt());
    create_call(builder, builtin::progress, builder.getVoidTy(), builder.getTrue());
  }
  builder.SetInsertPoint(loop.getLoopLatch()->getTerminator());
  for (PHINode& phi : loop.getHeader()->phis()) {
    if (!exit_dependences.contains(&phi)) continue;
    Value* next_value = phi.getIncomingValueForBlock(loop.getLoopLatch());
    Value* has_changed = phi.getType()->isIntOrPtrTy() ? builder.CreateICmpNE(&phi, next_value) : builder.getTrue();
    create_call(builder, builtin::progress, builder.getVoidTy(), has_changed);
  }
}

void yield_if_spinning(Job& job, const Loop& loop) {
  const InstructionSet exit_dependences = find_exit_dependences(loop);
  const auto polls = to_vector(
      make_filter_range(exit_dependences, [&](const Instruction* source) { return is_polling_access(*source, loop); }));
  if (polls.empty()) return;
  report_progress(loop, exit_dependences);
  IRBuilder<> builder(loop.getLoopLatch()->getTerminator());
  CallInst* yield = create_call(builder, builtin::yield, builder.getVoidTy());
  yield->copyMetadata(*polls[0], job.module.getMDKindID(probe_metadata));
  for (const Instruction* poll : make_filter_range(polls, std::not_fn(is_instruction_call))) {
    yield->addFnAttr(Attribute::get(yield->getContext(), memory_poll_attribute));
    job.code.polls_global_memory |= !is_on_chip(poll->getOperand(isa<StoreInst>(poll) ? 1 : 0));
  }
}

}  // namespace

void insert_polls(Job& job) {
  for (Function& function : job.module) {
    if (function.isDeclaration()) continue;
    Analyses analyses(function);
    IRBuilder<> builder(&*function.getEntryBlock().getFirstNonPHIOrDbgOrAlloca());
    if (&function != job.kernel)
      create_call(builder, builtin::check_stack, builder.getVoidTy(), emit_block_pointer(builder));
    for (const Loop* loop : analyses.loops.getLoopsInPreorder()) {
      const unsigned max_trip_count = analyses.evolution.getSmallConstantMaxTripCount(loop);
      if (loop->isInnermost() && max_trip_count != 0 && max_trip_count <= max_unpolled_trip_count) continue;
      builder.SetInsertPoint(loop->getLoopLatch()->getTerminator());
      create_call(builder, builtin::spend, builder.getVoidTy(),
                  {emit_block_pointer(builder), builder.getInt32(loop->isInnermost() ? 1 : outer_loop_cost)});
      if (&function == job.kernel) yield_if_spinning(job, *loop);
    }
  }
}

}  // namespace kiln::spmd
