#include "ops/axes.h"

#include <algorithm>
#include <numeric>

#include "support/diagnostic.h"

namespace kiln::ops {
namespace {

/// Returns the axes of `view` by decreasing stride. Axes of extent 1 or stride 0 keep their position.
std::array<int, max_rank> compute_memory_order(const ArrayView& view) {
  std::array<int, max_rank> axes{};
  std::iota(axes.begin(), axes.end(), 0);
  const auto has_significant_stride = [&](int axis) { return view.shape[axis] > 1 && view.strides[axis] != 0; };
  for (int i = 0; i < view.rank; ++i) {
    for (int j = i + 1; j < view.rank; ++j) {
      if (has_significant_stride(axes[i]) && has_significant_stride(axes[j]) &&
          std::abs(view.strides[axes[j]]) > std::abs(view.strides[axes[i]]))
        std::swap(axes[i], axes[j]);
    }
  }
  return axes;
}

/// Swaps `axis` with the next one. Repeated swaps are faster than a shift, which compiles to a library call.
void swap_with_next(ArrayView& view, int axis) {
  std::swap(view.shape[axis], view.shape[axis + 1]);
  std::swap(view.strides[axis], view.strides[axis + 1]);
}

}  // namespace

ArrayView remove_axis(ArrayView view, int axis) {
  view.shape[axis] = view.strides[axis] = 0;
  for (--view.rank; axis < view.rank; ++axis) swap_with_next(view, axis);
  return view;
}

ArrayView insert_axis(ArrayView view, int axis) {
  if (view.rank == max_rank)
    throw_error<LaunchError>({}, "too-many-axes", "the result would have more than {} axes", max_rank);
  view.shape[view.rank] = 1;
  view.strides[view.rank] = 0;
  for (int current_axis = view.rank++; current_axis > axis; --current_axis) swap_with_next(view, current_axis - 1);
  return view;
}

ArrayView permute_axes(const ArrayView& view, std::span<const int> axes) {
  ArrayView result = view;
  for (int axis = 0; axis < view.rank; ++axis) {
    result.shape[axis] = view.shape[axes[axis]];
    result.strides[axis] = view.strides[axes[axis]];
  }
  return result;
}

ArrayView match_axis_order(ArrayView dense_layout, const ArrayView& prototype) {
  const auto axes = compute_memory_order(prototype);
  std::int64_t stride = get_dtype_size(dense_layout.dtype);
  for (int i = dense_layout.rank; i-- > 0; stride *= dense_layout.shape[axes[i]])
    dense_layout.strides[axes[i]] = stride;
  return dense_layout;
}

int merge_axes(ArrayView& x, ArrayView& y, std::optional<int> preserved_axis) {
  const auto axes = compute_memory_order(x);
  x = permute_axes(x, axes);
  y = permute_axes(y, axes);
  int preserved_index = preserved_axis ? static_cast<int>(std::ranges::find(axes, *preserved_axis) - axes.begin()) : -1;
  const auto drop_axis = [&](int axis) {
    x = remove_axis(x, axis);
    y = remove_axis(y, axis);
    preserved_index -= axis < preserved_index ? 1 : 0;
  };
  for (int axis = x.rank; axis-- > 0;) {
    if (axis != preserved_index && x.shape[axis] == 1) drop_axis(axis);
  }
  for (int inner_axis = x.rank - 1; inner_axis > 0; --inner_axis) {
    const auto can_merge = [&](const ArrayView& view) {
      return view.strides[inner_axis - 1] == view.strides[inner_axis] * view.shape[inner_axis];
    };
    if (inner_axis == preserved_index || inner_axis - 1 == preserved_index || !can_merge(x) || !can_merge(y)) continue;
    x.shape[inner_axis] = y.shape[inner_axis] = x.shape[inner_axis] * x.shape[inner_axis - 1];
    drop_axis(inner_axis - 1);
  }
  return preserved_index;
}

}  // namespace kiln::ops
