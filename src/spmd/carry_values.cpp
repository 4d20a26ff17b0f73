// Loop rotation copies the exit test to the latch, so a subexpression that the test and the body share is computed
// twice. This pass carries the test's value into the next iteration:
//   do { a = y * y; ...; y = ...; } while (y * y < 4)   =>   t = y * y; do { a = t; ...; t = y * y; } while (t < 4)
// Multiplications are first fused into multiply-adds, where recomputing them is free.
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/PatternMatch.h>

#include "spmd/job.h"

namespace kiln::spmd {
namespace {

using namespace llvm;
using namespace PatternMatch;

void fuse_multiply_add(BinaryOperator& sum) {
  const bool is_subtraction = sum.getOpcode() == Instruction::FSub;
  if ((!is_subtraction && sum.getOpcode() != Instruction::FAdd) || !sum.hasAllowContract()) return;
  for (const unsigned side : {0U, 1U}) {
    auto* product = dyn_cast<Instruction>(sum.getOperand(side));
    if (product == nullptr || !match(product, m_OneUse(m_FMul(m_Value(), m_Value()))) || !product->hasAllowContract() ||
        product->getParent() != sum.getParent())
      continue;
    IRBuilder<> builder(&sum);
    const auto negate_if = [&](bool should_negate, Value* value) {
      return should_negate ? builder.CreateFNeg(value) : value;
    };
    sum.replaceAllUsesWith(
        builder.CreateIntrinsic(sum.getType(), Intrinsic::fmuladd,
                                {negate_if(is_subtraction && side == 1, product->getOperand(0)), product->getOperand(1),
                                 negate_if(is_subtraction && side == 0, sum.getOperand(1 - side))}));
    sum.eraseFromParent();
    product->eraseFromParent();
    return;
  }
}

void carry_value(BinaryOperator& body_operation, const Loop& loop, const DominatorTree& dominators) {
  const auto is_known_on_entry = [&](const Value* operand) {
    return loop.isLoopInvariant(operand) ||
           (isa<PHINode>(operand) && cast<PHINode>(operand)->getParent() == loop.getHeader());
  };
  if (!body_operation.getType()->isFloatingPointTy() || !all_of(body_operation.operands(), is_known_on_entry) ||
      loop.hasLoopInvariantOperands(&body_operation))
    return;
  const auto translate_operand = [&](unsigned i, const BasicBlock* predecessor) {
    return body_operation.getOperand(i)->DoPHITranslation(loop.getHeader(), predecessor);
  };
  Value* lhs = translate_operand(0, loop.getLoopLatch());
  Value* rhs = translate_operand(1, loop.getLoopLatch());
  if (isa<Constant>(lhs)) return;
  for (User* latch_operation : lhs->users()) {
    if (latch_operation == &body_operation ||
        !match(latch_operation, m_BinOp(body_operation.getOpcode(), m_Specific(lhs), m_Specific(rhs))) ||
        !dominators.dominates(latch_operation, loop.getLoopLatch()->getTerminator()))
      continue;
    BasicBlock* preheader = loop.getLoopPreheader();
    PHINode* carried_phi = PHINode::Create(body_operation.getType(), 2, "", loop.getHeader()->begin());
    carried_phi->addIncoming(
        IRBuilder<>(preheader->getTerminator())
            .CreateBinOp(body_operation.getOpcode(), translate_operand(0, preheader), translate_operand(1, preheader)),
        preheader);
    carried_phi->addIncoming(latch_operation, loop.getLoopLatch());
    body_operation.replaceAllUsesWith(carried_phi);
    body_operation.eraseFromParent();
    return;
  }
}

}  // namespace

void carry_values(Job& job) {
  for (WeakVH operation : to_vector_of<WeakVH>(collect_instructions<BinaryOperator>(*job.kernel))) {
    if (operation != nullptr) fuse_multiply_add(*cast<BinaryOperator>(operation));
  }
  const Analyses analyses(*job.kernel);
  for (BinaryOperator* operation : collect_instructions<BinaryOperator>(*job.kernel)) {
    const Loop* loop = analyses.loops[operation->getParent()];
    if (loop != nullptr && loop->isInnermost()) carry_value(*operation, *loop, analyses.dominators);
  }
}

}  // namespace kiln::spmd
