#include "jit/cuda/thread_calls.h"

#include <llvm/ADT/SmallVectorExtras.h>
#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

#include "jit/cuda/unit.h"
#include "runtime/thread_abi.h"

namespace kiln::spmd {

using namespace llvm;

StringRef get_callee_name(const Value* value) {
  const auto* call = dyn_cast_or_null<CallInst>(value);
  return call != nullptr && call->getCalledFunction() != nullptr ? call->getCalledFunction()->getName() : "";
}

std::vector<CallInst*> find_calls(Function& function, StringRef name) {
  std::vector<CallInst*> calls;
  for (Instruction& instruction : instructions(function)) {
    if (get_callee_name(&instruction) == name) calls.push_back(cast<CallInst>(&instruction));
  }
  return calls;
}

bool is_wait(StringRef name) { return is_contained({builtin::sync_block, builtin::sync_grid, builtin::yield}, name); }

bool is_warp_operation(StringRef name) {
  return is_contained({builtin::sync_warp, builtin::active_lanes, builtin::ballot, builtin::shuffle}, name) ||
         name.starts_with(builtin::instruction_prefix);
}

bool is_thread_dependent(StringRef name) {
  return name == "__kiln_threadIdx" || name == "__kiln_blockDim" || name == builtin::lane || is_wait(name) ||
         is_warp_operation(name);
}

bool is_external_call(const Value* value) {
  const StringRef name = get_callee_name(value);
  const auto* call = dyn_cast<CallInst>(value);
  return call != nullptr && !call->isInlineAsm() && !name.starts_with("llvm.") &&
         (!name.starts_with(builtin::prefix) || call->doesNotReturn());
}

CallInst* create_call(IRBuilderBase& builder, StringRef name, Type* result_type, ArrayRef<Value*> operands) {
  const auto types = map_to_vector(operands, [](Value* operand) { return operand->getType(); });
  FunctionCallee callee =
      builder.GetInsertBlock()->getModule()->getOrInsertFunction(name, FunctionType::get(result_type, types, false));
  cast<Function>(callee.getCallee())->setDoesNotThrow();
  return builder.CreateCall(callee, operands);
}

CallInst* create_pure_call(IRBuilderBase& builder, StringRef name, Type* result_type, ArrayRef<Value*> operands) {
  CallInst* call = create_call(builder, name, result_type, operands);
  Function* callee = call->getCalledFunction();
  callee->setDoesNotAccessMemory();
  callee->setWillReturn();
  callee->setSpeculatable();
  callee->setNotConvergent();
  return call;
}

CallInst* create_instruction_call(IRBuilderBase& builder, std::vector<runtime::Instruction>& instructions,
                                  runtime::Instruction instruction, Value* member_mask, ArrayRef<Value*> slots,
                                  int result_count) {
  using enum runtime::Opcode;
  Type* word_type = builder.getInt32Ty();
  Type* result_type = result_count == 0 ? builder.getVoidTy() : ArrayType::get(word_type, result_count);
  const FunctionCallee callee = builder.GetInsertBlock()->getModule()->getOrInsertFunction(
      (builtin::instruction_prefix + Twine(result_count)).str(), FunctionType::get(result_type, true));
  SmallVector<Value*> operands{builder.getInt32(instructions.size()), member_mask};
  append_range(operands, slots);
  CallInst* call = builder.CreateCall(callee, operands);
  call->setDoesNotThrow();
  call->setConvergent();
  call->setCannotMerge();
  // Otherwise LLVM may freeze the results as one aggregate, which cannot be vectorized.
  if (result_count != 0) call->addRetAttr(Attribute::NoUndef);
  if (is_contained({Reduce, Match, Mma, UseAccumulator}, instruction.opcode)) call->setOnlyAccessesInaccessibleMemory();
  if (is_contained({WarpgroupWait, BarrierWait, ClusterWait, MbarrierWait}, instruction.opcode))
    call->addFnAttr(Attribute::get(builder.getContext(), builtin::polls_attribute));
  instructions.push_back(std::move(instruction));
  return call;
}

bool is_instruction_call(const Value* value) { return get_callee_name(value).starts_with(builtin::instruction_prefix); }

Value* load_invariant(IRBuilderBase& builder, Type* type, Value* base, std::size_t offset) {
  LoadInst* value = builder.CreateAlignedLoad(
      type, builder.CreateConstInBoundsGEP1_64(builder.getInt8Ty(), base, offset), commonAlignment(Align(8), offset));
  value->setMetadata(LLVMContext::MD_invariant_load, MDNode::get(builder.getContext(), {}));
  return value;
}

Value* load_block_field(IRBuilderBase& builder, Type* type, std::size_t offset) {
  CallInst* block = create_pure_call(builder, builtin::block, builder.getPtrTy());
  block->addDereferenceableRetAttr(sizeof(abi::Block));
  block->addRetAttr(Attribute::getWithAlignment(builder.getContext(), Align(8)));
  return load_invariant(builder, type, block, offset);
}

std::vector<SourceLoc> find_source_locations(const Instruction& instruction,
                                             const std::vector<const jit::Unit*>& units) {
  std::vector<SourceLoc> locations;
  for (const DILocation* location = instruction.getDebugLoc().get(); location != nullptr;
       location = location->getInlinedAt()) {
    const StringRef name = location->getFilename();
    const std::string path =
        name.starts_with("/") ? name.str() : (location->getDirectory().rtrim('/') + "/" + name).str();
    for (const jit::Unit* unit : units) {
      if (SourceLoc loc =
              unit->find_location(path, static_cast<int>(location->getLine()), static_cast<int>(location->getColumn()));
          loc.file) {
        locations.push_back(std::move(loc));
        break;
      }
    }
  }
  return locations;
}

SourceLoc find_source_location(const Instruction& instruction, const std::vector<const jit::Unit*>& units) {
  const std::vector<SourceLoc> locations = find_source_locations(instruction, units);
  return locations.empty() ? SourceLoc() : locations[0];
}

}  // namespace kiln::spmd
