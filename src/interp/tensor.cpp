#include "interp/tensor.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "interp/arithmetic.h"
#include "support/number.h"

namespace kiln::interp {
namespace {

Number widen_float(const Number& number) { return is_float(number.dtype) ? number.cast_to(DType::Float64) : number; }

MultiIndex replace_coordinate(MultiIndex multi_index, std::size_t axis, std::int64_t value) {
  multi_index[axis] = value;
  return multi_index;
}

MultiIndex remove_axes(MultiIndex multi_index, const std::vector<int>& axes) {
  for (const int axis : std::views::reverse(axes)) multi_index.erase(multi_index.begin() + axis);
  return multi_index;
}

}  // namespace

void for_each_index(const MultiIndex& shape, const std::function<void(const MultiIndex&)>& visit) {
  if (std::ranges::count(shape, 0) > 0) return;
  MultiIndex multi_index(shape.size());
  for (;;) {
    visit(multi_index);
    auto axis = std::ssize(shape) - 1;
    for (; axis >= 0 && ++multi_index[axis] == shape[axis]; --axis) multi_index[axis] = 0;
    if (axis < 0) return;
  }
}

Tensor::Tensor(MultiIndex extents, const std::function<Number(const MultiIndex&)>& compute_element)
    : shape(std::move(extents)) {
  for_each_index(shape, [&](const MultiIndex& multi_index) { elements.push_back(compute_element(multi_index)); });
}

std::size_t Tensor::get_offset(const MultiIndex& position) const {
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) offset = (offset * shape[axis]) + position[axis];
  return offset;
}

Number combine_in_float64(ir::Op op, const Number& left, const Number& right) {
  return evaluate_op(op, widen_float(left).dtype, widen_float(left), widen_float(right));
}

Tensor reduce_tile(const Tensor& tile, const CombineFunction& combine, const std::vector<int>& axes,
                   const Number& identity) {
  Tensor result(remove_axes(tile.shape, axes), [&](const MultiIndex&) { return identity; });
  for_each_index(tile.shape, [&](const MultiIndex& multi_index) {
    Number& accumulator = result.elements[result.get_offset(remove_axes(multi_index, axes))];
    accumulator = combine(accumulator, tile.at(multi_index));
  });
  for (Number& accumulator : result.elements) accumulator = accumulator.cast_to(identity.dtype);
  return result;
}

Tensor scan_tile(const Tensor& tile, const CombineFunction& combine, int axis) {
  Tensor result = tile;
  for_each_index(tile.shape, [&](const MultiIndex& multi_index) {
    if (multi_index[axis] == 0) return;
    const Number& element = tile.at(multi_index);
    result.elements[result.get_offset(multi_index)] =
        combine(result.at(replace_coordinate(multi_index, axis, multi_index[axis] - 1)), element)
            .cast_to(element.dtype);
  });
  return result;
}

Tensor argsort_tile(const Tensor& tile, int axis) {
  Tensor result = tile;
  for_each_index(replace_coordinate(tile.shape, axis, 1), [&](const MultiIndex& line_start) {
    MultiIndex order(tile.shape[axis]);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, sorts_before,
                             [&](std::int64_t i) { return tile.at(replace_coordinate(line_start, axis, i)); });
    for (std::int64_t i = 0; i < std::ssize(order); ++i) {
      result.elements[result.get_offset(replace_coordinate(line_start, axis, i))] =
          make_integer(DType::Int64, order[i]);
    }
  });
  return result;
}

Tensor compute_matmul(const Tensor& a, const Tensor& b, const Tensor& acc) {
  const std::size_t last_axis = acc.shape.size() - 1;
  return {acc.shape, [&](const MultiIndex& multi_index) {
            const DType dtype = acc.at(multi_index).dtype;
            Number accumulator = widen_float(acc.at(multi_index));
            MultiIndex a_index = multi_index;
            MultiIndex b_index = multi_index;
            for (std::int64_t k = 0; k < a.shape[last_axis]; ++k) {
              a_index[last_axis] = b_index[last_axis - 1] = k;
              accumulator = combine_in_float64(
                  ir::Op::Add, accumulator,
                  combine_in_float64(ir::Op::Mul, a.at(a_index).cast_to(dtype), b.at(b_index).cast_to(dtype)));
            }
            return accumulator.cast_to(dtype);
          }};
}

}  // namespace kiln::interp
