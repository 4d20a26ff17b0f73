// A non-owning view of an array in host or GPU memory.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>

#include "kiln/dtype.h"

namespace kiln {

/// The maximum number of axes of an array.
inline constexpr int max_rank = 8;

/// The part of an array that one copy through a tensor map moves. See kiln/tensor_map.h.
struct TensorBox {
  std::array<std::uint16_t, 5> extents;
  std::uint8_t swizzle_bytes;
};

/// Describes a strided array without owning its memory. This is how arrays are passed to kernels.
///
///   float x[6];
///   const kiln::ArrayView view(x, {2, 3});  // float32, shape (2, 3), strides (12, 4)
struct ArrayView {
  void* data = nullptr;  ///< The address of the element whose indices are all zero.
  DType dtype = DType::Float32;
  bool read_only = false;   ///< If true, passing the view to a parameter that the kernel writes is an error.
  bool is_foreign = false;  ///< The GPU memory belongs to another library, which synchronizes without calling Kiln.
  int rank = 0;             ///< The number of axes, and of valid entries in `shape` and `strides`.
  std::optional<int> gpu_index;  ///< The GPU that holds the memory. Nullopt for host memory.
  void* stream = nullptr;        ///< The `CUstream` on which the owner uses the array. Null for the default stream.
  std::array<std::int64_t, max_rank> shape{};
  std::array<std::int64_t, max_rank> strides{};  ///< In bytes. May be zero or negative.
  std::optional<TensorBox> box;                  ///< Set if the view stands for a tensor map.

  ArrayView() = default;

  /// Creates a row-major view of shape `extents`. Throws LaunchError if there are more than `max_rank` extents.
  ArrayView(void* first_element, DType element_dtype, std::span<const std::int64_t> extents);

  /// Creates a row-major view whose dtype is that of `T`. The view is read-only if `T` is const.
  template <class T>
  ArrayView(T* first_element, std::initializer_list<std::int64_t> extents)
      : ArrayView(const_cast<std::remove_const_t<T>*>(first_element), get_cpp_dtype<std::remove_const_t<T>>(),
                  extents) {
    read_only = std::is_const_v<T>;
  }

  /// Returns the number of elements.
  [[nodiscard]] std::int64_t size() const;
  /// Returns whether the elements are contiguous in row-major (C) order.
  [[nodiscard]] bool is_row_major() const;
};

/// The half-open address range from a view's lowest byte to its highest. It is empty for an empty view.
struct AddressRange {
  std::int64_t begin = 0, end = 0;

  AddressRange() = default;
  explicit AddressRange(const ArrayView& view)
      : begin(std::bit_cast<std::int64_t>(view.data)), end(begin + get_dtype_size(view.dtype)) {
    for (int axis = 0; axis < view.rank; ++axis) {
      if (view.shape[axis] == 0) {
        begin = end = 0;
        return;
      }
      const std::int64_t last_offset = view.strides[axis] * (view.shape[axis] - 1);
      begin += std::min<std::int64_t>(last_offset, 0);
      end += std::max<std::int64_t>(last_offset, 0);
    }
  }
  [[nodiscard]] bool intersects(const AddressRange& other) const { return begin < other.end && other.begin < end; }
};

/// Returns an address for an array that is only specialized on, and needs no memory. Arrays of different
/// `argument_index` do not overlap.
inline void* make_fake_address(std::size_t argument_index, std::size_t offset = 0) {
  return std::bit_cast<void*>(((argument_index + 1) << 49) + offset);
}

}  // namespace kiln
