// A thread that fails a check exits. A value that it would have written may be an index that is not checked again, so
// in a mapped kernel the other threads exit at their next barrier.
#include "targets/cuda/finish_barriers.h"

#include "ir/build.h"
#include "ir/traverse.h"
#include "runtime/launch_limits.h"

namespace kiln::cuda {
namespace {

using namespace ir;

struct FinishBarriers final : Rewriter {
  int cluster_size = 1;
  std::int64_t thread_count = 1;
  std::vector<Immediate> expected_count;  ///< The number of threads, if a barrier must count its arrivals.
  Buffer arrival_counter;

  Expr visit_expr(const Expr& expr) override {
    const auto* launch = expr.as<LaunchIndex>();
    if (launch == nullptr || launch->axis != 0 || cluster_size == 1) return rebuild_node(expr);
    if (launch->kind != LaunchIndex::Kind::ThreadIdx) return expr / index(cluster_size);
    return Geometry::get_index(0) % index(cluster_size) * index(thread_count) + expr;
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    const auto* invoke = stmt.as<Invoke>();
    if (invoke == nullptr || (invoke->primitive != Primitive::SyncThreads && invoke->primitive != Primitive::SyncGrid))
      return out.push_back(rebuild_node(stmt));
    Invoke barrier = *invoke;
    if (barrier.primitive == Primitive::SyncGrid) {
      if (!arrival_counter) arrival_counter = make_buffer("arrivals", DType::UInt64);
      barrier.operands = {make_expr(Address{make_unchecked_access(arrival_counter, {index(0)}), true})};
    } else if (cluster_size > 1) {
      barrier.primitive = Primitive::SyncCluster;
    } else {
      barrier.immediates = expected_count;
    }
    out.emplace_back(std::move(barrier), stmt->loc);
  }
};

}  // namespace

void finish_barriers(LoweredKernel& kernel, bool is_mapped) {
  Function& function = kernel.function;
  FinishBarriers finisher;
  finisher.cluster_size = kernel.cluster_size;
  finisher.thread_count = runtime::compute_volume(kernel.threads);
  if (is_mapped && contains<Assert>(function.body)) finisher.expected_count = {finisher.thread_count};
  // Another block's shared memory may be written only after that block has started.
  if (kernel.cluster_size > 1)
    function.body.emplace(function.body.begin(), Invoke{Primitive::SyncThreads}, function.loc);
  function.body = finisher.visit_block(function.body);
  kernel.has_grid_barrier = finisher.arrival_counter != nullptr;
  if (!kernel.has_grid_barrier) return;
  function.params.push_back(
      {finisher.arrival_counter->name,
       ArrayParam{.buffer = finisher.arrival_counter, .shape = {index(0)}, .strides = {index(1)}}});
  kernel.workspaces.emplace_back(DType::UInt64, index(1));
}

}  // namespace kiln::cuda
