#include "runtime/tensor_map.h"

#include <fmt/ranges.h>

#include <cstring>

#include "kiln/tensor_map.h"
#include "support/diagnostic.h"

namespace kiln::runtime {
namespace {

constexpr std::uint64_t descriptor_signature = 0x70614D726F736E54;

struct Descriptor {
  const void* data;
  std::uint64_t reserved;  ///< CuTe clears a bit of the driver's descriptor here.
  std::uint64_t signature;
  std::array<std::uint64_t, TensorMapRequest::max_rank> strides;
  std::array<std::uint32_t, TensorMapRequest::max_rank> last_indices;
  std::array<std::uint16_t, TensorMapRequest::max_rank> box, steps;
  TensorMapRequest::DataType data_type;
  std::uint8_t rank, swizzle_bytes, fills_with_nan;
};
static_assert(sizeof(Descriptor) <= tensor_map_bytes);

}  // namespace

TensorMapRequest TensorMapRequest::from_view(const ArrayView& view) {
  using enum DataType;
  constexpr std::pair<DType, DataType> data_types[] = {{DType::Int32, Int32},     {DType::Int64, Int64},
                                                       {DType::Float16, Float16}, {DType::Float32, Float32},
                                                       {DType::Float64, Float64}, {DType::BFloat16, BFloat16}};
  const auto* entry = std::ranges::find(data_types, view.dtype, &std::pair<DType, DataType>::first);
  const DataType unsigned_type =
      std::array{UInt8, UInt16, UInt32, UInt64}[std::countr_zero<unsigned>(get_dtype_size(view.dtype))];
  TensorMapRequest request{.data_type = entry != std::end(data_types) ? entry->second : unsigned_type,
                           .rank = view.rank,
                           .data = view.data,
                           .swizzle_bytes = view.box->swizzle_bytes};
  for (int axis = 0; axis < view.rank; ++axis) {
    const int view_axis = view.rank - 1 - axis;
    request.shape[axis] = view.shape[view_axis];
    // An axis of one element may have any stride.
    request.strides[axis] = view.shape[view_axis] == 1 ? 16 : view.strides[view_axis];
    request.box[axis] = view.box->extents[view_axis];
  }
  return request;
}

PtxType TensorMapRequest::get_element_type() const {
  constexpr std::string_view names[] = {"u8",  "u16", "u32",  "s32", "u64",  "s64", "f16",
                                        "f32", "f64", "bf16", "f32", "tf32", "tf32"};
  return *PtxType::from_name(names[static_cast<int>(data_type)]);
}

std::string TensorMapRequest::find_violation() const {
  if (data_type > DataType::TFloat32Ftz) return fmt::format("its data type {} is unknown", static_cast<int>(data_type));
  if (rank < 1 || rank > max_rank) return fmt::format("it must have 1 to {} axes, but has {}", max_rank, rank);
  if (reinterpret_cast<std::uintptr_t>(data) % 16 != 0) return "its data must be aligned to 16 bytes";
  for (int axis = 0; axis < rank; ++axis) {
    if (shape[axis] == 0 || shape[axis] > std::uint64_t{1} << 32)
      return fmt::format("each extent must be from 1 to 2^32, but one is {}", shape[axis]);
    if (axis > 0 && (strides[axis] % 16 != 0 || strides[axis] >> 40 != 0))
      return fmt::format("each outer stride must be a multiple of 16 bytes from 0 to 2^40, but one is {}",
                         static_cast<std::int64_t>(strides[axis]));
    if (box[axis] == 0 || box[axis] > 256)
      return fmt::format("each extent of the box must be from 1 to 256, but one is {}", box[axis]);
    if (steps[axis] == 0 || steps[axis] > 8)
      return fmt::format("each element stride must be from 1 to 8, but one is {}", steps[axis]);
  }
  const int row_bytes = static_cast<int>(box[0]) * get_element_type().bits / 8;
  if (row_bytes % 16 != 0) return fmt::format("a row of the box must be a multiple of 16 bytes, but has {}", row_bytes);
  if (swizzle_bytes != 0 && swizzle_bytes != 32 && swizzle_bytes != 64 && swizzle_bytes != 128)
    return fmt::format("the swizzle must be 0, 32, 64 or 128 bytes, but is {}", swizzle_bytes);
  if (swizzle_bytes != 0 && row_bytes > swizzle_bytes)
    return fmt::format("a row of the box has {} bytes, which exceeds the swizzle of {}", row_bytes, swizzle_bytes);
  return fills_with_nan && !get_element_type().is_float() ? "only a float tensor can be filled with NaN" : "";
}

void encode_tensor_map(const TensorMapRequest& request, void* destination) {
  Descriptor descriptor{.data = request.data,
                        .signature = descriptor_signature,
                        .strides = request.strides,
                        .data_type = request.data_type,
                        .rank = static_cast<std::uint8_t>(request.rank),
                        .swizzle_bytes = static_cast<std::uint8_t>(request.swizzle_bytes),
                        .fills_with_nan = static_cast<std::uint8_t>(request.fills_with_nan)};
  for (int axis = 0; axis < request.rank; ++axis) {
    descriptor.last_indices[axis] = request.shape[axis] - 1;
    descriptor.box[axis] = request.box[axis];
    descriptor.steps[axis] = request.steps[axis];
  }
  std::memset(destination, 0, tensor_map_bytes);
  std::memcpy(destination, &descriptor, sizeof(descriptor));
}

std::optional<TensorMapRequest> decode_tensor_map(const void* descriptor_address) {
  Descriptor descriptor;
  std::memcpy(&descriptor, descriptor_address, sizeof(descriptor));
  TensorMapRequest request{.data_type = descriptor.data_type,
                           .rank = descriptor.rank,
                           .data = descriptor.data,
                           .strides = descriptor.strides,
                           .swizzle_bytes = descriptor.swizzle_bytes,
                           .fills_with_nan = descriptor.fills_with_nan != 0};
  for (int axis = 0; axis < TensorMapRequest::max_rank; ++axis) {
    request.shape[axis] = std::uint64_t{descriptor.last_indices[axis]} + 1;
    request.box[axis] = descriptor.box[axis];
    request.steps[axis] = descriptor.steps[axis];
  }
  if (descriptor.signature != descriptor_signature || !request.find_violation().empty()) return std::nullopt;
  return request;
}

}  // namespace kiln::runtime

kiln::ArrayView kiln::make_tensor_map(const ArrayView& array, std::span<const std::int64_t> box,
                                      std::int64_t swizzle_bytes) {
  const auto reject = [](const std::string& reason) {
    throw_error<LaunchError>({}, "bad-tensor-map", "the tensor map is invalid: {}", reason);
  };
  if (array.rank < 1 || array.rank > runtime::TensorMapRequest::max_rank || std::ssize(box) != array.rank)
    reject(fmt::format("the array and the box must have the same 1 to 5 axes, but they have {} and {}", array.rank,
                       box.size()));
  if (const int last_axis = array.rank - 1;
      array.shape[last_axis] > 1 && array.strides[last_axis] != get_dtype_size(array.dtype))
    reject("the last axis of the array must be contiguous");
  if (std::ranges::min(box) < 1 || std::ranges::max(box) > 256)
    reject(fmt::format("each extent of the box must be from 1 to 256, but they are ({})", fmt::join(box, ", ")));
  if (swizzle_bytes < 0 || swizzle_bytes > 128)
    reject(fmt::format("the swizzle must be 0, 32, 64 or 128 bytes, but is {}", swizzle_bytes));
  ArrayView view = array;
  view.box = {.swizzle_bytes = static_cast<std::uint8_t>(swizzle_bytes)};
  std::ranges::copy(box, view.box->extents.begin());
  if (const std::string violation = runtime::TensorMapRequest::from_view(view).find_violation(); !violation.empty())
    reject(violation);
  return view;
}
