// Arrays that own their memory, on the host or on a GPU.
#pragma once

#include <atomic>

#include "kiln/device.h"

namespace kiln {

/// The element order of a contiguous array: C order or Fortran order.
enum class Order : std::uint8_t { RowMajor, ColumnMajor };

/// Returns a contiguous view of `data`. Throws LaunchError if `shape` has a negative extent or too many elements.
ArrayView make_dense_view(void* data, std::span<const std::int64_t> shape, DType dtype, Order order);

/// A reference-counted array. Copies share the memory. Arrays of a simulated device are in host memory.
class Array {
 public:
  /// Allocates an uninitialized array on `device`. Throws LaunchError if there is not enough memory.
  Array(std::span<const std::int64_t> shape, DType dtype, const Device& device = Device::current(),
        Order order = Order::RowMajor);
  Array(std::initializer_list<std::int64_t> shape, DType dtype, const Device& device = Device::current(),
        Order order = Order::RowMajor)
      : Array(std::span(shape), dtype, device, order) {}
  /// Wraps the existing memory of `view`, which `owner` keeps alive.
  Array(const ArrayView& view, std::shared_ptr<void> owner) : view_(view), owner_(std::move(owner)) {}

  /// Returns the array's address, dtype, shape and strides.
  [[nodiscard]] const ArrayView& view() const { return view_; }
  /// Returns an array that shares ownership with this one and is described by `view`, such as a slice of it.
  [[nodiscard]] Array with_view(const ArrayView& view) const {
    Array result = *this;
    result.view_ = view;
    return result;
  }
  operator ArrayView() const { return view_; }

  /// Sets every element to `value`.
  void fill(const Number& value, Host* host = nullptr) const;
  /// Copies `source` into this array. `source` must have the same shape, but may have any strides, dtype and device.
  void copy_from(const ArrayView& source, Host* host = nullptr) const;
  /// Copies this array into `target`, under the same conditions as `copy_from`.
  void copy_to(const ArrayView& target, Host* host = nullptr) const { Array(target, nullptr).copy_from(view_, host); }
  /// Makes `stream`, a `CUstream` of another library, wait for the work that has been launched on this array.
  void share_with_stream(void* stream) const;

 private:
  ArrayView view_;
  std::shared_ptr<void> owner_;
  std::shared_ptr<std::atomic<bool>> is_shared_;
};

}  // namespace kiln
