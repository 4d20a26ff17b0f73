// A barrier waits until every thread has reached it or returned. Lanes that are about to return may be pending at a
// block that the linearization orders after the barrier, so this pass moves their remaining work to the divergent
// branch:
//   if (c) { S; return; } sync   =>   if (c) S; if (c) return; sync
#include <llvm/ADT/DepthFirstIterator.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include "jit/cuda/thread_calls.h"
#include "spmd/shapes.h"

namespace kiln::spmd {
namespace {

using namespace llvm;
using BlockSet = df_iterator_default_set<BasicBlock*>;

bool has_barrier(const BasicBlock& block) {
  return any_of(block, [](const Instruction& instruction) {
    return is_contained({builtin::sync_block, builtin::sync_grid, builtin::sync_warp}, get_callee_name(&instruction));
  });
}

bool may_access_memory_from(BasicBlock* exit_start) {
  return any_of(depth_first(exit_start), [](const BasicBlock* block) {
    return any_of(*block, [](const Instruction& instruction) { return instruction.mayReadOrWriteMemory(); });
  });
}

/// Runs a copy of all blocks after successor `exit_index` of `branch`, and only then lets those lanes return.
void inline_exit_path(BranchInst& branch, unsigned exit_index) {
  BasicBlock* branch_block = branch.getParent();
  Function* kernel = branch_block->getParent();
  BasicBlock* exit_start = branch.getSuccessor(exit_index);
  BasicBlock* continuation = branch.getSuccessor(1 - exit_index);
  BasicBlock* join = BasicBlock::Create(branch_block->getContext(), "", kernel);
  BasicBlock* return_block = BasicBlock::Create(branch_block->getContext(), "", kernel);
  IRBuilder<> builder(join);
  PHINode* has_finished = builder.CreatePHI(builder.getInt1Ty(), 2);
  has_finished->addIncoming(builder.getFalse(), branch_block);
  builder.CreateCondBr(has_finished, return_block, continuation);
  IRBuilder<>(return_block).CreateRetVoid();

  ValueToValueMapTy value_map;
  SmallVector<BasicBlock*> blocks;
  for (BasicBlock* block : depth_first(exit_start))
    value_map[block] = blocks.emplace_back(CloneBasicBlock(block, value_map, "", kernel));
  remapInstructionsInBlocks(blocks, value_map);
  exit_start->removePredecessor(branch_block, true);
  continuation->replacePhiUsesWith(branch_block, join);
  branch.setSuccessor(exit_index, blocks[0]);
  branch.setSuccessor(1 - exit_index, join);
  for (BasicBlock* block : blocks) {
    for (PHINode& phi : block->phis())
      phi.removeIncomingValueIf([&](unsigned i) { return !is_contained(predecessors(block), phi.getIncomingBlock(i)); },
                                false);
    if (!isa<ReturnInst>(block->getTerminator())) continue;
    ReplaceInstWithInst(block->getTerminator(), BranchInst::Create(join));
    has_finished->addIncoming(builder.getTrue(), block);
  }
}

}  // namespace

void finish_before_barriers(Job& job) {
  Function& kernel = *job.kernel;
  BlockSet blocks_before_barrier;
  for (BasicBlock& block : kernel) {
    if (has_barrier(block)) for_each(inverse_depth_first_ext(&block, blocks_before_barrier), [](BasicBlock*) {});
  }
  if (blocks_before_barrier.empty()) return;
  BlockSet late_blocks;
  {
    const Analyses analyses(kernel);
    const ShapeAnalysis shapes(kernel, analyses, job.gang);
    const auto& nodes = shapes.linearization().nodes();
    for (const Linearization::Node& node : nodes) {
      for (const int waiting_position : has_barrier(*node.block) ? node.pending_blocks : Linearization::Positions()) {
        BasicBlock* block = nodes[waiting_position].block;
        if (!blocks_before_barrier.contains(block) && may_access_memory_from(block))
          for_each(inverse_depth_first_ext(block, late_blocks), [](BasicBlock*) {});
      }
    }
  }
  SmallVector<std::pair<BranchInst*, unsigned>> exits;
  for (BranchInst* branch : collect_instructions<BranchInst>(kernel)) {
    for (unsigned side = 0; branch->isConditional() && side < 2; ++side) {
      BasicBlock* exit_block = branch->getSuccessor(side);
      if (late_blocks.contains(exit_block) && !blocks_before_barrier.contains(exit_block) &&
          blocks_before_barrier.contains(branch->getSuccessor(1 - side)))
        exits.emplace_back(branch, side);
    }
  }
  for (const auto& [branch, side] : exits) inline_exit_path(*branch, side);
  EliminateUnreachableBlocks(kernel);
}

}  // namespace kiln::spmd
