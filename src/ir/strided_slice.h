// Construction, composition and queries of strided slices.
#pragma once

#include "ir/expr.h"

namespace kiln::ir {

StridedSlice::Axis make_source_axis(int source_axis, Expr extent);
StridedSlice::Axis make_broadcast_axis(Expr extent);

/// Returns the identity slice, which selects every element of a source of `shape`.
StridedSlice make_full_slice(const Shape& shape);
bool is_full_slice(const StridedSlice& strided_slice, const Shape& source_shape);

Shape get_slice_shape(const StridedSlice& strided_slice);

/// Returns the source indices of the element of `strided_slice` at `position`.
std::vector<Expr> compute_source_indices(const StridedSlice& strided_slice, const std::vector<Expr>& position);

/// Returns the slice of the source of `outer` that selects the elements that `inner` selects from `outer`.
StridedSlice compose_slices(const StridedSlice& outer, const StridedSlice& inner);

/// Returns whether some axis of `strided_slice` maps to `source_axis`.
bool has_source_axis(const StridedSlice& strided_slice, int source_axis);

/// Returns whether `strided_slice` may select a source element more than once.
bool has_broadcast_axis(const StridedSlice& strided_slice);

}  // namespace kiln::ir
