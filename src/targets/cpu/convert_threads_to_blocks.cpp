#include "targets/cpu/convert_threads_to_blocks.h"

#include <cmath>

#include "analysis/accesses.h"
#include "analysis/linear.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/simplify.h"
#include "runtime/launch/native_launch.h"
#include "targets/assume_variant.h"
#include "targets/scalar_pipeline.h"

namespace kiln::cpu {
namespace {

using namespace ir;
using Kind = LaunchIndex::Kind;

/// Estimates how often arguments are accessed non-contiguously, for each choice of the vectorized axis.
class ScatteredAccessCounter final : public Rewriter {
 public:
  explicit ScatteredAccessCounter(const Function& function) {
    for (const Param& param : function.params) {
      if (const auto* array = param.as_array()) arguments_.insert(array->buffer.get());
    }
  }

  Expr visit_expr(const Expr& expr) override {
    const auto* launch = expr.as<LaunchIndex>();
    return launch != nullptr && launch->kind == Kind::ThreadIdx && launch->axis < 2 ? thread_indices_[launch->axis]
                                                                                    : rebuild_node(expr);
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    const auto* loop = stmt.as<For>();
    const bool is_loop = loop != nullptr || stmt.as<Loop>() != nullptr;
    if (is_loop) loop_indices_.push_back(loop != nullptr && is_int(loop->step, 1) ? loop->index : Var());
    const Stmt new_stmt = rebuild_node(stmt);
    if (is_loop) loop_indices_.pop_back();
    if (const auto* let = new_stmt.as<Let>(); let != nullptr && let->value->node_count <= max_inlined_index_size)
      add_replacement(let->var, let->value);
    out.push_back(new_stmt);
  }

  void visit_access(Access& access) override {
    if (!arguments_.contains(access.buffer.get())) return;
    const double weight = std::pow(16, loop_indices_.size());
    const auto is_scattered = [&](const Expr& lane) {
      return std::abs(as_int(analysis::compute_stride(access.indices[0], lane)).value_or(2)) > 1;
    };
    for (int axis = 0; axis < 2; ++axis) across_thread_costs[axis] += is_scattered(thread_indices_[axis]) ? weight : 0;
    within_thread_cost +=
        loop_indices_.empty() || !loop_indices_.back() || is_scattered(loop_indices_.back()) ? weight : 0;
  }

  std::array<double, 2> across_thread_costs{};
  double within_thread_cost = 0;

 private:
  static constexpr int max_inlined_index_size = 32;
  std::array<Var, 2> thread_indices_{Var("x", DType::Int64), Var("y", DType::Int64)};
  std::vector<Var> loop_indices_;
  StorageSet arguments_;
};

struct LaunchIndexRewriter final : Rewriter {
  std::array<Var, runtime::block_argument_count> block_parameters;

  Expr visit_expr(const Expr& expr) override {
    const auto* launch = expr.as<LaunchIndex>();
    if (launch == nullptr) return rebuild_node(expr);
    const Expr global_index = make_expr(LaunchIndex{Kind::BlockIdx, launch->axis});
    switch (launch->kind) {
      case Kind::BlockIdx: return global_index / block_parameters[launch->axis];
      case Kind::BlockNum: return expr / block_parameters[launch->axis];
      case Kind::ThreadIdx: return global_index % block_parameters[launch->axis];
      case Kind::BlockDim: return block_parameters[launch->axis];
      case Kind::SharedBytes: return block_parameters.back();
    }
    return expr;
  }
};

}  // namespace

bool should_vectorize_within_threads(const Function& function, const runtime::Variant& variant) {
  if (contains(function.body,
               [](const Stmt& stmt) { return stmt.as<Allocate>() != nullptr && stmt.as<Allocate>()->is_block_shared; }))
    return false;
  targets::PassRunner runner(function);
  runner("assume_variant", targets::assume_variant, variant);
  targets::lower_for_one_thread(runner);
  targets::flatten_without_padding(runner);
  runner("simplify", passes::simplify);
  const Function& lowered_function = runner.function();
  ScatteredAccessCounter counter(lowered_function);
  counter.visit_block(lowered_function.body);
  const Expr second_axis = make_expr(LaunchIndex{Kind::ThreadIdx, 1});
  bool has_second_axis = false;
  walk_exprs(lowered_function.body, [&](const Expr& expr) { has_second_axis |= are_identical(expr, second_axis); });
  return counter.within_thread_cost <
         std::min(counter.across_thread_costs[0], counter.across_thread_costs[has_second_axis ? 1 : 0]);
}

Function convert_threads_to_blocks(Function function) {
  LaunchIndexRewriter rewriter;
  for (int i = 0; i < runtime::block_argument_count; ++i) {
    rewriter.block_parameters[i] = Var(i < 3 ? fmt::format("block_dim_{}", i) : "shared_bytes", DType::Int64);
    function.params.push_back({rewriter.block_parameters[i].name(), ScalarParam{rewriter.block_parameters[i], true}});
  }
  function.body = rewriter.visit_block(function.body);
  function.uses_threads = false;
  return function;
}

}  // namespace kiln::cpu
