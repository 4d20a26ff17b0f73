// The capabilities of each NVIDIA GPU architecture, from the CUDA programming guide's table of compute capabilities.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "support/stated_limits.h"

namespace kiln::gpu {

struct Architecture {
  int version = 0;  ///< 90 for sm_90. Zero denotes the CPU when it runs CUDA C++ without simulating a GPU.
  std::int64_t shared_bytes = limits::max_shared_bytes;  ///< The maximum shared memory per block.

  /// Returns the architecture for a `name` such as "sm_90", or nullopt if it is unknown.
  static std::optional<Architecture> from_name(std::string_view name);

  [[nodiscard]] std::string name() const { return "sm_" + std::to_string(version); }
  /// Returns whether the GPU has asynchronous copies and the tensor core instructions that Kiln uses.
  [[nodiscard]] bool is_ampere_or_later() const { return version >= 80; }
  [[nodiscard]] int get_max_cluster_size() const { return version >= 90 ? 8 : 1; }
};

/// Shared memory beyond this size must be allocated dynamically, at launch.
inline constexpr std::int64_t max_static_shared_bytes = 48 << 10;
/// The size of the widest load or store.
inline constexpr int vector_bytes = 16;

}  // namespace kiln::gpu
