#include "targets/scratchpad/dma.h"

#include <span>

namespace kiln::scratchpad {
namespace {

class TransferSplitter {
 public:
  TransferSplitter(int element_bytes, const Machine::DmaLimits& limits,
                   const std::function<void(const DmaInstruction&)>& emit)
      : element_bytes_(element_bytes), limits_(limits), emit_(emit) {}

  [[nodiscard]] bool can_be_column_axis(const DmaAxis& axis) const {
    return axis.chip_stride == element_bytes_ &&
           (limits_.has_column_stride || axis.global_stride == element_bytes_ || axis.count <= 1);
  }

  [[nodiscard]] bool can_be_row_axis(const DmaAxis& axis, const DmaAxis& columns) const {
    const std::int64_t stride = axis.count > 1 ? axis.global_stride / element_bytes_ : 0;
    return stride >= limits_.min_row_stride && stride <= limits_.max_row_stride && !exceeds_padding_limit(columns) &&
           (!limits_.has_dense_rows || axis.chip_stride == columns.get_padded_extent() * element_bytes_);
  }

  /// Emits the transfer of `axes`. The last two must fit one instruction, apart from their padding.
  void emit_transfer(std::int64_t global_address, std::int64_t chip_address, std::span<const DmaAxis> axes) const {
    if (axes.size() == 2) return emit_rows({global_address, chip_address, axes[0], axes[1]});
    const DmaAxis& axis = axes[0];
    for (std::int64_t i = -axis.pad_before; i < axis.count + axis.pad_after; ++i, chip_address += axis.chip_stride) {
      if (i >= 0 && i < axis.count) {
        emit_transfer(global_address + (i * axis.global_stride), chip_address, axes.subspan(1));
      } else {
        emit_fill(chip_address, axes.subspan(1));
      }
    }
  }

  void emit_fill(std::int64_t chip_address, std::span<const DmaAxis> axes) const {
    if (axes.size() == 2)
      return emit_fill(chip_address, axes[0].get_padded_extent(), axes[0].chip_stride, axes[1].get_padded_extent());
    for (std::int64_t i = 0; i < axes[0].get_padded_extent(); ++i)
      emit_fill(chip_address + (i * axes[0].chip_stride), axes.subspan(1));
  }

 private:
  [[nodiscard]] bool exceeds_padding_limit(const DmaAxis& axis) const {
    return std::max(axis.pad_before, axis.pad_after) > limits_.max_padding;
  }

  void emit_fill(std::int64_t chip_address, std::int64_t row_count, std::int64_t pitch,
                 std::int64_t column_count) const {
    if (row_count == 0 || column_count == 0) return;
    if (pitch == column_count * element_bytes_)
      std::tie(row_count, pitch, column_count) = std::tuple(1, row_count * pitch, row_count * column_count);
    emit_({0,
           chip_address,
           {.pad_before = row_count, .count = 0, .chip_stride = pitch},
           {.count = column_count, .chip_stride = element_bytes_}});
  }

  void emit_rows(DmaInstruction dma) const {
    const std::int64_t width = dma.columns.get_padded_extent();
    // If the column padding exceeds the limit, `dma` has only one row.
    for (const auto& [axis, run_length] : {std::pair(&dma.rows, width), std::pair(&dma.columns, std::int64_t{1})}) {
      if (!exceeds_padding_limit(*axis)) continue;
      emit_fill(dma.chip_address, axis->pad_before, axis->chip_stride, run_length);
      dma.chip_address += axis->pad_before * axis->chip_stride;
      emit_fill(dma.chip_address + (axis->count * axis->chip_stride), axis->pad_after, axis->chip_stride, run_length);
      axis->pad_before = axis->pad_after = 0;
    }
    emit_(dma);
  }

  int element_bytes_;
  const Machine::DmaLimits& limits_;
  const std::function<void(const DmaInstruction&)>& emit_;
};

}  // namespace

MemoryAccess DmaInstruction::get_chip_access(int memory_index, bool is_load) const {
  return {memory_index, chip_address,
          chip_address + ((rows.get_padded_extent() - 1) * rows.chip_stride) +
              (columns.get_padded_extent() * columns.chip_stride),
          is_load};
}

void DmaInstruction::add_global_accesses(std::vector<MemoryAccess>& accesses, bool is_load) const {
  if (get_transferred_bytes() == 0) return;
  const auto extend_range = [](MemoryAccess range, const DmaAxis& axis) {
    (axis.global_stride < 0 ? range.begin : range.end) += (axis.count - 1) * axis.global_stride;
    return range;
  };
  const bool is_by_rows = std::abs(columns.global_stride) <= std::abs(rows.global_stride) || rows.count == 1;
  const DmaAxis& outer_axis = is_by_rows ? rows : columns;
  const MemoryAccess line_range = extend_range(
      {global_memory, global_address, global_address + columns.chip_stride, !is_load}, is_by_rows ? columns : rows);
  if (std::abs(outer_axis.global_stride) <= line_range.end - line_range.begin)
    return accesses.push_back(extend_range(line_range, outer_axis));
  for (std::int64_t i = 0; i < outer_axis.count; ++i)
    accesses.push_back({global_memory, line_range.begin + (i * outer_axis.global_stride),
                        line_range.end + (i * outer_axis.global_stride), line_range.is_write});
}

void merge_axes(std::vector<DmaAxis>& axes, std::int64_t max_padding) {
  std::erase_if(axes, [](const DmaAxis& axis) { return axis.count == 1 && !axis.is_padded(); });
  for (auto i = std::ssize(axes) - 1; i > 0; --i) {
    const DmaAxis outer_axis = axes[i - 1];
    const DmaAxis& inner_axis = axes[i];
    const std::int64_t run_length = inner_axis.count;
    if (inner_axis.is_padded() || outer_axis.chip_stride != run_length * inner_axis.chip_stride ||
        (outer_axis.count > 1 && outer_axis.global_stride != run_length * inner_axis.global_stride) ||
        std::max(outer_axis.pad_before, outer_axis.pad_after) * run_length > max_padding)
      continue;
    axes[i - 1] = {outer_axis.pad_before * run_length, outer_axis.count * run_length, outer_axis.pad_after * run_length,
                   inner_axis.global_stride, inner_axis.chip_stride};
    axes.erase(axes.begin() + i);
  }
}

void split_transfer(Transfer transfer, const Machine::DmaLimits& limits,
                    const std::function<void(const DmaInstruction&)>& emit) {
  std::vector<DmaAxis>& axes = transfer.axes;
  if (std::ranges::count(axes, 0, &DmaAxis::get_padded_extent) > 0) return;
  const bool is_fill_only = std::ranges::count(axes, 0, &DmaAxis::count) > 0;
  for (DmaAxis& axis : axes) {
    if (is_fill_only) axis = {0, axis.get_padded_extent(), 0, axis.chip_stride, axis.chip_stride};
  }
  merge_axes(axes, limits.max_padding);
  const int element_bytes = transfer.element_bytes;
  const TransferSplitter splitter(element_bytes, limits, emit);
  if (axes.empty() || !splitter.can_be_column_axis(axes.back()))
    axes.push_back({.global_stride = element_bytes, .chip_stride = element_bytes});
  if (axes.size() == 1 || !splitter.can_be_row_axis(axes.end()[-2], axes.back()))
    axes.insert(axes.end() - 1, {.chip_stride = axes.back().get_padded_extent() * element_bytes});
  if (is_fill_only) return splitter.emit_fill(transfer.chip_address, axes);
  splitter.emit_transfer(transfer.global_address, transfer.chip_address, axes);
}

}  // namespace kiln::scratchpad
