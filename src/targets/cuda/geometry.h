// Computes the grid and block extents that a function's bound loops require.
#pragma once

#include <unordered_map>

#include "ir/function.h"
#include "ir/gpu_bindings.h"
#include "kiln/launch.h"

namespace kiln::cuda {

/// The launch extents. A bound loop strides by its axis, so any extents are correct; these aim for one iteration per
/// thread.
struct Geometry {
  explicit Geometry(const ir::Function& function);

  /// Return the block or thread index along `axis`, and the extent of that axis.
  [[nodiscard]] static ir::Expr get_index(std::size_t axis);
  [[nodiscard]] ir::Expr get_extent(std::size_t axis) const;

  Extents threads{1, 1, 1};
  std::array<ir::Expr, 3> blocks;  ///< Expressions in the function's parameters.
  /// Upper bounds in the function's parameters, of each bound loop's trip count and each flat buffer's size. Null if
  /// unknown.
  std::unordered_map<const void*, ir::Expr> upper_bounds;
};

}  // namespace kiln::cuda
