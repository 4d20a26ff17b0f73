// The descriptor of a tensor for `cp.async.bulk.tensor`, which stands in for the driver's opaque `CUtensorMap`.
#pragma once

#include <array>
#include <span>
#include <string>

#include "kiln/array.h"
#include "runtime/ptx_types.h"

namespace kiln::runtime {

/// The arguments of `cuTensorMapEncodeTiled`. Axis 0 is the contiguous one.
struct TensorMapRequest {
  static constexpr int max_rank = 5;

  /// The values of `CUtensorMapDataType`.
  enum class DataType : std::uint8_t {
    UInt8,
    UInt16,
    UInt32,
    Int32,
    UInt64,
    Int64,
    Float16,
    Float32,
    Float64,
    BFloat16,
    Float32Ftz,
    TFloat32,
    TFloat32Ftz
  };

  DataType data_type = DataType::UInt8;
  int rank = 0;
  const void* data = nullptr;
  std::array<std::uint64_t, max_rank> shape{};
  std::array<std::uint64_t, max_rank> strides{};  ///< In bytes. That of axis 0 is ignored.
  std::array<std::uint32_t, max_rank> box{};
  std::array<std::uint32_t, max_rank> steps{1, 1, 1, 1, 1};  ///< The distance between a box's elements.
  int swizzle_bytes = 0;
  bool fills_with_nan = false;

  /// Returns the request for `view`, which `make_tensor_map` returned.
  static TensorMapRequest from_view(const ArrayView& view);

  [[nodiscard]] PtxType get_element_type() const;
  /// Returns the reason why the driver would reject this request, or an empty string.
  [[nodiscard]] std::string find_violation() const;
};

inline constexpr int tensor_map_bytes = 128;

/// Writes the descriptor for the valid `request` to `destination`.
void encode_tensor_map(const TensorMapRequest& request, void* destination);
/// Returns the request that `descriptor` was encoded from, or nullopt if it is not a descriptor.
std::optional<TensorMapRequest> decode_tensor_map(const void* descriptor);

}  // namespace kiln::runtime
