// The position of a running block in its grid and its cluster.
#pragma once

#include <bit>
#include <optional>

#include "runtime/launch_limits.h"
#include "runtime/thread_abi.h"

namespace kiln::runtime {

inline unsigned get_cluster_size(const abi::Block& block) {
  return block.cluster[0] * block.cluster[1] * block.cluster[2];
}

/// Returns the linear index in the grid of the block that has `rank` in the cluster of `block`.
inline std::int64_t get_linear_block_index(const abi::Block& block, unsigned rank) {
  std::int64_t index = 0;
  for (std::int64_t axis = 0, stride = 1; axis < 3; stride *= block.grid[axis], rank /= block.cluster[axis++])
    index += stride * (block.index[axis] - (block.index[axis] % block.cluster[axis]) + (rank % block.cluster[axis]));
  return index;
}

inline std::int64_t get_linear_block_index(const abi::Block& block) {
  return get_linear_block_index(block, block.cluster_rank);
}

/// Returns the generic address of the shared memory of the block that has `rank` in the cluster of `block`.
inline abi::Word get_shared_start(const abi::Block& block, unsigned rank) {
  return std::bit_cast<abi::Word>(block.cluster_window) + (abi::Word{rank} * abi::block_window_bytes) +
         abi::first_shared_address;
}

/// Returns the rank of the block whose window contains `address`, or nullopt if it is outside the cluster of `block`.
inline std::optional<unsigned> find_cluster_rank(const abi::Block& block, abi::Word address) {
  const std::uint64_t rank =
      (static_cast<std::uint64_t>(address) - std::bit_cast<std::uint64_t>(block.cluster_window)) /
      abi::block_window_bytes;
  return rank < get_cluster_size(block) ? std::optional<unsigned>(rank) : std::nullopt;
}

}  // namespace kiln::runtime
