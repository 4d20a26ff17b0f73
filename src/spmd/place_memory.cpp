// Assigns addresses to parameters, shared arrays and local arrays.
#include <llvm/Analysis/Utils/Local.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/ReplaceConstant.h>

#include "jit/cuda/thread_calls.h"
#include "spmd/job.h"
#include "support/stated_limits.h"

namespace kiln::spmd {
namespace {

using namespace llvm;

/// The gap between shared arrays under the checker, so that an out-of-bounds access does not land in the next array.
constexpr std::int64_t gap_bytes = 256;

struct PointerUses {
  bool may_write = false;         ///< Whether it has any use other than being read from, or an instruction's operand.
  bool is_store_operand = false;  ///< Whether it is the destination or the tensor map of a bulk store.
};

PointerUses analyze_uses(const Job& job, Value* pointer) {
  PointerUses uses;
  SmallPtrSet<Value*, 16> visited_values{pointer};
  for (SmallVector<Value*> worklist{pointer}; !worklist.empty();) {
    for (const Use& use : worklist.pop_back_val()->uses()) {
      User* user = use.getUser();
      const auto* copy = dyn_cast<MemTransferInst>(user);
      if (isa<GetElementPtrInst, PHINode, SelectInst, CastInst, BinaryOperator>(user)) {
        if (visited_values.insert(user).second) worklist.push_back(user);
      } else if (is_instruction_call(user)) {
        uses.is_store_operand |=
            job.code.instructions[cast<ConstantInt>(user->getOperand(0))->getZExtValue()].writes_global_memory;
      } else if (!isa<LoadInst, ICmpInst>(user) && (copy == nullptr || &use != &copy->getRawSourceUse())) {
        uses.may_write = true;
      }
    }
  }
  return uses;
}

IRBuilder<> make_entry_builder(Function& function) {
  return IRBuilder<>(&function.getEntryBlock(), function.getEntryBlock().begin());
}

/// Returns the accesses to `array` if all its uses are aligned loads and stores of one size, and otherwise nullopt.
std::optional<SmallVector<Instruction*>> find_uniform_size_accesses(AllocaInst& array) {
  SmallVector<Instruction*> accesses;
  const auto get_access_bytes = [&](const Instruction* access) {
    return array.getDataLayout().getTypeStoreSize(getLoadStoreType(access));
  };
  for (SmallVector<Value*> worklist{&array}; !worklist.empty();) {
    Value* pointer = worklist.pop_back_val();
    for (const Use& use : pointer->uses()) {
      auto* user = cast<Instruction>(use.getUser());
      if (isa<GetElementPtrInst>(user)) {
        worklist.push_back(user);
        continue;
      }
      if (!isa<LoadInst>(user) && (!isa<StoreInst>(user) || use.getOperandNo() != StoreInst::getPointerOperandIndex()))
        return std::nullopt;
      accesses.push_back(user);
      if (get_access_bytes(user) != get_access_bytes(accesses[0]) || !isPowerOf2_64(get_access_bytes(user)) ||
          getLoadStoreAlignment(user).value() < get_access_bytes(user))
        return std::nullopt;
    }
  }
  return accesses;
}

/// Interleaves the lanes' arrays element by element, so that an access with a uniform index is one vector access.
void interleave_lanes(AllocaInst& array, ArrayRef<Instruction*> accesses, Value* start, Value* lane, int lane_count) {
  for (Instruction* access : accesses) {
    IRBuilder<> builder(access);
    const std::uint64_t access_bytes = access->getDataLayout().getTypeStoreSize(getLoadStoreType(access));
    Value* offset = emit_offset_in_array(builder, getLoadStorePointerOperand(access), array);
    Value* row = builder.CreatePtrAdd(start, builder.CreateMul(offset, builder.getInt64(lane_count)));
    access->setOperand(isa<StoreInst>(access) ? 1 : 0,
                       builder.CreatePtrAdd(row, builder.CreateMul(lane, builder.getInt64(access_bytes))));
    setLoadStoreAlignment(access, Align(access_bytes));
  }
}

}  // namespace

Value* emit_offset_in_array(IRBuilderBase& builder, Value* pointer, AllocaInst& array, bool may_overflow) {
  Value* offset = builder.getInt64(0);
  for (; auto* gep = dyn_cast<GEPOperator>(pointer); pointer = gep->getPointerOperand())
    offset = builder.CreateAdd(offset, emitGEPOffset(&builder, array.getDataLayout(), gep, may_overflow));
  return pointer == &array ? offset
                           : builder.CreateAdd(offset, builder.CreatePtrDiff(builder.getInt8Ty(), pointer, &array));
}

void find_writes(Job& job) {
  const bool has_bulk_stores = std::ranges::any_of(job.code.instructions, &runtime::Instruction::writes_global_memory);
  for (Argument& parameter : job.kernel->args()) {
    const PointerUses uses = parameter.getType()->isPointerTy() ? analyze_uses(job, &parameter) : PointerUses();
    const runtime::NativeType& type = job.request.parameters[parameter.getArgNo()].type;
    Type* struct_type = parameter.getParamByValType();
    const bool is_written = uses.may_write && !type.is_const;
    // A struct may be a tensor map, which escapes to a bulk store.
    job.code.is_written.push_back(uses.is_store_operand ||
                                  (struct_type != nullptr ? uses.may_write && has_bulk_stores : is_written));
    if (struct_type == nullptr || !is_written) continue;
    IRBuilder<> builder = make_entry_builder(*job.kernel);
    AllocaInst* copy = builder.CreateAlloca(struct_type);
    copy->setAlignment(std::max(copy->getAlign(), Align(type.alignment)));
    parameter.replaceAllUsesWith(copy);
    builder.CreateMemCpy(copy, copy->getAlign(), &parameter, Align(std::min<std::int64_t>(type.alignment, 8)),
                         type.bytes);
  }
}

void lay_out_shared_memory(Job& job) {
  const DataLayout& layout = job.module.getDataLayout();
  const std::int64_t gap = job.request.is_checked() ? gap_bytes : 0;
  std::int64_t end = 0;
  for (GlobalVariable& array : job.module.globals()) {
    array.removeDeadConstantUsers();
    if (!array.hasAttribute(shared_attribute) || array.isDeclaration() || array.use_empty()) continue;
    const auto bytes = static_cast<std::int64_t>(layout.getTypeAllocSize(array.getValueType()));
    const Align alignment = std::max(array.getAlign().valueOrOne(), Align(bytes >= 64 ? 64 : 16));
    end = static_cast<std::int64_t>(alignTo(end, alignment));
    array.addAttribute(shared_attribute, std::to_string(end));
    job.code.static_shared_bytes += bytes;
    end += bytes + gap;
  }
  GlobalVariable* dynamic_array = job.module.getNamedGlobal("dynamic");
  const Align alignment =
      std::max(dynamic_array != nullptr ? dynamic_array->getAlign().valueOrOne() : Align(), Align(128));
  job.code.dynamic_shared_start = static_cast<std::int64_t>(alignTo(end, alignment));
  if (dynamic_array != nullptr)
    dynamic_array->addAttribute(shared_attribute, std::to_string(job.code.dynamic_shared_start));
}

void place_memory(Job& job) {
  IRBuilder<> builder = make_entry_builder(*job.kernel);
  Value* arguments = load_block_field(builder, builder.getPtrTy(), offsetof(abi::Block, arguments));
  for (Argument& parameter : job.kernel->args()) {
    const std::int64_t offset = job.request.parameters[parameter.getArgNo()].offset;
    parameter.replaceAllUsesWith(parameter.hasByValAttr()
                                     ? builder.CreatePtrAdd(arguments, builder.getInt64(offset))
                                     : load_invariant(builder, parameter.getType(), arguments, offset));
  }
  for (GlobalVariable& array : job.module.globals()) {
    if (!array.hasAttribute(shared_attribute)) continue;
    convertUsersOfConstantsToInstructions({&array});
    const std::uint64_t offset =
        std::strtoull(array.getAttribute(shared_attribute).getValueAsString().str().c_str(), nullptr, 10);
    DenseMap<const Function*, Value*> addresses;
    for (Use& use : make_early_inc_range(array.uses())) {
      Function* function = cast<Instruction>(use.getUser())->getFunction();
      Value*& address = addresses[function];
      IRBuilder<> entry_builder = make_entry_builder(*function);
      if (address == nullptr)
        address = entry_builder.CreatePtrAdd(create_pure_call(entry_builder, builtin::shared, entry_builder.getPtrTy()),
                                             entry_builder.getInt64(offset));
      use.set(address);
    }
  }
}

void place_locals(Job& job) {
  const int lane_count = job.gang.lane_count;
  IRBuilder<> builder = make_entry_builder(*job.kernel);
  Value* locals = create_pure_call(builder, builtin::locals, builder.getPtrTy());
  Value* lane =
      builder.CreateZExt(create_pure_call(builder, builtin::lane, builder.getInt32Ty()), builder.getInt64Ty());
  for (AllocaInst* array : collect_instructions<AllocaInst>(*job.kernel)) {
    const auto size = array->getAllocationSize(job.module.getDataLayout());
    if (!size) throw_error({}, "unsupported-syntax", "`alloca` of a size that is not constant cannot run on the CPU");
    const auto bytes = static_cast<std::int64_t>(alignTo(size->getFixedValue(), array->getAlign()));
    if (bytes > limits::max_local_bytes - (job.local_bytes / lane_count))
      throw_error({}, "kernel-too-large",
                  "a thread may have {} bytes of local arrays, but this kernel needs at least {}",
                  limits::max_local_bytes, bytes + (job.local_bytes / lane_count));
    builder.SetInsertPoint(cast<Instruction>(lane)->getNextNode());
    Value* start = builder.CreatePtrAdd(locals, builder.getInt64(job.local_bytes));
    job.local_bytes += static_cast<std::int64_t>(alignTo(bytes * lane_count, 128));
    if (const auto accesses = find_uniform_size_accesses(*array))
      interleave_lanes(*array, *accesses, start, lane, lane_count);
    array->replaceAllUsesWith(builder.CreatePtrAdd(start, builder.CreateMul(lane, builder.getInt64(bytes))));
    array->eraseFromParent();
  }
}

}  // namespace kiln::spmd
