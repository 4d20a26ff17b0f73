// Selects the loop of each nest to vectorize. From the innermost outward, a loop replaces the choice made for its inner
// loops if the cost model predicts that it is faster. It is then moved inward, up to the accumulation loops.
#include <algorithm>

#include "schedule/auto/auto_schedule.h"
#include "schedule/auto/cost_model.h"
#include "schedule/band.h"
#include "schedule/loops.h"
#include "schedule/primitives.h"

namespace kiln::schedule {
namespace {

using namespace ir;

/// The cost model is approximate, so a change must reduce the estimated time to at most this fraction.
constexpr double max_cost_ratio = 0.85;

class VectorLoopSelector final : public Walker {
 public:
  VectorLoopSelector(const Function& function, int lane_count) : Walker(function), lane_count_(lane_count) {}

 private:
  void transform_stmt(const Stmt& stmt, Block& out) override {
    const auto* loop = stmt.as<For>();
    const Block inner_choice{loop != nullptr && loop->is_vectorized ? stmt : visit_children(stmt)};
    std::optional<Block> outer_choice;
    if (loop != nullptr && is_countable(*loop) && !has_annotated_loop({stmt}) && !has_tiles(loop->body) &&
        !contains<Allocate>(loop->body)) {
      const double max_cycles = max_cost_ratio * estimate_cycles(inner_choice, context, lane_count_);
      const Band band(stmt);
      outer_choice = try_vectorize(band, compute_inward_order(band), max_cycles);
      if (!outer_choice && band.loops.size() > 1)
        outer_choice = try_vectorize(band, band.get_identity_order(), max_cycles);
    }
    append_block(out, outer_choice.value_or(inner_choice));
  }

  static Band::Permutation compute_inward_order(const Band& band) {
    const Block body = band.get_full_body();
    const auto is_accumulation = [&](std::size_t i) { return is_accumulation_loop(band.loops[i].index, body); };
    Band::Permutation order = band.get_identity_order();
    const auto first_accumulation =
        is_accumulation(0) ? order.end() : std::find_if_not(order.rbegin(), order.rend(), is_accumulation).base();
    std::rotate(order.begin(), order.begin() + 1, first_accumulation);
    return order;
  }

  /// Returns `band` in `order` with its first loop vectorized, or nullopt if that is illegal or takes `max_cycles` or
  /// more.
  std::optional<Block> try_vectorize(Band band, const Band::Permutation& order, double max_cycles) {
    band.loops[0].is_vectorized = true;
    auto permuted_nest = band.permute_loops(order);
    if (!permuted_nest || estimate_cycles(*permuted_nest, context, lane_count_) >= max_cycles ||
        band.find_violation(order, ranges))
      return std::nullopt;
    const auto is_vector = [](const Stmt& stmt) { return stmt.as<For>() != nullptr && as_loop(stmt).is_vectorized; };
    return try_primitive([&] {
      return edit_block(context, *permuted_nest, is_vector, [](Context& inner_context, Block stmts) {
        check_vectorize(inner_context, stmts[0]);
        return stmts;
      });
    });
  }

  int lane_count_;
};

}  // namespace

Block choose_vectors(const Function& function, const AutoOptions& options) {
  return VectorLoopSelector(function, options.lane_count).rewrite_function();
}

}  // namespace kiln::schedule
