// Functions that rearrange the axes of a view. None of them accesses the elements.
#pragma once

#include "kiln/array.h"

namespace kiln::ops {

ArrayView remove_axis(ArrayView view, int axis);
/// Inserts an axis of extent 1 at `axis`. Throws LaunchError if the rank would exceed `max_rank`.
ArrayView insert_axis(ArrayView view, int axis);
ArrayView permute_axes(const ArrayView& view, std::span<const int> axes);

/// Returns `dense_layout` with contiguous strides whose memory order matches that of `prototype`.
ArrayView match_axis_order(ArrayView dense_layout, const ArrayView& prototype);

/// Merges the axes of `x` and `y`, which have equal shapes, to the minimum rank, outermost first in the memory of
/// `x`, so that many shapes and strides share one kernel. `preserved_axis`, whose extents may differ, is not merged.
/// Returns its new index.
int merge_axes(ArrayView& x, ArrayView& y, std::optional<int> preserved_axis = std::nullopt);

}  // namespace kiln::ops
