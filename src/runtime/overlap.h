// Overlap tests for strided views. Views that interleave without sharing a byte do not overlap.
#pragma once

#include <algorithm>
#include <bit>

#include "kiln/array.h"

namespace kiln::runtime {

/// Returns whether `a` and `b` have the same element at every index.
bool is_same_view(const ArrayView& a, const ArrayView& b);

/// Returns whether `a` and `b` share a byte. The result is exact, unless the strides are so irregular that the search
/// exceeds a million steps, in which case it is conservatively true.
bool may_overlap(const ArrayView& a, const ArrayView& b);
/// Returns whether two elements of `view` share a byte, with the same search limit as `may_overlap`.
bool may_self_overlap(const ArrayView& view);

}  // namespace kiln::runtime
