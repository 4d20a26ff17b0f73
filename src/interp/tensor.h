// The interpreter's values, and the operations on whole tiles.
#pragma once

#include <functional>
#include <vector>

#include "ir/op.h"
#include "kiln/constant.h"

namespace kiln::interp {

/// A shape, or an index with one entry per axis.
using MultiIndex = std::vector<std::int64_t>;

/// Calls `visit` for every index of `shape`, in row-major order.
void for_each_index(const MultiIndex& shape, const std::function<void(const MultiIndex&)>& visit);

/// A scalar or a tile.
struct Tensor {
  MultiIndex shape;
  std::vector<Number> elements;

  Tensor() = default;
  explicit Tensor(Number scalar) : elements{scalar} {}
  Tensor(MultiIndex extents, const std::function<Number(const MultiIndex&)>& compute_element);

  /// Returns the element at `position`. A scalar has the same element at every position.
  [[nodiscard]] const Number& at(const MultiIndex& position) const { return elements[get_offset(position)]; }
  [[nodiscard]] std::size_t get_offset(const MultiIndex& position) const;
};

using CombineFunction = std::function<Number(const Number&, const Number&)>;

/// Reduces `tile` along `axes`. If `combine` returns a wider dtype than `identity`, the result is rounded at the end.
Tensor reduce_tile(const Tensor& tile, const CombineFunction& combine, const std::vector<int>& axes,
                   const Number& identity);
Tensor scan_tile(const Tensor& tile, const CombineFunction& combine, int axis);
/// Applies `op`, in float64 for floats. A reduction may use any order, so the reference uses the most exact result.
Number combine_in_float64(ir::Op op, const Number& left, const Number& right);
Tensor argsort_tile(const Tensor& tile, int axis);
Tensor compute_matmul(const Tensor& a, const Tensor& b, const Tensor& acc);

}  // namespace kiln::interp
