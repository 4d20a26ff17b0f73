// Lets the checker see a use of a `wgmma` accumulator before its wait. Each value and array element that may hold an
// accumulator gets a shadow: the number of the group that computes it, or zero. Copies carry the shadow along.
//   d = wgmma(d); x = d * 2   =>   d, group = wgmma(d, group); use_accumulator(group); x = d * 2
#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicInst.h>

#include "spmd/job.h"

namespace kiln::spmd {
namespace {

using namespace llvm;

class AccumulatorTracker {
 public:
  explicit AccumulatorTracker(Job& job) : job_(job), builder_(job.module.getContext()) {}

  void instrument_kernel() {
    for (CallInst* call : collect_instructions<CallInst>(*job_.kernel)) {
      if (is_product(call)) add_product(*call);
    }
    find_holders();
    for (Value* holder : holders_) create_shadow(*cast<Instruction>(holder));
    for (Instruction* instruction : original_instructions_) connect_shadows(*instruction);
  }

 private:
  static constexpr unsigned first_accumulator = first_instruction_operand + runtime::WarpgroupMmaSlot::accumulators;

  bool is_product(const Value* value) const {
    const runtime::Instruction* instruction = find_runtime_instruction(job_, value);
    return instruction != nullptr && instruction->opcode == runtime::Opcode::WarpgroupMma;
  }

  static bool is_word(const Value* value) { return value->getType()->isIntegerTy(32) || value->getType()->isFloatTy(); }

  static AllocaInst* find_array(Value* pointer) { return dyn_cast<AllocaInst>(getUnderlyingObject(pointer, 0)); }

  /// Returns whether `use` only copies its value.
  static bool is_copy(const Use& use) {
    if (auto* store = dyn_cast<StoreInst>(use.getUser()))
      return use.getOperandNo() == 0 && find_array(store->getPointerOperand()) != nullptr;
    return isa<PHINode, BitCastInst, SelectInst>(use.getUser()) && !use.getUser()->getType()->isVectorTy();
  }

  void add_product(CallInst& product) {
    const auto results = to_vector(product.users());
    builder_.SetInsertPoint(product.getNextNode());
    Value* group = builder_.CreateExtractValue(&product, product.getType()->getArrayNumElements() - 1);
    for (User* result : results) {
      holders_.insert(result);
      shadows_[result] = group;
    }
  }

  /// Finds the values and the arrays that an accumulator is copied to.
  void find_holders() {
    for (std::size_t old_size = 0; std::exchange(old_size, holders_.size()) != holders_.size();) {
      for (Instruction* instruction : original_instructions_) {
        auto* load = dyn_cast<LoadInst>(instruction);
        if (load != nullptr && is_word(load) && holders_.contains(find_array(load->getPointerOperand())))
          holders_.insert(load);
        for (const Use& use : instruction->operands()) {
          if (is_word(use) && holders_.contains(use) && is_copy(use))
            holders_.insert(isa<StoreInst>(instruction) ? find_array(getLoadStorePointerOperand(instruction))
                                                        : instruction);
        }
      }
    }
  }

  void create_shadow(Instruction& holder) {
    builder_.SetInsertPoint(&holder);
    if (auto* array = dyn_cast<AllocaInst>(&holder)) {
      const std::uint64_t word_count =
          divideCeil(array->getAllocationSize(job_.module.getDataLayout())->getFixedValue(), 4);
      AllocaInst* shadow = builder_.CreateAlloca(ArrayType::get(builder_.getInt32Ty(), word_count));
      builder_.CreateMemSet(shadow, builder_.getInt8(0), 4 * word_count, Align(4));
      shadows_[array] = shadow;
    } else if (isa<PHINode>(holder)) {
      shadows_[&holder] = builder_.CreatePHI(builder_.getInt32Ty(), 2);
    } else if (!shadows_.contains(&holder)) {
      // A placeholder, whose operand `connect_shadows` sets.
      shadows_[&holder] = builder_.CreateFreeze(builder_.getInt32(0));
    }
  }

  Value* get_shadow(Value* value) {
    return is_word(value) && shadows_.contains(value) ? shadows_[value] : builder_.getInt32(0);
  }

  Value* emit_shadow_address(Value* pointer) {
    AllocaInst* array = find_array(pointer);
    return builder_.CreatePtrAdd(
        shadows_[array], builder_.CreateAnd(emit_offset_in_array(builder_, pointer, *array), ~std::uint64_t{3}));
  }

  void connect_shadows(Instruction& instruction) {
    builder_.SetInsertPoint(&instruction);
    auto* shadow = dyn_cast_or_null<Instruction>(shadows_.lookup(&instruction));
    const auto define_shadow = [&](Value* value) {
      shadow->moveBefore(instruction.getIterator());
      shadow->setOperand(0, value);
    };
    if (auto* phi = dyn_cast<PHINode>(&instruction); phi != nullptr && shadow != nullptr) {
      for (const Use& use : phi->incoming_values())
        cast<PHINode>(shadow)->addIncoming(get_shadow(use), phi->getIncomingBlock(use));
    } else if (isa<LoadInst>(instruction) && shadow != nullptr) {
      define_shadow(builder_.CreateLoad(builder_.getInt32Ty(), emit_shadow_address(instruction.getOperand(0))));
    } else if (isa<BitCastInst>(instruction) && shadow != nullptr) {
      define_shadow(get_shadow(instruction.getOperand(0)));
    } else if (isa<SelectInst>(instruction) && shadow != nullptr) {
      define_shadow(builder_.CreateSelect(instruction.getOperand(0), get_shadow(instruction.getOperand(1)),
                                          get_shadow(instruction.getOperand(2))));
    } else if (isa<StoreInst>(instruction) && holders_.contains(find_array(instruction.getOperand(1)))) {
      builder_.CreateStore(get_shadow(instruction.getOperand(0)), emit_shadow_address(instruction.getOperand(1)));
    } else if (is_product(&instruction)) {
      instruction.setOperand(first_instruction_operand + runtime::WarpgroupMmaSlot::input_group,
                             get_shadow(instruction.getOperand(first_accumulator)));
    } else if (get_callee_name(&instruction) != builtin::observe) {
      check_uses(instruction);
    }
  }

  void check_uses(Instruction& user) {
    for (Value* operand : to_vector(user.operand_values())) {
      if (isa<Constant>(get_shadow(operand))) continue;
      CallInst* call = create_instruction_call(builder_, job_.code.instructions, {runtime::Opcode::UseAccumulator},
                                               builder_.getInt32(0), get_shadow(operand), 0);
      add_instruction_probe(job_, *call);
    }
  }

  Job& job_;
  IRBuilder<> builder_;
  SmallVector<Instruction*> original_instructions_ = collect_instructions<Instruction>(*job_.kernel);
  SetVector<Value*> holders_;
  DenseMap<Value*, Value*> shadows_;
};

}  // namespace

void track_accumulators(Job& job) {
  if (!job.request.is_checked() ||
      std::ranges::count(job.code.instructions, runtime::Opcode::WarpgroupMma, &runtime::Instruction::opcode) == 0)
    return;
  AccumulatorTracker(job).instrument_kernel();
  expand_copies(job);
}

}  // namespace kiln::spmd
