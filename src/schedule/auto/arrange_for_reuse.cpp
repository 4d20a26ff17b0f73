// Orders and tiles the independent loops around a vector loop.
//  - The loop order follows the memory layout of the stored tensors.
//  - A loop whose iterations all load the same vectors moves innermost, where several iterations can reuse each load.
//  - The two innermost loops are tiled if one would otherwise traverse a whole tensor in each iteration of the other.
#include <algorithm>

#include "analysis/accesses.h"
#include "ir/build.h"
#include "schedule/auto/auto_schedule.h"
#include "schedule/auto/cost_model.h"
#include "schedule/band.h"
#include "schedule/loops.h"
#include "schedule/primitives.h"

namespace kiln::schedule {
namespace {

using namespace ir;

constexpr std::int64_t transpose_tile_size = 32;
constexpr std::int64_t reuse_tile_rows = 48;
constexpr std::int64_t reuse_tile_vector_length = 256;

class LocalityOptimizer final : public Walker {
 public:
  using Walker::Walker;

 private:
  void transform_stmt(const Stmt& stmt, Block& out) override {
    const auto* loop = stmt.as<For>();
    const auto permuted_nest = loop != nullptr && is_unbound_parallel_loop(*loop) ? arrange_nest(stmt) : std::nullopt;
    append_block(out, permuted_nest ? *permuted_nest
                                    : Block{loop != nullptr && loop->is_vectorized ? stmt : visit_children(stmt)});
  }

  static bool is_unbound_parallel_loop(const For& loop) {
    return loop.kind == LoopKind::Independent && loop.binding == Binding::None && is_countable(loop);
  }

  /// Returns the reordered and tiled nest of `stmt`, or nullopt. Its loops are independent, so any order is legal.
  std::optional<Block> arrange_nest(const Stmt& stmt) {
    const Band full_band(stmt);
    std::size_t loop_count = 0;
    for (const For& loop : full_band.loops) {
      if (!is_unbound_parallel_loop(loop)) break;
      ++loop_count;
      if (loop.is_vectorized) break;
    }
    const Band band(stmt, std::max<std::size_t>(loop_count, 1));
    const bool ends_in_vector = band.loops.back().is_vectorized;
    const auto is_vector = [](const Stmt& body_stmt) {
      return body_stmt.as<For>() != nullptr && as_loop(body_stmt).is_vectorized;
    };
    if (loop_count < 2 || (!ends_in_vector && std::ranges::none_of(band.body, is_vector))) return std::nullopt;
    // Classify the strides of the nest's accesses with respect to each loop.
    std::vector<StrideAnalysis> stride_analyses;
    for (For loop : band.loops) {
      loop.body = band.get_full_body();
      stride_analyses.emplace_back(loop);
    }
    const auto has_matching_access = [&](const auto& predicate) {
      bool has_match = false;
      analysis::for_each_access(band.body, [&](const Access& access, bool) {
        has_match |=
            predicate([&](std::size_t level) { return stride_analyses[level].classify_stride(access, context); });
      });
      return has_match;
    };
    const auto has_reuse = [&](std::size_t outer_level, std::size_t inner_level) {
      return contains<For>(band.body) && has_matching_access([&](auto get_stride) {
               return get_stride(outer_level) == StrideKind::Invariant &&
                      get_stride(inner_level) != StrideKind::Invariant;
             });
    };

    Band::Permutation order = band.get_identity_order();
    const auto outer_loops = std::span(order).first(loop_count - (ends_in_vector ? 1 : 0));
    std::ranges::stable_sort(outer_loops, std::greater(),
                             [&](std::size_t i) { return compute_axis_distance(band, stride_analyses[i]); });
    if (ends_in_vector)
      std::ranges::stable_partition(outer_loops, [&](std::size_t i) { return !has_reuse(i, loop_count - 1); });
    const auto is_transposed = [&](std::size_t i) {
      return has_matching_access([&](auto get_stride) {
        return get_stride(i) == StrideKind::Unit && get_stride(loop_count - 1) == StrideKind::Irregular;
      });
    };
    if (ends_in_vector) std::ranges::stable_partition(outer_loops, [&](std::size_t i) { return !is_transposed(i); });
    const auto permuted_nest = band.permute_loops(order);
    const auto [outer_level, inner_level] = std::pair(order[loop_count - 2], order[loop_count - 1]);
    if (!permuted_nest) return std::nullopt;
    if (ends_in_vector && is_transposed(outer_level))
      return tile_loops(*permuted_nest, band.loops[outer_level].index, transpose_tile_size, transpose_tile_size);
    if (!has_reuse(outer_level, inner_level)) return permuted_nest;
    return tile_loops(*permuted_nest, band.loops[outer_level].index, reuse_tile_rows,
                      ends_in_vector ? reuse_tile_vector_length : reuse_tile_rows);
  }

  /// Returns the maximum distance from the contiguous axis of any stored axis whose index varies with the loop.
  [[nodiscard]] int compute_axis_distance(const Band& band, const StrideAnalysis& stride_analysis) const {
    int max_distance = 0;
    analysis::for_each_access(band.body, [&](const Access& access, bool is_write) {
      const int rank = static_cast<int>(access.indices.size());
      for (int axis = 0; is_write && axis < rank; ++axis) {
        if (stride_analysis.classify_stride(access.indices[axis]) != StrideKind::Invariant)
          max_distance =
              std::max(max_distance, std::abs(axis - context.get_contiguous_axis(access.buffer, rank).value_or(rank)));
      }
    });
    return max_distance;
  }

  /// Tiles the loop over `outer_index` and its inner loop, unless the bounds of the inner depend on the outer.
  Block tile_loops(const Block& nest, const Var& outer_index, std::int64_t tile_rows, std::int64_t tile_columns) {
    return edit_block(context, nest, make_loop_matcher(outer_index), [&](Context& outer_context, Block stmts) {
      const For inner_loop = Band(stmts[0], 2).loops.back();
      if (has_intersection(compute_effects(Stmt(inner_loop)).reads, compute_effects(stmts[0]).declarations) ||
          ranges.find_constant_upper_bound(compute_loop_trip_count(inner_loop, ranges)).value_or(INT64_MAX) <=
              tile_columns)
        return stmts;
      const Block split_nest =
          edit_block(outer_context, split(outer_context, stmts[0], tile_rows).block,
                     make_loop_matcher(inner_loop.index), [&](Context& inner_context, const Block& inner_stmts) {
                       return split(inner_context, inner_stmts[0], tile_columns).block;
                     });
      const Block tiled_nest = Band(split_nest[0], 4).permute_loops({0, 2, 1, 3}).value_or(split_nest);
      stmts.insert(stmts.erase(stmts.begin()), tiled_nest.begin(), tiled_nest.end());
      return stmts;
    });
  }
};

}  // namespace

Block arrange_for_reuse(const Function& function, const AutoOptions& /*options*/) {
  return LocalityOptimizer(function).rewrite_function();
}

}  // namespace kiln::schedule
