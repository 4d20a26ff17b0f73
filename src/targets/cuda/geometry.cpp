#include "targets/cuda/geometry.h"

#include <algorithm>

#include "ir/annotations.h"
#include "ir/build.h"
#include "runtime/launch_limits.h"
#include "schedule/loops.h"
#include "support/stated_limits.h"

namespace kiln::cuda {
namespace {

using namespace ir;

/// The extent that is used for a loop with an unknown trip count.
constexpr std::int64_t default_extent = 256;

class GeometryAnalyzer final : public analysis::RangeRewriter {
 public:
  GeometryAnalyzer(const Function& function, Geometry& geometry)
      : RangeRewriter(function), body_effects_(compute_effects(function.body)), geometry_(geometry) {}

  void visit_stmt(const Stmt& stmt, Block& out) override {
    if (const auto* array = stmt.as<Allocate>(); array != nullptr && array->shape.size() == 1) {
      // Look through the guard that saturates a count that would overflow.
      const Apply* guard = as_op(array->shape[0], Op::Select);
      geometry_.upper_bounds[array->buffer.get()] =
          find_upper_bound(guard != nullptr ? guard->operands[1] : array->shape[0]);
    }
    if (const auto* loop = stmt.as<For>();
        loop != nullptr && get_bound_axis(*loop).any() && loop->role == LoopRole::None)
      add_loop(*loop);
    out.push_back(rebuild_node(stmt));
  }

 private:
  [[nodiscard]] Expr find_upper_bound(const Expr& value) const {
    if (const auto static_bound = ranges.find_constant_upper_bound(value);
        static_bound && *static_bound <= limits::max_block_threads)
      return index(*static_bound);
    return ranges.find_bound(value, analysis::BoundSide::Upper, [&](const Expr& leaf) {
      return leaf.as<Variable>() != nullptr && !body_effects_.declarations.contains(leaf.get());
    });
  }

  void add_loop(const For& loop) {
    const Expr max_trip_count = geometry_.upper_bounds[loop.index.get()] =
        find_upper_bound(schedule::compute_loop_trip_count(loop, ranges));
    const int axis = ir::get_binding_axis(loop.binding);
    if (loop.binding < Binding::ThreadX) {
      geometry_.blocks[axis] = max(geometry_.blocks[axis], max_trip_count ? max_trip_count : index(default_extent));
      return;
    }
    const std::int64_t requested_extent = as_int(max_trip_count).value_or(default_extent);
    geometry_.threads[axis] = std::clamp(requested_extent, geometry_.threads[axis], limits::max_block_extents[axis]);
  }

  Effects body_effects_;
  Geometry& geometry_;
};

}  // namespace

Geometry::Geometry(const Function& function) {
  blocks.fill(index(1));
  GeometryAnalyzer(function, *this).visit_block(function.body);
  while (runtime::compute_volume(threads) > limits::max_block_threads) {
    std::int64_t& longest_extent = *std::ranges::max_element(threads);
    longest_extent = (longest_extent + 1) / 2;
  }
}

Expr Geometry::get_index(std::size_t axis) {
  return make_expr(
      LaunchIndex{axis < 3 ? LaunchIndex::Kind::BlockIdx : LaunchIndex::Kind::ThreadIdx, static_cast<int>(axis % 3)});
}

Expr Geometry::get_extent(std::size_t axis) const {
  return axis < 3 ? make_expr(LaunchIndex{LaunchIndex::Kind::BlockNum, static_cast<int>(axis)})
                  : index(threads[axis - 3]);
}

}  // namespace kiln::cuda
