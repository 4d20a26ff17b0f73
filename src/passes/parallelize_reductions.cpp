// Distributes a loop with reductions across cores. Each chunk of its range reduces into private copies, which are then
// combined in order, so the result is deterministic:
//   for i: h[f(i)] += 1   =>   for chunk: local = 0; (for i in chunk: local[f(i)] += 1); partial[chunk] = local
//                              for e: h[e] += sum(partial[:, e])
// If the copies would cost more than the loop, it uses atomics when other work hides their latency, or else one core.
#include "passes/parallelize_reductions.h"

#include <algorithm>

#include "analysis/accesses.h"
#include "analysis/updates.h"
#include "analysis/work.h"
#include "ir/build.h"
#include "ir/strided_slice.h"
#include "schedule/loops.h"

namespace kiln::passes {
namespace {

using namespace ir;
using analysis::Reduction;

// Costs in cycles.
constexpr std::int64_t min_chunk_cycles = 8000;
constexpr std::int64_t cycles_per_private_element = 16;
constexpr int min_cycles_per_atomic = 60;
/// Chunks without private tensors are cheap, and more of them improve load balance.
constexpr int chunks_per_thread = 4;

struct AtomicUpdateRewriter final : Rewriter {
  StorageSet reduction_targets;
  int update_count = 0;
  bool is_applicable = true;

  void visit_stmt(const Stmt& stmt, Block& out) override {
    const auto* store = stmt.as<Store>();
    if (store == nullptr || !reduction_targets.contains(get_root_buffer(store->destination.buffer))) {
      const int previous_update_count = update_count;
      out.push_back(map_blocks(stmt, [&](const Block& child_block) { return visit_block(child_block); }));
      is_applicable &= update_count == previous_update_count || stmt.as<If>() != nullptr;
      return;
    }
    const auto atomic = to_atomic(*analysis::match_update(stmt), store->destination);
    is_applicable &= atomic.has_value();
    if (atomic) out.emplace_back(*atomic, stmt->loc);
    ++update_count;
  }
};

class ReductionParallelizer {
 public:
  ReductionParallelizer(schedule::Context& context, const Stmt& stmt)
      : context_(context), loop_(*stmt.as<For>()), loc_(stmt->loc) {}

  Block parallelize_loop(std::vector<Reduction> reductions, int thread_count) {
    std::erase_if(reductions, [](const Reduction& reduction) { return reduction.is_atomic; });
    if (reductions.empty()) return {make_independent_loop(loop_.body)};
    const auto cannot_privatize = [&](const Reduction& reduction) {
      const auto shape = context_.shapes.find(reduction.buffer);
      return reduction.buffer &&
             (shape == context_.shapes.end() || shape->second.empty() || std::ssize(shape->second) == max_rank);
    };
    if (std::ranges::any_of(reductions, cannot_privatize)) return build_unprivatized_loop(reductions);
    Expr min_chunk_work = index(min_chunk_cycles);
    for (const Reduction& reduction : reductions) {
      if (reduction.buffer)
        min_chunk_work = min_chunk_work + compute_element_count(context_.shapes.at(reduction.buffer)) *
                                              index(cycles_per_private_element);
    }
    const Expr iteration_count = schedule::compute_loop_trip_count(loop_, context_.ranges);
    // The work estimate saturates for long loops, so assume at least one cycle per 16 iterations.
    const Expr work = max(analysis::estimate_cycles({make_stmt(loop_)}), iteration_count / index(16));
    const bool has_tensors =
        std::ranges::any_of(reductions, [](const Reduction& reduction) { return reduction.buffer != nullptr; });
    max_chunk_count_ = has_tensors ? thread_count : thread_count * chunks_per_thread;
    const Expr requested_chunk_count = min(min(work / min_chunk_work, iteration_count), index(max_chunk_count_));
    const Block fallback = build_unprivatized_loop(reductions);
    if (as_int(requested_chunk_count) && *as_int(requested_chunk_count) < 2) return fallback;

    for (const Reduction& reduction : reductions)
      reduction.buffer ? privatize_tensor(reduction) : privatize_variable(reduction);
    For chunk_loop = loop_;
    const Expr chunk_length = ceildiv(iteration_count, chunk_count_);
    const Var chunk_begin("chunk_begin", DType::Int64);
    const Var chunk_end("chunk_end", DType::Int64);
    std::tie(chunk_loop.begin, chunk_loop.end) = std::pair(max(chunk_begin, loop_.begin), min(chunk_end, loop_.end));
    chunk_body_.insert(chunk_body_.end(), {make_stmt(Let{chunk_begin, loop_.begin + chunk_ * chunk_length}),
                                           make_stmt(Let{chunk_end, chunk_begin + chunk_length})});
    append_block(chunk_body_, schedule::clone_block(privatizer_.visit_block({make_stmt(chunk_loop)}), ""));
    append_block(chunk_body_, chunk_epilogue_);
    parallel_stmts_.push_back(make_stmt(make_range_loop(chunk_, chunk_count_, chunk_body_, LoopKind::Independent)));
    append_block(parallel_stmts_, combine_stmts_);
    return {make_stmt(Let{chunk_count_, requested_chunk_count}),
            make_stmt(If{index(1) < chunk_count_, parallel_stmts_, fallback})};
  }

 private:
  [[nodiscard]] Stmt make_stmt(StmtKind kind) const { return {std::move(kind), loc_}; }

  [[nodiscard]] Stmt make_independent_loop(Block body) const {
    For loop = loop_;
    std::tie(loop.body, loop.kind) = std::pair(std::move(body), LoopKind::Independent);
    return make_stmt(std::move(loop));
  }

  [[nodiscard]] Block build_unprivatized_loop(const std::vector<Reduction>& reductions) const {
    AtomicUpdateRewriter atomic_rewriter;
    for (const Reduction& reduction : reductions) {
      atomic_rewriter.reduction_targets.insert(reduction.storage_id);
      atomic_rewriter.is_applicable &= reduction.buffer && !loop_.is_vectorized;
    }
    const Block body = atomic_rewriter.visit_block(loop_.body);
    const bool is_latency_hidden = as_int(analysis::estimate_cycles(loop_.body)).value_or(INT32_MAX) >=
                                   min_cycles_per_atomic * atomic_rewriter.update_count;
    return {atomic_rewriter.is_applicable && is_latency_hidden ? make_independent_loop(body) : make_stmt(loop_)};
  }

  void privatize_variable(const Reduction& reduction) {
    const Var accumulator = find_assigned_var(loop_.body, reduction.storage_id);
    const Var private_copy(accumulator.name() + "_private", accumulator.dtype());
    const Buffer partial_results = make_buffer(accumulator.name() + "_partials", accumulator.dtype());
    const Var chunk_index("chunk", DType::Int64);
    privatizer_.add_replacement(accumulator, private_copy);
    parallel_stmts_.push_back(make_stmt(Allocate{partial_results, {index(max_chunk_count_)}, false}));
    chunk_body_.push_back(make_stmt(Let{private_copy, get_exact_identity_element(reduction.op, accumulator.dtype())}));
    chunk_epilogue_.push_back(make_stmt(Store{make_unchecked_access(partial_results, {chunk_}), private_copy}));
    combine_stmts_.push_back(make_stmt(make_range_loop(
        chunk_index, chunk_count_,
        {make_stmt(Assign{accumulator, apply(reduction.op, {accumulator, load(partial_results, {chunk_index})})})},
        LoopKind::Serial)));
  }

  void privatize_tensor(const Reduction& reduction) {
    const Buffer& tensor = reduction.buffer;
    const Shape& shape = context_.shapes.at(tensor);
    // The copy has the tensor's name and shape, so an out-of-bounds index reports the same error.
    const Buffer private_copy = make_buffer(tensor->name, tensor->dtype);
    const Buffer partial_results = make_buffer(tensor->name + "_partials", tensor->dtype);
    Shape partials_shape = shape;
    partials_shape.insert(partials_shape.begin(), chunk_count_);
    const auto get_chunk_region = [&](const Expr& chunk) {
      Region region{partial_results, make_full_slice(partials_shape), loc_};
      region.strided_slice.origin[0] = chunk;
      region.strided_slice.axes.erase(region.strided_slice.axes.begin());
      return region;
    };
    const Region private_region{private_copy, make_full_slice(shape), loc_};
    const Region tensor_region{tensor, make_full_slice(shape), loc_};
    const Var chunk_index("chunk", DType::Int64);
    privatizer_.add_replacement(tensor, private_copy);
    parallel_stmts_.push_back(make_stmt(Allocate{partial_results, partials_shape, false}));
    chunk_body_.insert(
        chunk_body_.end(),
        {make_stmt(Allocate{private_copy, shape, false}),
         make_stmt(CopyOut{private_region, {}, get_exact_identity_element(reduction.op, private_copy->dtype)})});
    chunk_epilogue_.push_back(make_stmt(CopyOut{get_chunk_region(chunk_), {}, read_region(private_region)}));
    const Expr combined_value =
        apply(reduction.op, {read_region(tensor_region), read_region(get_chunk_region(chunk_index))});
    combine_stmts_.push_back(make_stmt(make_range_loop(
        chunk_index, chunk_count_, {make_stmt(CopyOut{tensor_region, {}, combined_value})}, LoopKind::Serial)));
  }

  schedule::Context& context_;
  const For& loop_;
  SourceLoc loc_;
  Var chunk_count_{"chunk_count", DType::Int64}, chunk_{"chunk", DType::Int64};
  std::int64_t max_chunk_count_ = 0;
  Rewriter privatizer_;
  Block parallel_stmts_, chunk_body_, chunk_epilogue_, combine_stmts_;
};

}  // namespace

Block parallelize_reductions(schedule::Context& context, const Stmt& loop, const std::vector<Reduction>& reductions,
                             int thread_count) {
  return ReductionParallelizer(context, loop).parallelize_loop(reductions, thread_count);
}

}  // namespace kiln::passes
