// In a block-stride or grid-stride loop, a gang that ran alone would access two cache lines and then skip far ahead.
// So each gang yields after every iteration, which makes the block access memory sequentially.
//   for (i = threadIdx.x; i < n; i += blockDim.x) S   =>   for (...) { S; yield }
#include <llvm/Analysis/ScalarEvolutionExpressions.h>
#include <llvm/IR/IRBuilder.h>

#include "jit/cuda/thread_calls.h"
#include "spmd/gang_builder.h"

namespace kiln::spmd {
namespace {

using namespace llvm;

/// The access order of a loop with at most this trip count does not affect its speed.
constexpr unsigned max_uninterleaved_trip_count = 8;

bool strides_past_gang(const Loop& loop, const ShapeAnalysis& shapes, ScalarEvolution& evolution, int lane_count) {
  const unsigned max_trip_count = evolution.getSmallConstantMaxTripCount(&loop);
  if (!loop.isInnermost() || (max_trip_count != 0 && max_trip_count <= max_uninterleaved_trip_count)) return false;
  const bool has_index = any_of(loop.getHeader()->phis(), [&](PHINode& phi) {
    const Shape shape = shapes.get_shape(&phi);
    const auto* recurrence =
        shape.stride > 0 && phi.getType()->isIntegerTy() ? dyn_cast<SCEVAddRecExpr>(evolution.getSCEV(&phi)) : nullptr;
    const auto* step =
        recurrence != nullptr ? dyn_cast<SCEVConstant>(recurrence->getStepRecurrence(evolution)) : nullptr;
    return recurrence != nullptr && shape.span == lane_count &&
           (step == nullptr || step->getAPInt().sgt(shape.stride * lane_count));
  });
  return has_index && any_of(loop.blocks(), [&](const BasicBlock* block) {
           return any_of(*block, [&](const Instruction& access) {
             const Value* pointer = getLoadStorePointerOperand(&access);
             return pointer != nullptr && !shapes.is_uniform(pointer) && !is_on_chip(pointer);
           });
         });
}

}  // namespace

void interleave_gangs(Job& job) {
  if (job.get_thread_count() != 0 && job.get_thread_count() <= job.gang.lane_count) return;
  if (job.request.is_checked() || job.code.may_print || job.code.may_spin) return;
  Analyses analyses(*job.kernel);
  const ShapeAnalysis shapes(*job.kernel, analyses, job.gang, ShapeAnalysis::Wrapping::Ignored);
  for (const Loop* loop : analyses.loops.getLoopsInPreorder()) {
    const bool has_wait = any_of(loop->blocks(), [](const BasicBlock* block) {
      return any_of(*block, [](const Instruction& instruction) { return is_wait(get_callee_name(&instruction)); });
    });
    if (has_wait || !strides_past_gang(*loop, shapes, analyses.evolution, job.gang.lane_count)) continue;
    IRBuilder<> builder(&*loop->getHeader()->getFirstInsertionPt());
    create_call(builder, builtin::yield, builder.getVoidTy());
    job.code.may_suspend = true;
  }
}

}  // namespace kiln::spmd
