#include "kiln/array.h"

#include "support/diagnostic.h"

namespace kiln {

ArrayView::ArrayView(void* first_element, DType element_dtype, std::span<const std::int64_t> extents)
    : data(first_element), dtype(element_dtype), rank(static_cast<int>(extents.size())) {
  if (rank > max_rank) {
    throw_error<LaunchError>({}, "too-many-axes", "the array has rank {}; the maximum rank is {}", rank, max_rank);
  }
  std::int64_t stride = get_dtype_size(dtype);
  for (int axis = rank - 1; axis >= 0; --axis) {
    shape[axis] = extents[axis];
    strides[axis] = stride;
    stride *= extents[axis];
  }
}

std::int64_t ArrayView::size() const {
  std::int64_t element_count = 1;
  for (int axis = 0; axis < rank; ++axis) element_count *= shape[axis];
  return element_count;
}

bool ArrayView::is_row_major() const {
  std::int64_t expected_stride = get_dtype_size(dtype);
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != expected_stride) return size() == 0;
    expected_stride *= shape[axis];
  }
  return true;
}

}  // namespace kiln
