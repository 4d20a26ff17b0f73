#include "kiln/memory.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "driver/launch_device.h"
#include "kiln/kernel.h"
#include "runtime/gpu/context.h"
#include "runtime/native_arguments.h"
#include "support/memory.h"
#include "support/number.h"
#include "support/stated_limits.h"
#include "targets/target.h"

namespace kiln {
namespace {

std::int64_t get_byte_count(const ArrayView& view) { return view.size() * get_dtype_size(view.dtype); }

bool has_same_dense_layout(const ArrayView& a, const ArrayView& b) {
  bool is_match = a.dtype == b.dtype && runtime::is_dense(a);
  for (int axis = 0; axis < a.rank; ++axis) is_match &= a.shape[axis] <= 1 || a.strides[axis] == b.strides[axis];
  return is_match;
}

/// Runs `target[...] = value` on the device that holds `target`, regardless of the current device.
void launch_assignment(const ArrayView& target, const Argument& value, Host* host) {
  static const auto& kernel = *new Kernel(Kernel::parse({"def assign(target, value): target[...] = value"}));
  const DeviceScope scope(Device::from_array(target));
  kernel.launch({}, std::array{Argument(target), value}, host);
}

}  // namespace

ArrayView make_dense_view(void* data, std::span<const std::int64_t> shape, DType dtype, Order order) {
  double total_elements = 1;
  for (const std::int64_t extent : shape) total_elements *= static_cast<double>(std::max<std::int64_t>(extent, 1));
  if (total_elements > limits::max_extent || std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 0; }))
    throw_error<LaunchError>({}, "wrong-shape",
                             "invalid shape ({}): extents must be non-negative, and the limit is 2**48 elements",
                             fmt::join(shape, ", "));
  ArrayView view(data, dtype, shape);
  for (int axis = 0; order == Order::ColumnMajor && axis < view.rank; ++axis)
    view.strides[axis] = axis == 0 ? get_dtype_size(dtype) : view.strides[axis - 1] * shape[axis - 1];
  return view;
}

Array::Array(std::span<const std::int64_t> shape, DType dtype, const Device& device, Order order)
    : view_(make_dense_view(nullptr, shape, dtype, order)) {
  if (gpu::Context* context = device.target().get_gpu_context()) {
    is_shared_ = std::make_shared<std::atomic<bool>>();
    view_.gpu_index = context->ordinal;
    const std::int64_t bytes = get_byte_count(view_);
    owner_.reset(
        context->allocate_array(bytes, Host::get_or_default(nullptr)),
        [context, bytes, is_shared = is_shared_](void* memory) { context->release_array(memory, bytes, *is_shared); });
  } else {
    owner_.reset(allocate_aligned(get_byte_count(view_)), std::free);
    if (!owner_)
      throw_error<LaunchError>({}, "out-of-memory", "not enough memory to allocate {} bytes", get_byte_count(view_));
  }
  view_.data = owner_.get();
}

void Array::fill(const Number& value, Host* host) const { fill_array(view_, value, host); }

void fill_array(const ArrayView& view, const Number& value, Host* host) {
  if (view.size() == 0) return;
  const Number stored_value = value.cast_to(view.dtype);
  if (stored_value.bits != 0 || view.gpu_index || !runtime::is_dense(view) || view.read_only)
    return launch_assignment(view, Constant(stored_value), host);
  std::memset(view.data, 0, get_byte_count(view));
}

void Array::copy_from(const ArrayView& source, Host* host) const {
  if (source.rank != view_.rank || source.shape != view_.shape)
    throw_error<LaunchError>({}, "wrong-shape", "an array of shape {} cannot be copied to one of shape {}",
                             format_array_shape(source), format_array_shape(view_));
  if (view_.size() == 0) return;
  if (source.gpu_index == view_.gpu_index) return launch_assignment(view_, source, host);
  const auto make_staging_array = [&](const ArrayView& prototype, const Device& device) {
    const bool is_column_major =
        prototype.rank > 1 && !prototype.is_row_major() && prototype.strides[0] == get_dtype_size(prototype.dtype);
    return Array(std::span(view_.shape).first(view_.rank), prototype.dtype, device,
                 is_column_major ? Order::ColumnMajor : Order::RowMajor);
  };
  if (source.gpu_index && view_.gpu_index) {
    const Array host_staging = make_staging_array(view_, Device("cpu", false));
    host_staging.copy_from(source, host);
    return copy_from(host_staging.view_, host);
  }
  if (!has_same_dense_layout(view_, source) || view_.read_only) {
    const Array source_staging = make_staging_array(view_, Device::from_array(source));
    source_staging.copy_from(source, host);
    if (has_same_dense_layout(view_, source_staging.view_) && !view_.read_only)
      return copy_from(source_staging.view_, host);
    const Array target_staging = make_staging_array(view_, Device::from_array(view_));
    target_staging.copy_from(source_staging.view_, host);
    return copy_from(target_staging.view_, host);
  }
  gpu::Context& context = gpu::Context::get_instance(view_.gpu_index ? *view_.gpu_index : *source.gpu_index);
  if (source.gpu_index)
    return context.download(view_.data, source.data, get_byte_count(view_), Host::get_or_default(host));
  context.order_streams(view_.stream, gpu::default_stream);
  context.upload(view_.data, source.data, get_byte_count(view_), Host::get_or_default(host));
}

void Array::share_with_stream(void* stream) const {
  if (!view_.gpu_index) return;
  if (is_shared_) *is_shared_ = true;
  const gpu::Context& context = gpu::Context::get_instance(*view_.gpu_index);
  if (!context.is_capturing(stream)) context.order_streams(view_.stream, stream);
}

}  // namespace kiln
