// The limits documented in docs/language.md. Those that a host needs to build a `Constant` are in kiln/constant.h.
#pragma once

#include <cstdint>

#include "kiln/constant.h"

namespace kiln::limits {

inline constexpr std::int64_t max_tile_elements = std::int64_t{1} << 28;
inline constexpr std::int64_t max_extent = std::int64_t{1} << 48;  ///< Per array axis, and for the grid's size.
inline constexpr int max_expression_depth = 400;                   ///< Operators per chain, or `elif`s per `if`.
inline constexpr int max_pipeline_stages = 16;
inline constexpr int max_statements = 200'000;                       ///< Counted after inlining and unrolling.
inline constexpr int max_nested_items = 524'288;                     ///< Includes the items of nested lists.
inline constexpr std::int64_t max_simulated_instructions = 1 << 24;  ///< Per NPU launch.

// CUDA's limits on an sm_90 device.
inline constexpr std::int64_t max_block_threads = 1024;
inline constexpr std::int64_t max_block_extents[] = {max_block_threads, max_block_threads, 64};
inline constexpr std::int64_t max_grid_extents[] = {INT32_MAX, 65535, 65535};
inline constexpr std::int64_t max_shared_bytes = 227 << 10;
inline constexpr std::int64_t max_local_bytes = 512 << 10;  ///< Per thread.

}  // namespace kiln::limits
