#include "schedule/tile_builder.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/strided_slice.h"

namespace kiln::schedule {

using namespace ir;

std::optional<Region> TileBuilder::build_region(const Access& access, const std::vector<TileAxis>& axes) {
  if (access.mask) return std::nullopt;
  Region result{access.buffer, {access.indices, {}}, access.loc};
  std::vector<Expr>& origin = result.strided_slice.origin;
  for (const auto& [axis_index, begin, extent] : axes) {
    const auto uses_axis_index = [&](const Expr& subscript) { return uses_var(subscript, axis_index); };
    const int source = static_cast<int>(std::ranges::find_if(origin, uses_axis_index) - origin.begin());
    if (std::ranges::count_if(origin, uses_axis_index) != 1 || has_source_axis(result.strided_slice, source) ||
        !is_int(analysis::compute_stride(origin[source], axis_index), 1))
      return std::nullopt;
    origin[source] = substitute_var(origin[source], axis_index, begin);
    result.strided_slice.axes.push_back(make_source_axis(source, extent));
  }
  for (Expr& subscript : origin) {
    if (!reads_memory(subscript)) continue;
    const Var index_var("index", DType::Int64);
    prologue.emplace_back(Let{index_var, build_tile(std::exchange(subscript, index_var), {})}, loc_);
  }
  for (const auto& [source, step, extent] : result.strided_slice.axes) {
    if (!needs_recheck_ && !access.needs_check(*source)) continue;
    for (const Expr& endpoint : {origin[*source], origin[*source] + extent - index(1)}) {
      Assert assertion =
          make_bounds_check(endpoint, context_.shapes.at(access.buffer)[*source], {}, access.buffer->name, *source);
      assertion.condition = context_.ranges.simplify_expr(assertion.condition);
      if (!is_int(assertion.condition, 1)) prologue.emplace_back(std::move(assertion), access.loc);
    }
  }
  return result;
}

Expr TileBuilder::build_tile(const Expr& value, const std::vector<TileAxis>& axes) {
  std::vector<TileAxis> used_axes;
  StridedSlice broadcast_slice;
  for (const TileAxis& axis : axes) {
    const bool is_used = uses_var(value, axis.index);
    broadcast_slice.axes.push_back(is_used ? make_source_axis(static_cast<int>(used_axes.size()), axis.extent)
                                           : make_broadcast_axis(axis.extent));
    if (!is_used) continue;
    used_axes.push_back(axis);
    broadcast_slice.origin.push_back(index(0));
  }
  if (used_axes.size() < axes.size())
    return used_axes.empty() ? build_tile(value, {}) : make_expr(Slice{build_tile(value, used_axes), broadcast_slice});
  if (!axes.empty() && are_identical(value, axes[0].index))
    return make_expr(Ramp{axes[0].begin, index(1), axes[0].extent});
  const auto* load = value.as<Load>();
  if (const auto source_region = load != nullptr && !axes.empty() ? build_region(load->source, axes) : std::nullopt)
    return read_region(*source_region);
  Expr result = map_operands(value, [&](const Expr& operand) { return build_tile(operand, axes); });
  if (!needs_recheck_ || result.as<Load>() == nullptr) return result;
  Load unproved_load = *result.as<Load>();
  unproved_load.source.proved_axis_mask = 0;
  return make_expr(std::move(unproved_load));
}

}  // namespace kiln::schedule
