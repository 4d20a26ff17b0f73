// Overlaps memory access with arithmetic. The passes over a tile would alternate between the two, so each pass
// prefetches a part of the next tile, in proportion to its running time:
//   for i:
//     for j: e[j] = exp(x[i, j] - m); prefetch x[i + 1, j / 2]
//     for j: y[i, j] = e[j] / s;      prefetch x[i + 1, (n + j) / 2]
// If the data fits in the shared cache, splitting is unprofitable: one pass prefetches everything, including the
// output. Expects flattened buffers. A prefetch of a wrong address only wastes time.
#include "targets/cpu/passes/prefetch_ahead.h"

#include <algorithm>

#include "analysis/accesses.h"
#include "analysis/work.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "targets/cpu/passes/streams.h"

namespace kiln::cpu {
namespace {

using namespace ir;

constexpr std::size_t max_prefetch_streams = 6;
constexpr int streaming_cost = 12;
constexpr int min_prefetched_pass_cost = 32;
constexpr std::size_t max_lookahead_depth = 3;

/// One pass over a tile: a vector loop, preceded by the enclosing loop over the tile's rows if there is one.
using TilePass = std::vector<const For*>;

std::vector<const For*> collect_child_loops(const Block& block) {
  std::vector<const For*> loops;
  for (const Stmt& stmt : block) {
    if (const auto* loop = stmt.as<For>()) loops.push_back(loop);
  }
  return loops;
}

std::vector<TilePass> collect_tile_passes(const Block& body) {
  std::vector<TilePass> passes;
  const std::vector<const For*> loops = collect_child_loops(body);
  for (const For* loop : loops) {
    if (loop->is_vectorized) passes.push_back({loop});
    if (loop->is_vectorized || loop->kind != LoopKind::Independent || loops.size() == 1) continue;
    for (const For* inner_loop : collect_child_loops(loop->body)) {
      if (inner_loop->is_vectorized) passes.push_back({loop, inner_loop});
    }
  }
  return passes;
}

bool have_same_shape(const TilePass& first, const TilePass& second) {
  return std::ranges::equal(first, second, [](const For* a, const For* b) { return are_identical(a->end, b->end); });
}

/// Rewrites `expr` from the loop indices of `source_pass` to those of `target_pass`.
Expr remap_indices(Expr expr, const TilePass& source_pass, const TilePass& target_pass) {
  for (std::size_t i = 0; i < source_pass.size(); ++i)
    expr = substitute_var(expr, source_pass[i]->index, target_pass[i]->index);
  return expr;
}

class TilePrefetcher {
 public:
  TilePrefetcher(const Function& function, bool exceeds_caches)
      : function_(function), exceeds_caches_(exceeds_caches) {}

  Block rewrite_block(const Block& block) {
    Block out;
    for (const Stmt& stmt : block) {
      const auto* loop = stmt.as<For>();
      if (loop == nullptr) {
        out.push_back(map_blocks(stmt, [&](const Block& child_block) { return rewrite_block(child_block); }));
        continue;
      }
      For result = *loop;
      if (loop->is_vectorized) {
        append_block(result.body, prefetches_[loop]);
      } else {
        enclosing_loops_.push_back(loop);
        result.body = plan_prefetches(loop->body);
        append_block(result.body, rewrite_block(loop->body));
        enclosing_loops_.pop_back();
      }
      out.emplace_back(std::move(result), stmt->loc);
    }
    return out;
  }

 private:
  /// Returns the value of `offset` in the next iteration of the outermost `depth` enclosing loops.
  [[nodiscard]] Expr compute_next_offset(const Expr& offset, std::size_t depth) const {
    const For& loop = *enclosing_loops_[depth - 1];
    const Expr next_offset = substitute_var(offset, loop.index, loop.index + loop.step);
    if (depth == 1 || loop.kind == LoopKind::Threads || enclosing_loops_.size() - depth + 1 == max_lookahead_depth)
      return next_offset;
    return select(loop.index + loop.step < loop.end, next_offset,
                  compute_next_offset(substitute_var(offset, loop.index, loop.begin), depth - 1));
  }

  /// Returns the passes of `body` that have the same shape as the most expensive pass that accesses an argument.
  std::vector<TilePass> choose_passes(const Block& body) {
    std::vector<TilePass> passes = collect_tile_passes(body);
    std::erase_if(passes, [&](const TilePass& pass) {
      // User-written loops make a single pass, which the hardware prefetcher handles if the data is in cache.
      return contains<Evaluate>(pass.back()->body) ||
             (!exceeds_caches_ && analysis::has_user_indexed_access(pass.back()->body)) ||
             !prefetches_.try_emplace(pass.back()).second;
    });
    if (passes.empty()) return {};
    const TilePass reference_pass = std::ranges::max(passes, {}, [&](const TilePass& pass) {
      return std::pair(!find_access_streams(*pass.back(), function_).empty(), estimate_pass_cost(pass));
    });
    std::erase_if(passes, [&](const TilePass& pass) { return !have_same_shape(pass, reference_pass); });
    // A single cheap pass issues its loads fast enough without prefetching.
    if (!exceeds_caches_ && passes.size() == 1 && estimate_pass_cost(reference_pass) < min_prefetched_pass_cost)
      passes.clear();
    return passes;
  }

  /// Returns the approximate time that one vector of `pass` takes.
  [[nodiscard]] int estimate_pass_cost(const TilePass& pass) const {
    const bool has_streaming_store =
        std::ranges::any_of(find_access_streams(*pass.back(), function_), &AccessStream::is_non_temporal);
    return analysis::estimate_instruction_count(pass.back()->body) + (has_streaming_store ? streaming_cost : 0);
  }

  /// Returns the streams to prefetch, in terms of the loop indices of the first of `passes`.
  std::vector<AccessStream> collect_prefetch_streams(const std::vector<TilePass>& passes, const StorageSet& body_locals,
                                                     Block& declarations) const {
    std::vector<AccessStream> seen_streams;
    std::vector<AccessStream> prefetch_streams;
    for (const TilePass& pass : passes) {
      for (AccessStream stream : find_access_streams(*pass.back(), function_)) {
        Expr start = stream.offset;
        for (const For* loop : pass) start = substitute_var(start, loop->index, index(0));
        stream.offset = remap_indices(stream.offset, pass, passes[0]);
        const auto is_duplicate = [&](const AccessStream& other) {
          return other.buffer == stream.buffer && are_identical(other.offset, stream.offset);
        };
        if (stream.is_non_temporal || has_intersection(compute_effects(start).reads, body_locals) ||
            std::ranges::any_of(seen_streams, is_duplicate))
          continue;
        seen_streams.push_back(stream);
        const Expr next_offset = compute_next_offset(start, enclosing_loops_.size());
        if (prefetch_streams.size() == max_prefetch_streams || are_identical(next_offset, start) ||
            contains(next_offset, [](const Expr& subexpr) { return subexpr.as<Load>() != nullptr; }))
          continue;
        if (!stream.is_write || exceeds_caches_ || passes.size() == 1) {
          const Var distance(stream.buffer->name + "_ahead", DType::Int64);
          declarations.emplace_back(Let{distance, next_offset - start});
          stream.offset = stream.offset + distance;
        }
        prefetch_streams.push_back(std::move(stream));
      }
    }
    return prefetch_streams;
  }

  /// Records the prefetches for one iteration of the innermost enclosing loop, and returns the declarations they need.
  Block plan_prefetches(const Block& body) {
    const std::vector<TilePass> passes = choose_passes(body);
    Block declarations;
    if (passes.empty()) return declarations;
    const std::vector<AccessStream> streams =
        collect_prefetch_streams(passes, compute_effects(body).declarations, declarations);
    int total_cost = 0;
    for (const TilePass& pass : passes) total_cost += estimate_pass_cost(pass);
    const int part_count = exceeds_caches_ ? 4 : 1;
    int cumulative_cost = 0;
    int first_part = 0;
    for (const TilePass& pass : passes) {
      cumulative_cost += estimate_pass_cost(pass);
      const int pass_part_count = (((part_count * cumulative_cost) + (total_cost / 2)) / total_cost) - first_part;
      if (pass_part_count == 0) continue;
      const For& loop = *pass.back();
      const Expr prefetch_index =
          (loop.end * index(first_part) + loop.index * index(pass_part_count)) / index(part_count);
      first_part += pass_part_count;
      for (const AccessStream& stream : streams) {
        const Expr offset = substitute_var(remap_indices(stream.offset, passes[0], pass), loop.index,
                                           pass_part_count == part_count ? loop.index : prefetch_index);
        prefetches_[&loop].emplace_back(
            make_prefetch({make_unchecked_access(stream.buffer, {offset})}, stream.is_write, exceeds_caches_ ? 2 : 3));
      }
    }
    return declarations;
  }

  const Function& function_;
  bool exceeds_caches_;
  std::vector<const For*> enclosing_loops_;
  std::unordered_map<const For*, Block> prefetches_;
};

}  // namespace

Block prefetch_ahead(const Function& function, bool exceeds_caches) {
  return TilePrefetcher(function, exceeds_caches).rewrite_block(function.body);
}

}  // namespace kiln::cpu
