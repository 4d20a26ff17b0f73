// Footprint analysis: the elements of a buffer that a block of statements accesses.
#pragma once

#include "analysis/ranges.h"

namespace kiln::analysis {

/// The first and last index of each axis, inclusive. A bound is null if it is unknown.
using IndexBounds = std::vector<std::pair<ir::Expr, ir::Expr>>;

/// Returns whether `block` accesses `buffer` only one element at a time, and never through an alias.
bool has_only_scalar_accesses(const ir::Block& block, const ir::Buffer& buffer);

/// Returns the bounding box of all accesses to `buffer`, in terms of values defined before `block`. `ranges` holds the
/// facts that are true before `block`.
IndexBounds compute_footprint(RangeAnalysis& ranges, const ir::Block& block, const ir::Buffer& buffer,
                              std::size_t rank);

/// Returns the index range in which `nest` writes every element of `buffer` before any other access to that element.
std::optional<IndexBounds> find_overwritten_bounds(const ir::Stmt& nest, const ir::Buffer& buffer);

/// Returns whether `block` cannot observe the previous contents of `buffer`.
bool is_written_before_read(RangeAnalysis& ranges, const ir::Block& block, const ir::Buffer& buffer,
                            const ir::Shape& shape);

}  // namespace kiln::analysis
