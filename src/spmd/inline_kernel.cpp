// Inlines the linked units into one function for the CPU. Recursive, indirectly called and very large functions stay
// out of line, and run one lane at a time. Address spaces are removed, and `threadIdx` and similar become SSA values.
#include <llvm/ADT/SCCIterator.h>
#include <llvm/Analysis/CallGraph.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/ReplaceConstant.h>

#include "jit/cuda/thread_calls.h"
#include "ptx/lower_ptx.h"
#include "spmd/job.h"
#include "support/stated_limits.h"

namespace kiln::spmd {
namespace {

using namespace llvm;

constexpr unsigned shared_address_space = 3;
// Limits on the instruction count before optimization, with all callees inlined.
constexpr std::int64_t max_inlined_size = 50'000;
constexpr std::int64_t max_function_size = 5'000'000;

void move_to_flat_memory(Job& job, GlobalVariable& original) {
  const bool is_shared = original.getAddressSpace() == shared_address_space;
  const bool is_requested = original.getName() == job.request.symbol;
  const bool is_immutable = original.isConstant() && !original.isExternallyInitialized() && !is_requested;
  auto linkage = is_requested ? GlobalValue::WeakAnyLinkage : GlobalValue::LinkOnceAnyLinkage;
  if (is_immutable || is_shared)
    linkage = original.isDeclaration() ? GlobalValue::ExternalLinkage : GlobalValue::InternalLinkage;
  if (original.isDeclaration() && !is_shared) return;
  auto* flat_variable = new GlobalVariable(job.module, original.getValueType(), is_immutable && !is_shared, linkage,
                                           original.hasInitializer() ? original.getInitializer() : nullptr,
                                           get_variable_symbol(original.getName().str()), &original);
  flat_variable->setAlignment(original.getAlign());
  if (is_shared) {
    flat_variable->addAttribute(shared_attribute);
    // All `extern __shared__` declarations name one array, but LLVM would assume that they do not alias.
    if (GlobalVariable* dynamic_array = original.isDeclaration() ? job.module.getNamedGlobal("dynamic") : flat_variable;
        dynamic_array == nullptr) {
      flat_variable->addAttribute("name", flat_variable->getName());
      flat_variable->setName("dynamic");
    } else if (dynamic_array != flat_variable) {
      dynamic_array->setAlignment(
          std::max(dynamic_array->getAlign().valueOrOne(), flat_variable->getAlign().valueOrOne()));
      flat_variable->eraseFromParent();
      flat_variable = dynamic_array;
    }
  }
  original.replaceAllUsesWith(ConstantExpr::getPointerBitCastOrAddrSpaceCast(flat_variable, original.getType()));
  original.eraseFromParent();
}

void drop_other_kernels(Job& job) {
  for (Function& function : job.module) {
    if (function.getCallingConv() == CallingConv::PTX_Kernel && &function != job.kernel && function.use_empty())
      function.deleteBody();
  }
}

void retarget_to_cpu(Job& job) {
  Module& module = job.module;
  job.backend.retarget_module(module);
  for (GlobalVariable& variable : make_early_inc_range(module.globals())) {
    if (variable.getName().starts_with("llvm.")) {
      variable.eraseFromParent();
    } else {
      move_to_flat_memory(job, variable);
    }
  }
  for (Function& function : module) {
    jit::Backend::remove_target_attributes(function);
    function.setCallingConv(CallingConv::C);
    function.removeFnAttr("frame-pointer");
    if (is_warp_operation(function.getName()) && function.getName() != builtin::sync_warp) {
      function.setOnlyAccessesInaccessibleMemory();
      function.setWillReturn();
    }
    if (function.isDeclaration()) continue;
    // The prefix avoids collisions with the C library's names.
    function.setName("device." + function.getName());
    function.setLinkage(&function == job.kernel ? GlobalValue::ExternalLinkage : GlobalValue::InternalLinkage);
    function.removeFnAttr(Attribute::NoInline);
    function.removeFnAttr(Attribute::OptimizeNone);
    function.addFnAttr("probe-stack", "inline-asm");
    for (Instruction& instruction : instructions(function)) {
      // Each instruction becomes several vector instructions, so `#pragma unroll` would only add compile time.
      instruction.setMetadata(LLVMContext::MD_loop, nullptr);
      if (isa<MemTransferInst>(instruction))
        instruction.setMetadata(struct_copy_metadata, MDNode::getDistinct(module.getContext(), {}));
    }
  }
}

/// Removes `__restrict__` if the module synchronizes: a load could otherwise cross a barrier and miss another's write.
void drop_restrict(Module& module) {
  const bool has_synchronization = any_of(module, [](const Function& function) {
    const StringRef name = function.getName();
    return (!function.use_empty() && (is_wait(name) || name == builtin::sync_warp || name == builtin::fence)) ||
           any_of(instructions(function), [](const Instruction& instruction) {
             return ptx::is_ptx(instruction) && instruction.mayWriteToMemory();
           });
  });
  for (Function& function : module) {
    for (unsigned i = 0; has_synchronization && !function.isIntrinsic() && i < function.arg_size(); ++i)
      function.removeParamAttr(i, Attribute::NoAlias);
  }
}

void mark_functions_to_inline(Job& job) {
  struct InlineSummary {
    std::int64_t size = 0;
    bool is_collective = false;
  };
  DenseMap<const Function*, InlineSummary> inlined_summaries;
  CallGraph graph(job.module);
  for (Function& function : job.module) graph.getExternalCallingNode()->addCalledFunction(nullptr, graph[&function]);
  for (auto component = scc_begin(&graph); !component.isAtEnd(); ++component) {
    for (const CallGraphNode* node : *component) {
      Function* function = node->getFunction();
      if (function == nullptr || function->isDeclaration()) continue;
      InlineSummary summary;
      for (const Instruction& instruction : instructions(*function)) {
        const auto* call = dyn_cast<CallInst>(&instruction);
        const InlineSummary callee =
            call != nullptr ? inlined_summaries.lookup(call->getCalledFunction()) : InlineSummary();
        summary.size += 1 + callee.size;
        summary.is_collective |= callee.is_collective || is_wait(get_callee_name(&instruction)) ||
                                 is_warp_operation(get_callee_name(&instruction)) || ptx::is_ptx(instruction);
      }
      if (summary.size > max_function_size)
        throw_error({}, "kernel-too-large", "after inlining, the kernel exceeds the limit of {} instructions",
                    max_function_size);
      const bool should_inline = function != job.kernel && !component.hasCycle() &&
                                 (summary.size <= max_inlined_size || summary.is_collective);
      function->removeFnAttr(Attribute::AlwaysInline);
      if (should_inline) function->addFnAttr(Attribute::AlwaysInline);
      if (should_inline) inlined_summaries[function] = summary;
      // Another kernel may receive a pointer to this function, so keep it until probes are numbered equally in all
      // kernels.
      if (!should_inline || function->hasAddressTaken()) function->setLinkage(GlobalValue::ExternalLinkage);
    }
  }
}

Value* annotate_range(Value* value, std::int64_t min_value, std::int64_t max_value) {
  MDBuilder metadata(value->getContext());
  cast<Instruction>(value)->setMetadata(LLVMContext::MD_range,
                                        metadata.createRange(APInt(32, min_value), APInt(32, max_value + 1)));
  return value;
}

void define_builtin_variable(Job& job, StringRef name,
                             function_ref<Value*(IRBuilder<>&, int axis, std::int64_t extent)> emit_component) {
  GlobalVariable* variable = job.module.getNamedGlobal((builtin::prefix + name).str());
  if (variable == nullptr) return;
  auto* flat_variable =
      new GlobalVariable(job.module, variable->getValueType(), false, GlobalValue::ExternalLinkage, nullptr);
  variable->replaceAllUsesWith(ConstantExpr::getPointerBitCastOrAddrSpaceCast(flat_variable, variable->getType()));
  convertUsersOfConstantsToInstructions({flat_variable});
  DenseMap<Function*, AllocaInst*> copies;
  for (Use& use : make_early_inc_range(flat_variable->uses())) {
    const auto* user = dyn_cast<Instruction>(use.getUser());
    if (user == nullptr) continue;
    Function* function = const_cast<Function*>(user->getFunction());
    AllocaInst*& copy = copies[function];
    if (copy == nullptr) {
      IRBuilder<> builder(&function->getEntryBlock(), function->getEntryBlock().begin());
      copy = builder.CreateAlloca(flat_variable->getValueType());
      for (int axis = 0; axis < 3; ++axis) {
        builder.CreateStore(emit_component(builder, axis, function == job.kernel ? job.request.block[axis] : 0),
                            builder.CreateStructGEP(flat_variable->getValueType(), copy, axis));
      }
    }
    use.set(copy);
  }
}

void define_builtin_variables(Job& job) {
  const auto load_field = [](IRBuilder<>& builder, std::size_t offset, int axis) {
    return load_block_field(builder, builder.getInt32Ty(), offset + (axis * sizeof(unsigned)));
  };
  define_builtin_variable(job, "blockIdx", [&](IRBuilder<>& builder, int axis, std::int64_t /*extent*/) {
    return annotate_range(load_field(builder, offsetof(abi::Block, index), axis), 0,
                          limits::max_grid_extents[axis] - 1);
  });
  define_builtin_variable(job, "gridDim", [&](IRBuilder<>& builder, int axis, std::int64_t /*extent*/) {
    return annotate_range(load_field(builder, offsetof(abi::Block, grid), axis), 1, limits::max_grid_extents[axis]);
  });
  define_builtin_variable(job, "blockDim", [&](IRBuilder<>& builder, int axis, std::int64_t extent) -> Value* {
    if (extent != 0) return builder.getInt32(extent);
    return annotate_range(load_field(builder, offsetof(abi::Block, threads), axis), 1, limits::max_block_extents[axis]);
  });
  define_builtin_variable(job, "threadIdx", [&](IRBuilder<>& builder, int axis, std::int64_t extent) -> Value* {
    if (extent == 1) return builder.getInt32(0);
    return annotate_range(
        create_pure_call(builder, builtin::thread_index, builder.getInt32Ty(), builder.getInt32(axis)), 0,
        (extent != 0 ? extent : limits::max_block_extents[axis]) - 1);
  });
  for (Function& function : job.module) {
    for (CallInst* size_call : find_calls(function, builtin::dynamic_shared_bytes)) {
      IRBuilder<> builder(size_call);
      size_call->replaceAllUsesWith(load_field(builder, offsetof(abi::Block, dynamic_shared_bytes), 0));
      size_call->eraseFromParent();
    }
  }
}

void read_cluster_extents(Job& job) {
  StringRef extents = job.kernel->getFnAttribute("nvvm.cluster_dim").getValueAsString();
  for (int axis = 0; axis < 3 && !extents.consumeInteger(10, job.code.cluster[axis]); ++axis)
    extents.consume_front(",");
}

/// Replaces each pointer that is extracted from a nested struct value by the pointer that was inserted, since a local
/// array whose address passes through such a value cannot be promoted to registers. Returns whether there was any.
bool forward_extracted_pointers(Function& function) {
  bool has_changed = false;
  for (ExtractValueInst* extraction : collect_instructions<ExtractValueInst>(function)) {
    if (!extraction->getType()->isPointerTy() || extraction->use_empty()) continue;
    if (Value* pointer = FindInsertedValue(extraction->getAggregateOperand(), extraction->getIndices())) {
      extraction->replaceAllUsesWith(pointer);
      has_changed = true;
    }
  }
  return has_changed;
}

}  // namespace

void inline_kernel(Job& job) {
  // Another kernel may have stored pointers to its heap allocations.
  job.code.has_escaped_pointers = job.module.getFunction("malloc") != nullptr;
  drop_other_kernels(job);
  read_cluster_extents(job);
  ptx::lower_shared_casts(job.module);
  retarget_to_cpu(job);
  drop_restrict(job.module);
  mark_functions_to_inline(job);
  job.backend.run_passes(job.module, "function(sroa<preserve-cfg>),always-inline,globaldce");
}

void define_index_variables(Job& job) {
  define_builtin_variables(job);
  job.backend.run_passes(job.module, "function(lower-expect,sroa<preserve-cfg>,instsimplify,lower-switch)");
  while (forward_extracted_pointers(*job.kernel))
    job.backend.run_passes(job.module, "function(instsimplify,sroa<preserve-cfg>,instsimplify)");
}

}  // namespace kiln::spmd
