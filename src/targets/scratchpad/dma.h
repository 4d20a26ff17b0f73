// Copies between global memory and on-chip memory, as 2-D strided transfers with padding.
#pragma once

#include <functional>

#include "targets/scratchpad/stream.h"

namespace kiln::scratchpad {

/// One axis of a transfer, with `pad_before + count + pad_after` elements on chip. A load fills the padding, and a
/// store skips it.
struct DmaAxis {
  std::int64_t pad_before = 0, count = 1, pad_after = 0;
  std::int64_t global_stride = 0, chip_stride = 0;  ///< In bytes.

  [[nodiscard]] std::int64_t get_padded_extent() const { return pad_before + count + pad_after; }
  [[nodiscard]] bool is_padded() const { return pad_before != 0 || pad_after != 0; }
};

struct Transfer {
  std::int64_t global_address;  ///< The address of the first transferred element.
  std::int64_t chip_address;    ///< The address of the first on-chip element, including padding.
  int element_bytes;
  std::vector<DmaAxis> axes;  ///< In on-chip order, outermost first.
};

/// One DMA instruction. The elements of a row are contiguous on chip. If `rows.count` is zero, it only writes padding.
struct DmaInstruction {
  std::int64_t global_address, chip_address;
  DmaAxis rows, columns;

  [[nodiscard]] std::int64_t get_transferred_bytes() const { return rows.count * columns.count * columns.chip_stride; }
  [[nodiscard]] MemoryAccess get_chip_access(int memory_index, bool is_load) const;
  /// Appends to `accesses` one global memory range for each row, or a single range if the rows leave no gaps.
  void add_global_accesses(std::vector<MemoryAccess>& accesses, bool is_load) const;
};

/// Removes axes of extent 1, and merges adjacent axes that are contiguous in both memories.
void merge_axes(std::vector<DmaAxis>& axes, std::int64_t max_padding);

void split_transfer(Transfer transfer, const Machine::DmaLimits& limits,
                    const std::function<void(const DmaInstruction&)>& emit);

}  // namespace kiln::scratchpad
