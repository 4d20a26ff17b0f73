// The description of an accelerator that the common lowering and the timing model use.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "support/number.h"

namespace kiln::scratchpad {

inline constexpr int max_pipes = 5;
/// The first three pipes of every machine. The issuer dispatches instructions to the other pipes in stream order.
inline constexpr int issue_pipe = 0, load_pipe = 1, store_pipe = 2;
inline constexpr int global_memory = 0;

/// An accelerator with software-managed memories and several pipes that run concurrently and synchronize by flags.
///
/// For example, VTA has the memories "global", "inp", "wgt" and "acc", and the pipes "fetch", "load", "store" and
/// "compute". `memories[global_memory]` is the off-chip memory. There are at most `max_pipes` pipes, starting with
/// `issue_pipe`, `load_pipe` and `store_pipe`.
struct Machine {
  struct Memory {
    std::string name;  ///< The scope name of the buffers in this memory.
    std::int64_t capacity_bytes, alignment;
  };

  /// An execution unit that runs its instructions in order, one at a time.
  struct Pipe {
    std::string name;
    double rate, latency;

    [[nodiscard]] double compute_cycles(std::int64_t work) const {
      return latency + (static_cast<double>(work) / rate);
    }
  };

  /// The limits of one DMA instruction, in elements.
  struct DmaLimits {
    std::int64_t max_padding = INT64_MAX;
    std::int64_t min_row_stride = INT64_MIN, max_row_stride = INT64_MAX;  ///< In global memory.
    bool has_dense_rows = false;                                          ///< Set if rows must be contiguous on chip.
    bool has_column_stride = true;  ///< Set if columns may be strided in global memory.
  };

  std::string name;
  int core_count = 1;
  std::vector<Memory> memories;
  std::vector<Pipe> pipes;
  double global_bytes_per_cycle = 1;  ///< The total bandwidth of all cores.
  std::int64_t row_alignment = 1;     ///< The on-chip alignment, in bytes, of each row that DMA transfers.
  DmaLimits dma_limits;
  int relay_pipe = -1;                       ///< If not -1, every flag is set or consumed by this pipe.
  std::size_t max_pending_flags = SIZE_MAX;  ///< The capacity of the flag queue between two pipes.

  [[nodiscard]] int find_memory(const std::string& scope) const {
    return static_cast<int>(std::ranges::find(memories, scope, &Memory::name) - memories.begin());
  }
};

}  // namespace kiln::scratchpad
