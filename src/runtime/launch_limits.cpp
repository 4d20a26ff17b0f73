#include "runtime/launch_limits.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/thread_abi.h"
#include "support/diagnostic.h"
#include "support/text.h"

namespace kiln::runtime {
namespace {

constexpr std::int64_t max_resident_threads = std::int64_t{1} << 17;

std::string format_extents(const Extents& extents) {
  return format_tuple(extents, [](std::int64_t extent) { return fmt::to_string(extent); });
}

}  // namespace

void check_block(const Extents& threads) {
  const bool are_extents_valid = std::ranges::equal(
      threads, limits::max_block_extents,
      [](std::int64_t extent, std::int64_t max_extent) { return extent > 0 && extent <= max_extent; });
  if (are_extents_valid && compute_volume(threads) <= limits::max_block_threads) return;
  throw_error<LaunchError>(
      {}, "launch-limit",
      "the block is {} threads, but it must have from 1 to {} threads in total, and at most {} along axis z",
      format_extents(threads), limits::max_block_threads, limits::max_block_extents[2]);
}

void check_thread_grid(const std::string& name, const Grid& grid) {
  if (!grid.threads)
    throw_error<LaunchError>({}, "bad-grid", "`{0}` uses threads, so launch it as `{0}[grid, block]`", name);
  check_block(*grid.threads);
  if (!std::ranges::equal(grid.blocks, limits::max_grid_extents, [](std::int64_t extent, std::int64_t max_extent) {
        return extent >= 0 && extent <= max_extent;
      })) {
    throw_error<LaunchError>({}, "launch-limit", "the grid is {} blocks, but its extents must be from 0 to ({})",
                             format_extents(grid.blocks), fmt::join(limits::max_grid_extents, ", "));
  }
  check_shared_bytes(0, grid.shared_bytes);
}

void check_shared_bytes(std::int64_t static_bytes, std::int64_t dynamic_bytes, std::int64_t max_bytes) {
  if (dynamic_bytes >= 0 && dynamic_bytes <= max_bytes - static_bytes) return;
  throw_error<LaunchError>(
      {}, "launch-limit", "a block may have from 0 to {} bytes of shared memory, but the launch requests {}", max_bytes,
      static_bytes == 0 ? fmt::to_string(dynamic_bytes)
                        : fmt::format("{} static and {} dynamic", static_bytes, dynamic_bytes));
}

std::int64_t compute_max_resident_blocks(const Extents& threads) {
  check_block(threads);
  return max_resident_threads / std::max<std::int64_t>(compute_volume(threads), 2 * abi::warp_size);
}

void check_resident_blocks(const Grid& grid, std::int64_t max_block_count) {
  if (compute_volume(grid.blocks) <= max_block_count) return;
  throw_error<LaunchError>(
      {}, "launch-limit",
      "the kernel synchronises the grid, so all its blocks must be resident, but the grid has {} blocks and "
      "`max_resident_blocks({})` is {}",
      compute_volume(grid.blocks), compute_volume(*grid.threads), max_block_count);
}

}  // namespace kiln::runtime
