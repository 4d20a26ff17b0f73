// Turns the gang function into a coroutine that suspends at each barrier or yield:
//   A; sync; B   =>   switch (state) { start: A; save live values; return 1;  1: B; return 0 }
// A value that is live across a wait is stored to the gang's frame at its definition, and reloaded at each use.
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

#include "jit/cuda/thread_calls.h"
#include "spmd/job.h"

namespace kiln::spmd {
namespace {

using namespace llvm;

abi::Wait get_wait_reason(StringRef callee) {
  if (callee == builtin::yield) return abi::Yielded;
  return callee == builtin::sync_block ? abi::AtBarrier : abi::AtGridBarrier;
}

void insert_resume_points(Function& gang, std::vector<int>& resume_probes) {
  BasicBlock& entry = gang.getEntryBlock();
  BasicBlock* start = entry.splitBasicBlock(entry.getFirstNonPHIOrDbgOrAlloca());
  entry.getTerminator()->eraseFromParent();
  IRBuilder<> builder(&entry);
  SwitchInst* resume_switch = builder.CreateSwitch(builder.CreateLShr(gang.getArg(5), abi::wait_bits), start);
  const auto waits =
      to_vector(make_filter_range(make_pointer_range(instructions(gang)), [](const Instruction* instruction) {
        return is_wait(get_callee_name(instruction));
      }));
  for (const auto [i, wait] : enumerate(waits)) {
    BasicBlock* wait_block = wait->getParent();
    resume_switch->addCase(builder.getInt32(i + 1), wait_block->splitBasicBlock(wait->getNextNode()));
    wait_block->getTerminator()->eraseFromParent();
    builder.SetInsertPoint(wait_block);
    builder.CreateRet(builder.getInt32((i + 1) << abi::wait_bits | get_wait_reason(get_callee_name(wait))));
    resume_probes.push_back(find_wait_probe(*wait));
    wait->eraseFromParent();
  }
}

/// Returns whether `value` can be recomputed from invariant values in at most `budget` scalar instructions.
bool can_rematerialize(const Value* value, int& budget) {
  const auto* instruction = dyn_cast<Instruction>(value);
  if (instruction == nullptr) return true;
  const bool is_pure =
      instruction->hasMetadata(LLVMContext::MD_invariant_load) ||
      (isa<GetElementPtrInst, CastInst, CmpInst, BinaryOperator>(instruction) && !instruction->isIntDivRem());
  --budget;
  return is_pure && budget >= 0 &&
         all_of(instruction->operands(), [&](const Value* operand) { return can_rematerialize(operand, budget); });
}

Value* rematerialize(Value* value, IRBuilder<>& builder) {
  const auto* instruction = dyn_cast<Instruction>(value);
  if (instruction == nullptr) return value;
  Instruction* clone = instruction->clone();
  for (Use& operand : clone->operands()) operand.set(rematerialize(operand, builder));
  return builder.Insert(clone);
}

}  // namespace

void split_at_waits(Job& job) {
  Function& gang = *job.kernel;
  job.code.frame_bytes = job.local_bytes;
  if (!job.code.may_suspend) return;
  EliminateUnreachableBlocks(gang);
  insert_resume_points(gang, job.code.resume_probes);
  gang.addParamAttr(4, Attribute::NoAlias);
  const DominatorTree dominators(gang);
  const DataLayout& layout = gang.getDataLayout();
  std::uint64_t frame_end = 0;
  for (Instruction* value : collect_instructions<Instruction>(gang)) {
    const auto uses_after_wait = to_vector(make_filter_range(
        make_pointer_range(value->uses()), [&](const Use* use) { return !dominators.dominates(value, *use); }));
    if (uses_after_wait.empty()) continue;
    int budget = 3;
    const bool should_rematerialize = can_rematerialize(value, budget);
    const Align alignment = std::min(layout.getPrefTypeAlign(value->getType()), Align(64));
    const std::uint64_t offset = alignTo(frame_end, alignment);
    const auto get_slot_address = [&](IRBuilder<>& builder) {
      return builder.CreatePtrAdd(gang.getArg(4), builder.getInt64(offset));
    };
    DenseMap<const Instruction*, Value*> copies;
    for (Use* use : uses_after_wait) {
      auto* user = cast<Instruction>(use->getUser());
      if (const auto* phi = dyn_cast<PHINode>(user)) user = phi->getIncomingBlock(*use)->getTerminator();
      IRBuilder<> builder(user);
      Value*& copy = copies[user];
      if (copy == nullptr)
        copy = should_rematerialize ? rematerialize(value, builder)
                                    : builder.CreateAlignedLoad(value->getType(), get_slot_address(builder), alignment);
      use->set(copy);
    }
    if (should_rematerialize) continue;
    IRBuilder<> builder(value->getParent(), *value->getInsertionPointAfterDef());
    builder.CreateAlignedStore(value, get_slot_address(builder), alignment);
    frame_end = offset + layout.getTypeAllocSize(value->getType());
  }
  job.code.frame_bytes += static_cast<std::int64_t>(alignTo(frame_end, 128));
}

}  // namespace kiln::spmd
