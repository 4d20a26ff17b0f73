#include "ir/strided_slice.h"

#include <algorithm>

#include "ir/build.h"

namespace kiln::ir {

StridedSlice::Axis make_source_axis(int source_axis, Expr extent) { return {source_axis, index(1), std::move(extent)}; }
StridedSlice::Axis make_broadcast_axis(Expr extent) { return {std::nullopt, index(1), std::move(extent)}; }

StridedSlice make_full_slice(const Shape& shape) {
  StridedSlice result;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    result.origin.push_back(index(0));
    result.axes.push_back(make_source_axis(axis, shape[axis]));
  }
  return result;
}

bool is_full_slice(const StridedSlice& strided_slice, const Shape& source_shape) {
  if (strided_slice.axes.size() != source_shape.size()) return false;
  for (int i = 0; i < std::ssize(source_shape); ++i) {
    const StridedSlice::Axis& axis = strided_slice.axes[i];
    if (axis.source_axis != i || !is_int(strided_slice.origin[i], 0) || !is_int(axis.step, 1) ||
        !are_identical(axis.extent, source_shape[i])) {
      return false;
    }
  }
  return true;
}

Shape get_slice_shape(const StridedSlice& strided_slice) {
  Shape shape;
  for (const StridedSlice::Axis& axis : strided_slice.axes) shape.push_back(axis.extent);
  return shape;
}

std::vector<Expr> compute_source_indices(const StridedSlice& strided_slice, const std::vector<Expr>& position) {
  std::vector<Expr> source_indices = strided_slice.origin;
  for (std::size_t i = 0; i < strided_slice.axes.size(); ++i) {
    const StridedSlice::Axis& axis = strided_slice.axes[i];
    if (axis.source_axis)
      source_indices[*axis.source_axis] = source_indices[*axis.source_axis] + position[i] * axis.step;
  }
  return source_indices;
}

StridedSlice compose_slices(const StridedSlice& outer, const StridedSlice& inner) {
  StridedSlice result{compute_source_indices(outer, inner.origin), inner.axes};
  for (StridedSlice::Axis& axis : result.axes) {
    if (!axis.source_axis) continue;
    const StridedSlice::Axis& outer_axis = outer.axes[*axis.source_axis];
    axis.source_axis = outer_axis.source_axis;
    axis.step = outer_axis.source_axis ? axis.step * outer_axis.step : index(1);
  }
  return result;
}

bool has_source_axis(const StridedSlice& strided_slice, int source_axis) {
  return std::ranges::any_of(strided_slice.axes,
                             [&](const StridedSlice::Axis& axis) { return axis.source_axis == source_axis; });
}

bool has_broadcast_axis(const StridedSlice& strided_slice) {
  return std::ranges::any_of(
      strided_slice.axes, [](const StridedSlice::Axis& axis) { return !axis.source_axis && !is_int(axis.extent, 1); });
}

}  // namespace kiln::ir
