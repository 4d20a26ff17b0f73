// Reduces a kernel to scalar operations that are safe to execute in inactive lanes.
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/PatternMatch.h>
#include <llvm/Support/KnownBits.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

#include "jit/cuda/thread_calls.h"
#include "spmd/job.h"

namespace kiln::spmd {
namespace {

using namespace llvm;

constexpr std::uint64_t max_unrolled_words = 16;

/// Expands a copy or a fill of constant length into loads and stores of words.
void expand_memory_intrinsic(MemIntrinsic& intrinsic) {
  const auto* length = dyn_cast<ConstantInt>(intrinsic.getLength());
  auto* copy = dyn_cast<MemTransferInst>(&intrinsic);
  if (length == nullptr) return;
  const Align destination_alignment = intrinsic.getDestAlign().valueOrOne();
  const Align source_alignment = copy != nullptr ? copy->getSourceAlign().valueOrOne() : destination_alignment;
  const std::uint64_t word_bytes =
      commonAlignment(std::min({destination_alignment, source_alignment, Align(4)}), length->getZExtValue()).value();
  const std::uint64_t word_count = length->getZExtValue() / word_bytes;
  if (word_count > max_unrolled_words && isa<MemMoveInst>(intrinsic)) return;
  IRBuilder<> builder(&intrinsic);
  IntegerType* word_type = builder.getIntNTy(8 * word_bytes);
  const auto read_word = [&](Value* offset, Align alignment) -> Value* {
    if (copy != nullptr) {
      LoadInst* load =
          builder.CreateAlignedLoad(word_type, builder.CreatePtrAdd(copy->getRawSource(), offset), alignment);
      load->setMetadata(struct_copy_metadata, MDNode::getDistinct(intrinsic.getContext(), {}));
      return load;
    }
    return builder.CreateMul(builder.CreateZExt(intrinsic.getArgOperand(1), word_type),
                             builder.getInt(APInt::getSplat(8 * word_bytes, APInt(8, 1))));
  };
  if (word_count <= max_unrolled_words) {
    SmallVector<Value*> words;
    for (std::uint64_t i = 0; i < word_count; ++i)
      words.push_back(read_word(builder.getInt64(i * word_bytes), commonAlignment(source_alignment, i * word_bytes)));
    for (std::uint64_t i = 0; i < word_count; ++i)
      builder.CreateAlignedStore(words[i],
                                 builder.CreatePtrAdd(intrinsic.getRawDest(), builder.getInt64(i * word_bytes)),
                                 commonAlignment(destination_alignment, i * word_bytes));
  } else {
    const auto [body, index] = SplitBlockAndInsertSimpleForLoop(builder.getInt64(word_count), intrinsic.getIterator());
    builder.SetInsertPoint(body);
    builder.SetCurrentDebugLocation(intrinsic.getDebugLoc());
    Value* offset = builder.CreateMul(index, builder.getInt64(word_bytes));
    builder.CreateAlignedStore(read_word(offset, Align(word_bytes)),
                               builder.CreatePtrAdd(intrinsic.getRawDest(), offset), Align(word_bytes));
  }
  intrinsic.eraseFromParent();
}

/// Guards the divisor so that `division` cannot trap: a GPU does not trap, and neither may an inactive lane.
void guard_division(BinaryOperator& division) {
  if (isSafeToSpeculativelyExecute(&division)) return;
  IRBuilder<> builder(&division);
  auto* type = cast<IntegerType>(division.getType());
  Value* dividend = division.getOperand(0);
  Value* divisor = division.getOperand(1);
  Value* one = ConstantInt::get(type, 1);
  if (division.getOpcode() == Instruction::UDiv || division.getOpcode() == Instruction::URem) {
    division.setOperand(1, builder.CreateBinaryIntrinsic(Intrinsic::umax, divisor, one));
    return;
  }
  // Divisors 0 and -1 become 1. The test does not involve the dividend, so a uniform divisor stays uniform.
  Value* may_trap = builder.CreateICmpULE(builder.CreateAdd(divisor, one), one);
  division.setOperand(1, builder.CreateSelect(may_trap, one, divisor));
  if (division.getOpcode() == Instruction::SRem) return;
  builder.SetInsertPoint(division.getNextNode());
  auto* result = cast<Instruction>(builder.CreateSelect(may_trap, builder.CreateMul(dividend, divisor), &division));
  division.replaceUsesWithIf(result, [&](const Use& use) { return use.getUser() != result; });
}

/// Defines shifts by the bit width or more as a GPU does, which shifts out all bits. C++ leaves them undefined.
void clamp_shift(BinaryOperator& shift) {
  Value* amount = shift.getOperand(1);
  const unsigned bit_width = shift.getType()->getScalarSizeInBits();
  if (computeKnownBits(amount, shift.getDataLayout()).getMaxValue().ult(bit_width)) return;
  IRBuilder<> builder(&shift);
  Value* max_amount = ConstantInt::get(shift.getType(), bit_width - 1);
  if (shift.getOpcode() == Instruction::AShr)
    return shift.setOperand(1, builder.CreateBinaryIntrinsic(Intrinsic::umin, amount, max_amount));
  builder.SetInsertPoint(shift.getNextNode());
  Value* result =
      builder.CreateSelect(builder.CreateICmpULE(amount, max_amount), &shift, Constant::getNullValue(shift.getType()));
  shift.replaceUsesWithIf(result, [&](const Use& use) { return use.getUser() != result; });
}

/// Traces each field of a struct to its definition, so that no struct value crosses a branch.
class FieldScalarizer {
 public:
  Value* get_field(Value* aggregate, ArrayRef<unsigned> path) {
    if (Value* inserted = FindInsertedValue(aggregate, path)) return inserted;
    auto* source = cast<Instruction>(aggregate);
    const auto key = std::pair(aggregate, path.vec());
    if (const auto it = field_cache_.find(key); it != field_cache_.end()) return it->second;
    Type* type = ExtractValueInst::getIndexedType(aggregate->getType(), path);
    IRBuilder<> builder(source);
    if (auto* phi = dyn_cast<PHINode>(source)) {
      PHINode* field = builder.CreatePHI(type, phi->getNumIncomingValues());
      field_cache_[key] = field;
      for (const Use& use : phi->incoming_values())
        field->addIncoming(get_field(use, path), phi->getIncomingBlock(use));
      return field;
    }
    if (auto* select = dyn_cast<SelectInst>(source))
      return field_cache_[key] = builder.CreateSelect(select->getCondition(), get_field(select->getTrueValue(), path),
                                                      get_field(select->getFalseValue(), path));
    if (auto* insert = dyn_cast<InsertValueInst>(source)) return get_field(insert->getAggregateOperand(), path);
    if (auto* outer_extract = dyn_cast<ExtractValueInst>(source))
      return get_field(outer_extract->getAggregateOperand(),
                       to_vector(concat<const unsigned>(outer_extract->getIndices(), path)));
    builder.SetInsertPoint(source->getNextNode());
    return field_cache_[key] = builder.CreateExtractValue(aggregate, path);
  }

 private:
  std::map<std::pair<Value*, std::vector<unsigned>>, Value*> field_cache_;
};

/// Rewrites `pow(x, 2)`, which many kernels use for a square, to `x * x`.
void simplify_power(CallInst& power) {
  if (!PatternMatch::match(power.getArgOperand(1), PatternMatch::m_SpecificFP(2))) return;
  power.replaceAllUsesWith(IRBuilder<>(&power).CreateFMul(power.getArgOperand(0), power.getArgOperand(0)));
  power.eraseFromParent();
}

}  // namespace

void expand_copies(Job& job) {
  for (MemIntrinsic* intrinsic : collect_instructions<MemIntrinsic>(*job.kernel)) expand_memory_intrinsic(*intrinsic);
}

void clamp_shifts(Job& job) {
  for (Function& function : job.module) {
    for (BinaryOperator* operation : collect_instructions<BinaryOperator>(function)) {
      if (operation->isShift()) clamp_shift(*operation);
    }
  }
}

void simplify_operations(Job& job) {
  for (Function& function : job.module) {
    for (BinaryOperator* operation : collect_instructions<BinaryOperator>(function)) {
      if (operation->isIntDivRem()) guard_division(*operation);
    }
  }
  for (CallInst* call : collect_instructions<CallInst>(*job.kernel)) {
    if (isa<NoAliasScopeDeclInst, AssumeInst>(call) || call->isLifetimeStartOrEnd() || call->isInlineAsm()) {
      call->eraseFromParent();
    } else if (is_contained({"__kiln_libm_pow", "__kiln_libm_powf"}, get_callee_name(call))) {
      simplify_power(*call);
    }
  }
  FieldScalarizer scalarizer;
  for (ExtractValueInst* field : collect_instructions<ExtractValueInst>(*job.kernel)) {
    if (field->getType()->isAggregateType() || isa<Argument>(field->getAggregateOperand())) continue;
    field->replaceAllUsesWith(scalarizer.get_field(field->getAggregateOperand(), field->getIndices()));
  }
  job.backend.run_passes(job.module, "function(adce)");
}

}  // namespace kiln::spmd
