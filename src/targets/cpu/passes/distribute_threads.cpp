// Decides what runs on several cores. A grid becomes one parallel loop around the body. In a single block, the
// outermost independent loops become parallel instead. So do the loop nests inside those, which use the cores when the
// remaining outer iterations are too few to occupy them.
// A kernel that prints stays on one thread, so that its output is in order.
#include "targets/cpu/passes/distribute_threads.h"

#include <algorithm>

#include <utility>
#include "analysis/linear.h"
#include "analysis/work.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace kiln::cpu {
namespace {

using namespace ir;

/// A loop with fewer estimated cycles than this does not justify the code for a task.
constexpr std::int64_t min_parallel_cycles = 4000;
constexpr int max_parallel_depth = 2;
/// With more iterations per thread than this, an imbalance of one iteration is negligible.
constexpr std::int64_t max_imbalanced_iterations = 4;
/// Returns the number of iterations of the vector `loop` that one thread takes at a time.
std::int64_t get_strip_length(const For& loop) {
  return contains<For>(loop.body) || contains<Loop>(loop.body) ? 128 : 4096;
}

struct BlockIndexReplacer final : Rewriter {
  std::vector<Expr> block_indices;

  Expr visit_expr(const Expr& expr) override {
    const auto* launch = expr.as<LaunchIndex>();
    return launch != nullptr && launch->kind == LaunchIndex::Kind::BlockIdx ? block_indices[launch->axis]
                                                                            : rebuild_node(expr);
  }
};

For make_parallel_loop(For loop) {
  loop.kind = LoopKind::Threads;
  loop.cycles_per_iteration = analysis::estimate_cycles(loop.body, loop.index);
  return loop;
}

For make_grid_loop(const Block& body, int grid_rank) {
  const Var block("block", DType::Int64);
  BlockIndexReplacer replacer;
  Block loop_body;
  Expr block_count = index(1);
  Expr remaining_index = block;
  for (int axis = 0; axis < grid_rank; ++axis) {
    const Expr extent = make_expr(LaunchIndex{LaunchIndex::Kind::BlockNum, axis});
    block_count = block_count * extent;
    if (grid_rank == 1) {
      replacer.block_indices = {block};
      break;
    }
    const Var axis_index(fmt::format("block_{}", axis), DType::Int64);
    loop_body.emplace_back(Let{axis_index, axis + 1 < grid_rank ? remaining_index % extent : remaining_index});
    replacer.block_indices.push_back(axis_index);
    remaining_index = remaining_index / extent;
  }
  append_block(loop_body, replacer.visit_block(body));
  return make_range_loop(block, block_count, std::move(loop_body), LoopKind::Serial);
}

class LoopParallelizer {
 public:
  LoopParallelizer(const Function& function, int thread_count) : thread_count_(thread_count) {
    for (const Param& param : function.params) {
      if (const auto* array = param.as_array()) arguments_.insert(array->buffer.get());
    }
  }

  /// If `body` is only a grid-stride loop, returns a body in which one block runs all its iterations. Each thread then
  /// processes adjacent tiles, whereas the tiles of each block are far apart.
  [[nodiscard]] std::optional<Block> try_merge_grid_stride_loop(Block body) const {
    if (body.empty() || body.back().as<For>() == nullptr) return std::nullopt;
    For loop = *body.back().as<For>();
    const Expr block = make_expr(LaunchIndex{LaunchIndex::Kind::BlockIdx, 0});
    analysis::LinearForm begin = analysis::to_linear_form(loop.begin);
    const std::int64_t tile_size = begin.get_coefficient(block);
    const Expr stride = make_expr(LaunchIndex{LaunchIndex::Kind::BlockNum, 0}) * index(tile_size);
    if (tile_size <= 0 || !are_identical(analysis::to_linear_form(loop.step).to_expr(), stride) ||
        !can_parallelize(loop))
      return std::nullopt;
    begin.terms.erase(block);
    loop.begin = begin.to_expr();
    loop.step = index(tile_size);
    const SourceLoc loc = body.back()->loc;
    body.pop_back();
    if (const Effects prefix_effects = compute_effects(body);
        prefix_effects.has_return || has_intersection(prefix_effects.writes, arguments_))
      return std::nullopt;
    body.emplace_back(std::move(loop), loc);
    bool uses_block_index = false;
    walk_exprs(body, [&](const Expr& expr) { uses_block_index |= are_identical(expr, block); });
    return uses_block_index ? std::nullopt : std::optional(body);
  }

  Block parallelize_block(const Block& block) {
    Block out;
    for (const Stmt& stmt : block) {
      if (const auto* allocate = stmt.as<Allocate>()) locals_.insert(allocate->buffer.get());
      const auto* loop = stmt.as<For>();
      if (loop != nullptr && can_parallelize(*loop) && (parallel_depth_ == 0 || has_inner_nest(*loop)) &&
          as_int(analysis::estimate_cycles({stmt})).value_or(min_parallel_cycles) >= min_parallel_cycles) {
        out.push_back(loop->is_vectorized ? parallelize_vector_loop(stmt) : parallelize_loop(stmt));
      } else if (loop != nullptr && loop->is_vectorized) {
        out.push_back(stmt);
      } else {
        const bool was_in_serial_loop =
            std::exchange(is_in_serial_loop_, is_in_serial_loop_ || stmt.as<If>() == nullptr);
        out.push_back(map_blocks(stmt, [&](const Block& child_block) { return parallelize_block(child_block); }));
        is_in_serial_loop_ = was_in_serial_loop;
      }
    }
    return out;
  }

 private:
  /// Returns whether each iteration of `loop` contains a loop nest, so that the cost of starting a task is negligible.
  static bool has_inner_nest(const For& loop) {
    return !loop.is_vectorized && contains(loop.body, [](const Stmt& stmt) {
      return stmt.as<For>() != nullptr && contains<For>(stmt.as<For>()->body);
    });
  }

  /// Parallelizes a vector loop in strips. Inside a serial loop it keeps a serial copy for short ranges, since even a
  /// task that runs inline has overhead.
  [[nodiscard]] Stmt parallelize_vector_loop(const Stmt& stmt) const {
    const For& loop = *stmt.as<For>();
    const Stmt strip_loop(make_parallel_loop(split_into_strips(loop)), stmt->loc);
    const Expr is_long = index(get_strip_length(loop)) < loop.end - loop.begin;
    return is_in_serial_loop_ && !as_int(is_long) ? Stmt(If{is_long, {strip_loop}, {stmt}}, stmt->loc) : strip_loop;
  }

  /// Parallelizes the loop `stmt`. Its remainder iterations run serially if their inner loops can use the cores
  /// instead.
  Stmt parallelize_loop(const Stmt& stmt) {
    For loop = make_parallel_loop(*stmt.as<For>());
    const int previous_loop_count = ++parallel_loop_count_;
    const Expr iteration_count = compute_trip_count(loop.begin, loop.end, loop.step);
    const Expr remainder = iteration_count % index(thread_count_);
    const Expr serial_count = select(
        (remainder <= index(thread_count_ / 2)) & (iteration_count < index(max_imbalanced_iterations * thread_count_)),
        remainder, index(0));
    if (parallel_depth_ == max_parallel_depth || is_int(serial_count, 0) ||
        stmt.as<For>()->kind == LoopKind::Overlapping)
      return {loop, stmt->loc};
    ++parallel_depth_;
    loop.body = parallelize_block(loop.body);
    --parallel_depth_;
    if (parallel_loop_count_ == previous_loop_count) return {loop, stmt->loc};
    const Var phase("phase", DType::Int64);
    const Expr is_first = equal(phase, index(0));
    const Expr serial_begin = loop.begin + (iteration_count - serial_count) * loop.step;
    std::tie(loop.begin, loop.end) =
        std::pair(select(is_first, loop.begin, serial_begin), select(is_first, serial_begin, loop.end));
    loop.cycles_per_iteration = select(is_first, loop.cycles_per_iteration, index(1));
    return {make_range_loop(phase, index(2), {Stmt(loop, stmt->loc)}, LoopKind::Serial), stmt->loc};
  }

  /// Returns whether `loop` may run in parallel. A user's annotation covers the arguments, but not a loop-carried tile.
  [[nodiscard]] bool can_parallelize(const For& loop) const {
    if (loop.kind != LoopKind::Independent && loop.kind != LoopKind::Overlapping) return false;
    if (const auto iteration_count = as_int(compute_trip_count(loop.begin, loop.end, loop.step));
        iteration_count && *iteration_count <= (loop.is_vectorized ? get_strip_length(loop) : 1))
      return false;
    const Effects effects = compute_effects(loop.body);
    return !effects.has_break && !effects.has_return && std::ranges::all_of(effects.writes, [&](StorageId storage_id) {
      return effects.declarations.contains(storage_id) || arguments_.contains(storage_id) ||
             (loop.kind == LoopKind::Independent && locals_.contains(storage_id));
    });
  }

  static For split_into_strips(const For& loop) {
    const std::int64_t strip_length = get_strip_length(loop);
    For strip_loop{Var("strip", DType::Int64), loop.begin, loop.end, index(strip_length), {}, loop.kind};
    const Var inner_index(loop.index.name(), DType::Int64);
    For inner_loop = make_range_loop(inner_index, min(loop.end - strip_loop.index, index(strip_length)),
                                     substitute_var(loop.body, loop.index, strip_loop.index + inner_index), loop.kind);
    inner_loop.is_vectorized = true;
    strip_loop.body.emplace_back(std::move(inner_loop));
    return strip_loop;
  }

  int thread_count_;
  bool is_in_serial_loop_ = false;  ///< Set while visiting the body of a serial loop.
  int parallel_depth_ = 0;          ///< The number of enclosing parallel loops.
  int parallel_loop_count_ = 0;
  StorageSet arguments_, locals_;
};

}  // namespace

Block distribute_threads(const Function& function, int grid_rank, int thread_count) {
  const Effects effects = compute_effects(function.body);
  LoopParallelizer parallelizer(function, thread_count);
  if (const auto merged_body =
          grid_rank == 1 && !effects.has_io ? parallelizer.try_merge_grid_stride_loop(function.body) : std::nullopt) {
    return parallelizer.parallelize_block(*merged_body);
  }
  if (grid_rank > 0) {
    const For grid = make_grid_loop(function.body, grid_rank);
    return {effects.has_io ? grid : make_parallel_loop(grid)};
  }
  const Block body = effects.has_io ? function.body : parallelizer.parallelize_block(function.body);
  return effects.has_return ? Block{make_grid_loop(body, 0)} : body;
}

}  // namespace kiln::cpu
