// Inserts probes, which map runtime events to source locations. Assertions and warp operations always get one. Under
// the checker, so does every memory access and synchronization, before any optimization can move or remove it.
#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/Demangle/Demangle.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/PatternMatch.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

#include "jit/cuda/thread_calls.h"
#include "runtime/gpu/architecture.h"
#include "spmd/job.h"
#include "spmd/shapes.h"

namespace kiln::spmd {
namespace {

using namespace llvm;
using runtime::Origin;
using Kind = runtime::Probe::Kind;

/// Returns the source name of `variable`: "tile" for "variable.unit0._ZZ9transposePfE4tile".
std::string get_source_name(const GlobalVariable& variable) {
  const StringRef symbol =
      variable.hasAttribute("name") ? variable.getAttribute("name").getValueAsString() : variable.getName();
  const std::string name = demangle(symbol.rsplit('.').second);
  return name.substr(name.rfind(':') + 1);
}

/// Returns whether a use that satisfies `is_goal` is reachable from `start` through users that satisfy `should_follow`.
bool reaches_use(const Value* start, function_ref<bool(const User*)> should_follow,
                 function_ref<bool(const Use&)> is_goal) {
  SmallSetVector<const Value*, 16> visited_values;
  visited_values.insert(start);
  for (std::size_t i = 0; i < visited_values.size(); ++i) {
    for (const Use& use : visited_values[i]->uses()) {
      if (is_goal(use)) return true;
      if (should_follow(use.getUser())) visited_values.insert(use.getUser());
    }
  }
  return false;
}

/// Returns whether `load` supplies the expected value of an `atomicCAS` loop, which tolerates a stale value.
bool feeds_compare_exchange(const LoadInst& load) {
  return reaches_use(&load, IsaPred<PHINode, CastInst>,
                     [](const Use& use) { return isa<AtomicCmpXchgInst>(use.getUser()) && use.getOperandNo() == 1; });
}

/// Returns whether `load` only preserves the neighboring bits of a bit-field that is being stored.
bool is_bit_field_merge(const LoadInst& load) {
  using namespace PatternMatch;
  const auto is_merge = [](const User* user) {
    return match(user, m_And(m_Value(), m_Constant())) || match(user, m_Or(m_Value(), m_Value()));
  };
  return load.hasOneUse() && match(load.user_back(), m_And(m_Specific(&load), m_Constant())) &&
         reaches_use(&load, is_merge, [&](const Use& use) {
           return isa<StoreInst>(use.getUser()) &&
                  getLoadStorePointerOperand(use.getUser()) == load.getPointerOperand();
         });
}

/// Returns whether a pointer of unknown origin could point to `variable`, or be loaded from it.
bool may_escape(const GlobalVariable& variable) {
  return !variable.hasAttribute(shared_attribute) && reaches_use(&variable, IsaPred<GEPOperator>, [](const Use& use) {
    const User* user = use.getUser();
    const bool is_accessed =
        getLoadStorePointerOperand(user) == use.get() || isa<AtomicRMWInst, AtomicCmpXchgInst, GEPOperator>(user);
    return is_accessed ? isa<LoadInst>(user) && user->getType()->isPointerTy()
                       : !get_callee_name(user).starts_with("kiln_") &&
                             get_callee_name(user) != builtin::assertion_failed && get_callee_name(user) != "vprintf";
  });
}

bool is_derived_from_pointer(const Value* integer, int depth = 0) {
  const auto* operation = dyn_cast<Operator>(integer);
  return isa_and_present<PtrToIntOperator>(operation) ||
         (isa<BinaryOperator>(integer) && depth < 8 &&
          any_of(
              operation->operands(),
              [&](const Value* operand) { return is_derived_from_pointer(operand, depth + 1); }));
}

/// Groups adjacent loads, or stores, as a GPU compiler does where their alignment allows. Maps the first access of
/// each group to the group's size in bytes, and the others to zero.
DenseMap<const Instruction*, int> find_vector_accesses(const Function& function) {
  const DataLayout& layout = function.getDataLayout();
  DenseMap<const Instruction*, int> group_bytes;
  for (const BasicBlock& block : function) {
    std::map<std::tuple<const Value*, bool, std::int64_t>, const Instruction*> accesses_by_address;
    for (const Instruction& access : block) {
      std::int64_t offset = 0;
      if (!isa<LoadInst, StoreInst>(access)) continue;
      const Value* base = GetPointerBaseWithConstantOffset(getLoadStorePointerOperand(&access), offset, layout);
      accesses_by_address.try_emplace({base, isa<StoreInst>(access), offset}, &access);
    }
    const auto get_access_bytes = [&](const Instruction* access) {
      return static_cast<int>(layout.getTypeStoreSize(getLoadStoreType(access)));
    };
    for (const auto& [address_key, first_access] : accesses_by_address) {
      const auto [base, is_store, offset] = address_key;
      const auto max_bytes = std::min<std::int64_t>(
          static_cast<std::int64_t>(getLoadStoreAlignment(first_access).value()), gpu::vector_bytes);
      if (!group_bytes.try_emplace(first_access, get_access_bytes(first_access)).second) continue;
      for (int total_bytes = get_access_bytes(first_access);
           total_bytes < max_bytes && accesses_by_address.contains({base, is_store, offset + total_bytes});) {
        const Instruction* next_access = accesses_by_address.at({base, is_store, offset + total_bytes});
        total_bytes += get_access_bytes(next_access);
        group_bytes[next_access] = 0;
        group_bytes[first_access] = static_cast<int>(PowerOf2Ceil(total_bytes));
      }
    }
  }
  return group_bytes;
}

/// Returns whether `object` is the start of a window of 32-bit shared addresses.
bool is_shared_window(const Value* object) {
  const auto* load = dyn_cast_or_null<LoadInst>(object);
  return get_callee_name(object) == builtin::shared ||
         (load != nullptr && get_callee_name(getUnderlyingObject(load->getPointerOperand())) == builtin::block);
}

/// Adds `probe` at the location of `instruction`, and returns its index.
ConstantInt* add_probe_at(Job& job, const Instruction& instruction, runtime::Probe probe) {
  const std::vector<SourceLoc> locations = find_source_locations(instruction, job.request.units);
  if (!locations.empty()) probe.loc = locations[0];
  if (locations.size() > 1 && probe.kind >= Kind::Wait) probe.kernel_loc = locations.back();
  job.code.probes.push_back(std::move(probe));
  return ConstantInt::get(Type::getInt32Ty(instruction.getContext()), job.code.probes.size() - 1);
}

void set_wait_probe(Instruction& instruction, ConstantInt* probe) {
  instruction.setMetadata(probe_metadata, MDNode::get(instruction.getContext(), ConstantAsMetadata::get(probe)));
}

class ProbeInserter {
 public:
  explicit ProbeInserter(Job& job)
      : job_(job), layout_(job.module.getDataLayout()), builder_(job.module.getContext()) {}

  void instrument_function(Function& function) {
    if (job_.request.is_checked()) vector_access_bytes_ = find_vector_accesses(function);
    const auto original_instructions = collect_instructions<Instruction>(function);
    for (Instruction& instruction : make_pointee_range(original_instructions)) {
      const StringRef callee = get_callee_name(&instruction);
      builder_.SetInsertPoint(&instruction);
      if (&function == job_.kernel && (is_wait(callee) || instruction.isAtomic() || instruction.isVolatile()))
        set_wait_probe(instruction, add_probe({Kind::Wait}));
      if (has_member_mask(callee) && &function == job_.kernel) {
        const std::string probe = std::to_string(add_probe({Kind::Convergence})->getZExtValue());
        cast<CallInst>(instruction).addFnAttr(Attribute::get(function.getContext(), probe_attribute, probe));
      }
      if ((is_wait(callee) || is_warp_operation(callee)) && &function != job_.kernel) {
        // This is an error only if the function survives dead code elimination.
        collective_calls.emplace_back(&instruction, find_source_location(instruction, job_.request.units));
      } else if (callee == builtin::returns || isa<AssumeInst>(instruction)) {
        if (callee == builtin::returns && job_.request.is_checked()) emit_probe({Kind::Return});
        instruction.eraseFromParent();
      } else if (callee == builtin::assertion_failed) {
        create_call(builder_, "kiln_assertion_failed", builder_.getVoidTy(),
                    {add_probe({Kind::Assertion}), instruction.getOperand(0)})
            ->setDoesNotReturn();
        instruction.eraseFromParent();
      } else if (is_instruction_call(&instruction)) {
        add_instruction_probe(job_, cast<CallInst>(instruction));
      } else if (job_.request.is_checked()) {
        observe_access(instruction);
        observe_call(instruction);
      }
    }
  }

  Origin make_origin(const GlobalVariable& variable) const {
    Origin origin{Origin::Kind::Variable, get_source_name(variable)};
    if (!variable.isDeclaration()) origin.bytes = layout_.getTypeAllocSize(variable.getValueType());
    Type* element = variable.getValueType();
    while (element->isArrayTy()) element = element->getArrayElementType();
    origin.element_bytes = static_cast<int>(layout_.getTypeAllocSize(element));
    if (!variable.hasAttribute(shared_attribute)) return origin;
    origin.kind = Origin::Kind::Shared;
    variable.getAttribute(shared_attribute).getValueAsString().getAsInteger(10, origin.position);
    return origin;
  }

  void observe_branch(Instruction& branch) {
    builder_.SetInsertPoint(&branch);
    emit_probe({Kind::Branch}, branch.getOperand(0));
  }

  std::vector<std::pair<WeakVH, SourceLoc>> collective_calls;

 private:
  ConstantInt* add_probe(runtime::Probe probe) {
    return add_probe_at(job_, *builder_.GetInsertPoint(), std::move(probe));
  }

  Value* as_word(Value* value) {
    Type* type = value != nullptr ? value->getType() : nullptr;
    if (type == nullptr || type->isAggregateType() || layout_.getTypeSizeInBits(type) > 64) return builder_.getInt64(0);
    Value* bits = builder_.CreateBitOrPointerCast(value, builder_.getIntNTy(layout_.getTypeSizeInBits(type)));
    return builder_.CreateZExt(bits, builder_.getInt64Ty());
  }

  void emit_probe(runtime::Probe probe, Value* a = nullptr, Value* b = nullptr, Value* c = nullptr) {
    create_call(builder_, builtin::observe, builder_.getVoidTy(),
                {add_probe(std::move(probe)), as_word(a), as_word(b), as_word(c)})
        ->setConvergent();
  }

  /// Emits the probe of an access to `address`. `type` is null for a copy or a fill of `value` bytes.
  void observe_memory(Kind kind, Value* address, Type* type, Align alignment, Value* value) {
    runtime::Probe probe{kind,
                         {},
                         type != nullptr ? static_cast<int>(layout_.getTypeStoreSize(type)) : 0,
                         static_cast<int>(alignment.value())};
    const auto* load = dyn_cast<LoadInst>(&*builder_.GetInsertPoint());
    probe.instruction_bytes = vector_access_bytes_.lookup_or(&*builder_.GetInsertPoint(), probe.bytes);
    probe.may_read_padding = load == nullptr ? type == nullptr : load->hasMetadata(struct_copy_metadata);
    probe.ignores_value = load != nullptr && is_bit_field_merge(*load);
    SmallVector<const Value*> objects;
    getUnderlyingObjects(address, objects, nullptr, 0);
    auto* object = objects.size() == 1 ? const_cast<Value*>(objects[0]) : nullptr;
    const auto* parameter = dyn_cast_or_null<Argument>(object);
    if (parameter != nullptr && parameter->hasByValAttr()) {
      probe.origin = {Origin::Kind::Local, "a struct parameter", 0,
                      layout_.getTypeAllocSize(parameter->getParamByValType())};
      probe.alignment = 1;
    } else if (parameter != nullptr && parameter->getParent() == job_.kernel) {
      probe.origin = {Origin::Kind::Parameter, "", parameter->getArgNo()};
    } else if (const auto* variable = dyn_cast_or_null<GlobalVariable>(object)) {
      probe.origin = make_origin(*variable);
    } else if (is_shared_window(object)) {
      probe.origin = {Origin::Kind::SharedWindow};
    } else if (auto* array = dyn_cast_or_null<AllocaInst>(object); array != nullptr && array->isStaticAlloca()) {
      probe.origin = {Origin::Kind::Local, "a local array", 0, *array->getAllocationSize(layout_)};
      if (type != nullptr) return check_local_access(std::move(probe), address, *array);
    } else {
      object = nullptr;
    }
    emit_probe(std::move(probe), address, object, value);
  }

  /// Tests an access to a local array inline. Its address does not escape, so the array can still become registers.
  void check_local_access(runtime::Probe probe, Value* address, AllocaInst& array) {
    Instruction& access = *builder_.GetInsertPoint();
    Value* offset = emit_offset_in_array(builder_, address, array, true);
    Value* is_outside = builder_.CreateICmpUGE(
        offset, builder_.getInt64(std::max<std::int64_t>(*probe.origin.bytes - probe.bytes + 1, 0)));
    Value* is_invalid =
        builder_.CreateOr(is_outside, builder_.CreateIsNotNull(builder_.CreateAnd(offset, probe.alignment - 1)));
    if (is_invalid == builder_.getFalse()) return;
    Value* probe_index = add_probe(std::move(probe));
    builder_.SetInsertPoint(SplitBlockAndInsertIfThen(is_invalid, access.getIterator(), true));
    create_call(builder_, "kiln_invalid_local_access", builder_.getVoidTy(), {probe_index, offset})->setDoesNotReturn();
    builder_.SetInsertPoint(&access);
  }

  void observe_access(Instruction& instruction) {
    // CUDA gives a volatile access the guarantees of a relaxed atomic one.
    const bool is_atomic = instruction.isAtomic() || instruction.isVolatile();
    if (auto* load = dyn_cast<LoadInst>(&instruction);
        load != nullptr && !load->hasMetadata(LLVMContext::MD_invariant_load)) {
      observe_memory(is_atomic || feeds_compare_exchange(*load) ? Kind::AtomicRead : Kind::Read,
                     load->getPointerOperand(), load->getType(), load->getAlign(), nullptr);
    } else if (auto* store = dyn_cast<StoreInst>(&instruction)) {
      observe_memory(is_atomic ? Kind::AtomicWrite : Kind::Write, store->getPointerOperand(), getLoadStoreType(store),
                     store->getAlign(), store->getValueOperand());
    } else if (auto* update = dyn_cast<AtomicRMWInst>(&instruction)) {
      const bool is_read = update->getOperation() != AtomicRMWInst::Xchg || !update->use_empty();
      observe_memory(is_read ? Kind::AtomicUpdate : Kind::AtomicWrite, update->getPointerOperand(), update->getType(),
                     update->getAlign(), nullptr);
    } else if (auto* exchange = dyn_cast<AtomicCmpXchgInst>(&instruction)) {
      observe_memory(Kind::AtomicUpdate, exchange->getPointerOperand(), exchange->getNewValOperand()->getType(),
                     exchange->getAlign(), nullptr);
    } else if (auto* fill = dyn_cast<MemIntrinsic>(&instruction)) {
      if (auto* copy = dyn_cast<MemTransferInst>(fill))
        observe_memory(Kind::Read, copy->getRawSource(), nullptr, Align(), fill->getLength());
      observe_memory(Kind::Write, fill->getRawDest(), nullptr, Align(), fill->getLength());
    }
  }

  void observe_call(Instruction& instruction) {
    job_.code.has_escaped_pointers |=
        isa<IntToPtrInst>(instruction) && !is_derived_from_pointer(instruction.getOperand(0));
    const StringRef callee = get_callee_name(&instruction);
    if (callee == builtin::shuffle) emit_probe({Kind::Shuffle}, instruction.getOperand(0), instruction.getOperand(2));
    if (callee == builtin::ballot) emit_probe({Kind::Vote}, instruction.getOperand(0));
    if (callee == builtin::sync_warp) emit_probe({Kind::SyncWarp}, instruction.getOperand(0));
    if (callee == builtin::sync_block) emit_probe({Kind::SyncBlock});
    if (callee == builtin::sync_grid) emit_probe({Kind::SyncGrid});
    if (callee == builtin::fence) emit_probe({Kind::Fence});
    if (callee != "malloc") return;
    builder_.SetInsertPoint(instruction.getNextNode());
    emit_probe({Kind::Allocate}, &instruction, instruction.getOperand(0));
  }

  Job& job_;
  const DataLayout& layout_;
  IRBuilder<> builder_;
  DenseMap<const Instruction*, int> vector_access_bytes_;
};

}  // namespace

void add_probes(Job& job) {
  job.code.has_escaped_pointers |= job.request.is_checked() && any_of(job.module.globals(), may_escape);
  ProbeInserter inserter(job);
  for (Function& function : job.module) {
    if (&function == job.kernel || function.isDeclaration()) continue;
    inserter.instrument_function(function);
    function.setLinkage(GlobalValue::InternalLinkage);
  }
  inserter.instrument_function(*job.kernel);
  job.backend.run_passes(job.module, "globaldce");
  for (const auto& [instruction, loc] : inserter.collective_calls) {
    if (instruction != nullptr)
      throw_error(
          loc, "unsupported-call",
          "on the CPU, a barrier or warp operation cannot be in a function that is recursive or called through a "
          "pointer");
  }
  for (const GlobalVariable& variable : job.module.globals()) {
    if (variable.hasAttribute(shared_attribute)) job.code.shared_arrays.push_back(inserter.make_origin(variable));
  }
}

void add_instruction_probe(Job& job, CallInst& call) {
  const auto index = static_cast<int>(cast<ConstantInt>(call.getArgOperand(0))->getZExtValue());
  ConstantInt* probe = add_probe_at(job, call, {.kind = Kind::Instruction, .instruction_index = index});
  call.setArgOperand(0, probe);
  set_wait_probe(call, probe);
}

const runtime::Instruction* find_runtime_instruction(const Job& job, const Value* value) {
  if (!is_instruction_call(value)) return nullptr;
  const std::uint64_t probe = cast<ConstantInt>(cast<CallInst>(value)->getArgOperand(0))->getZExtValue();
  return &job.code.instructions[job.code.probes[probe].instruction_index];
}

int find_wait_probe(const Instruction& instruction) {
  const MDNode* node = instruction.getMetadata(probe_metadata);
  return node != nullptr ? static_cast<int>(mdconst::extract<ConstantInt>(node->getOperand(0))->getZExtValue()) : -1;
}

void probe_branches(Job& job) {
  SmallVector<BranchInst*> branches = collect_instructions<BranchInst>(*job.kernel);
  {
    const Analyses analyses(*job.kernel);
    const ShapeAnalysis shapes(*job.kernel, analyses, job.gang);
    erase_if(branches, [&](const BranchInst* branch) {
      return branch->isUnconditional() || shapes.is_uniform(branch->getCondition()) ||
             any_of(successors(branch), is_fatal);
    });
  }
  ProbeInserter inserter(job);
  for (BranchInst* branch : branches) inserter.observe_branch(*branch);
}

}  // namespace kiln::spmd
