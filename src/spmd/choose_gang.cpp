// Chooses the gang's size and the mapping of threads to lanes, then defines `threadIdx`. Lanes map to the block's x
// axis, or to y if that makes more accesses contiguous and the kernel cannot observe the order of its threads.
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include <bit>

#include "jit/cuda/thread_calls.h"
#include "spmd/shapes.h"

namespace kiln::spmd {
namespace {

using namespace llvm;

/// The axes of a block, from the fastest-varying to the slowest.
using AxisOrder = std::array<int, 3>;

constexpr int vectors_in_flight = 4;
constexpr int assumed_trip_count = 16;
/// Moving the lanes of a 128-bit operation out of vectors and back costs as much as vectorizing this many others gains.
constexpr std::int64_t instructions_per_wide_operation = 16;

struct KernelTraits {
  bool needs_warps = false;
  bool is_order_observable = false;
  bool has_compound_values = false;
  bool is_wide_arithmetic = false;  ///< Whether much of it computes with 128-bit integers, which have no vector form.
};

KernelTraits analyze_traits(Job& job) {
  KernelTraits traits;
  const auto wide_count = count_if(instructions(*job.kernel), [](const Instruction& instruction) {
    return instruction.isBinaryOp() && instruction.getType()->getScalarSizeInBits() > 64;
  });
  traits.is_wide_arithmetic = wide_count * instructions_per_wide_operation > job.kernel->getInstructionCount();
  for (const Instruction& instruction : instructions(*job.kernel)) {
    const StringRef callee = get_callee_name(&instruction);
    traits.needs_warps |= is_warp_operation(callee) || callee == builtin::lane;
    traits.is_order_observable |=
        instruction.isVolatile() || (is_external_call(&instruction) && !cast<CallInst>(instruction).doesNotReturn());
    job.code.may_spin |= callee == builtin::yield;
    traits.has_compound_values |=
        instruction.getType()->isVectorTy() ||
        (!isa<ExtractValueInst>(instruction) && any_of(instruction.operands(), [](const Value* operand) {
          return operand->getType()->isAggregateType() || operand->getType()->isVectorTy();
        }));
    job.code.may_suspend |= is_wait(callee);
    job.code.has_grid_barrier |= callee == builtin::sync_grid;
  }
  for (const char* printer : {"vprintf", "kiln_report"}) {
    const Function* function = job.module.getFunction(printer);
    job.code.may_print |= function != nullptr && !function->use_empty();
  }
  return traits;
}

Gang make_gang(const Job& job, const KernelTraits& traits, int lane_axis) {
  const std::int64_t thread_count = job.get_thread_count();
  Gang gang{.vector_bytes = job.backend.cpu().vector_bytes};
  if (traits.has_compound_values && traits.needs_warps)
    throw_error({}, "unsupported-syntax",
                "on the CPU, a kernel with warp operations cannot use vector-extension types or aggregate operands");
  // A kernel that spins runs one lane per gang: a lane that holds a lock must not wait for the others to acquire it.
  if (thread_count == 1 || traits.has_compound_values ||
      ((job.code.may_spin || traits.is_wide_arithmetic) && !traits.needs_warps))
    return gang;
  gang.width = gang.vector_bytes / 4;
  const std::int64_t lane_axis_extent = job.request.block[lane_axis];
  if (gang.width == 16 && lane_axis_extent != thread_count && lane_axis_extent % 16 == 8) gang.width = 8;
  gang.lane_count = traits.needs_warps || job.request.is_checked()
                        ? abi::warp_size
                        : std::max(abi::warp_size, vectors_in_flight * gang.width);
  if (thread_count != 0)
    gang.lane_count =
        std::clamp(static_cast<int>(std::bit_ceil(static_cast<unsigned>(thread_count))), gang.width, gang.lane_count);
  gang.is_full = thread_count != 0 && thread_count % gang.lane_count == 0;
  return gang;
}

void define_thread_indices(Function& function, const Extents& block, const AxisOrder& order) {
  const auto indices = find_calls(function, builtin::thread_index);
  if (indices.empty()) return;
  IRBuilder<> builder(&*function.getEntryBlock().getFirstNonPHIOrDbgOrAlloca());
  builder.SetInsertPoint(function.getEntryBlock().begin());
  Value* remaining_index = create_pure_call(builder, builtin::thread, builder.getInt32Ty());
  std::array<Value*, 3> axis_indices{};
  for (const int* axis = order.begin(); axis != order.end(); ++axis) {
    axis_indices[*axis] = remaining_index;
    if (std::all_of(axis + 1, order.end(), [&](int slower_axis) { return block[slower_axis] == 1; })) break;
    Value* extent = block[*axis] != 0 ? builder.getInt32(block[*axis])
                                      : load_block_field(builder, builder.getInt32Ty(),
                                                         offsetof(abi::Block, threads) + (*axis * sizeof(unsigned)));
    axis_indices[*axis] = builder.CreateURem(remaining_index, extent);
    remaining_index = builder.CreateUDiv(remaining_index, extent);
  }
  for (CallInst* index : indices) {
    index->replaceAllUsesWith(axis_indices[cast<ConstantInt>(index->getArgOperand(0))->getZExtValue()]);
    index->eraseFromParent();
  }
}

double estimate_frequency(const Analyses& analyses, const BasicBlock& block) {
  return std::pow(assumed_trip_count, std::min(analyses.loops.getLoopDepth(&block), 4U));
}

/// Estimates how many non-contiguous loads and stores the kernel executes if threads are numbered in `order`.
double count_scattered_accesses(const Job& job, const KernelTraits& traits, const AxisOrder& order) {
  ValueToValueMapTy value_map;
  Function* trial_kernel = CloneFunction(job.kernel, value_map);
  define_thread_indices(*trial_kernel, job.request.block, order);
  double count = 0;
  {
    const Analyses analyses(*trial_kernel);
    const ShapeAnalysis shapes(*trial_kernel, analyses, make_gang(job, traits, order[0]),
                               ShapeAnalysis::Wrapping::Ignored);
    for (const Instruction& access : instructions(*trial_kernel)) {
      if (!isa<LoadInst, StoreInst>(access)) continue;
      const Shape shape = shapes.get_shape(getLoadStorePointerOperand(&access));
      const auto access_bytes =
          static_cast<std::int64_t>(trial_kernel->getDataLayout().getTypeStoreSize(getLoadStoreType(&access)));
      if (shape.is_varying() || std::abs(shape.stride) > 4 * access_bytes)
        count += estimate_frequency(analyses, *access.getParent());
    }
  }
  trial_kernel->eraseFromParent();
  return count;
}

}  // namespace

void choose_gang(Job& job) {
  const KernelTraits traits = analyze_traits(job);
  AxisOrder order{0, 1, 2};
  constexpr AxisOrder transposed_order{1, 0, 2};
  const bool may_transpose = job.request.block[0] > 1 && job.request.block[1] > 1 && !traits.needs_warps &&
                             !traits.is_order_observable && !job.request.is_checked();
  if (may_transpose &&
      count_scattered_accesses(job, traits, transposed_order) < count_scattered_accesses(job, traits, order))
    order = transposed_order;
  job.gang = make_gang(job, traits, order[0]);
  job.code.lane_count = job.gang.lane_count;
  job.code.is_block_transposed = order == transposed_order;
  for (Function& function : job.module)
    define_thread_indices(function, &function == job.kernel ? job.request.block : Extents{}, order);
  const Analyses analyses(*job.kernel);
  double instruction_count = 1;
  for (const BasicBlock& block : *job.kernel)
    instruction_count += static_cast<double>(block.size()) * estimate_frequency(analyses, block);
  job.code.gang_cycles = static_cast<std::int64_t>(instruction_count * job.gang.get_part_count() / 2) + 1;
}

}  // namespace kiln::spmd
