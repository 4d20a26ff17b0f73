// The operands of the tensor core instructions: their layouts in a warp's registers, and their product.
//
// Lane `l` belongs to row `l / 4` of each 8 x 8 block, and holds the part `l % 4` of that row. For `m16n8k16`:
//   A: registers 0 and 1 cover rows 0-7 and 8-15 for k in 0-7, and registers 2 and 3 do the same for k in 8-15
//   B: lane `l` belongs to column `l / 4`; registers 0 and 1 cover k in 0-7 and 8-15
//   C: elements 0 and 1 are adjacent columns of rows 0-7, and elements 2 and 3 are those of rows 8-15
#pragma once

#include "runtime/instructions/warp_call.h"

namespace kiln::runtime {

/// Converts elements of at most 32 bits to floats, which represent them exactly.
class ElementDecoder {
 public:
  explicit ElementDecoder(const PtxType& type);

  /// Returns element `index` of `word`. The hardware ignores the low 13 bits of a tf32 value.
  [[nodiscard]] float decode(std::uint32_t word, int index) const {
    return table_ != nullptr ? table_[word >> (index * bits_) & ((1U << bits_) - 1)]
                             : std::bit_cast<float>(word & ~0x1FFFU);
  }
  [[nodiscard]] int get_elements_per_word() const { return 32 / bits_; }

 private:
  int bits_;
  const float* table_ = nullptr;
};

/// One warp's part of a matrix multiplication. A is `m` by `k`, and B is `k` by `n`.
struct WarpProduct {
  static constexpr int max_m = 16, max_n = 256, max_k = 64;

  int m, n, k;
  float a[max_m][max_k];
  float b[max_n / 8][max_k][8];  ///< In panels of eight columns.

  float& get_b(int row, int column) { return b[column / 8][row][column % 8]; }
  void read_a(const WarpCall& call, int first_slot);
  void read_b(const WarpCall& call, int first_slot);
  /// Sets the results to `scale` times the product, plus the accumulators from `first_slot` on if `accumulates`.
  void write_result(const WarpCall& call, int first_slot, float scale, bool accumulates) const;
};

void execute_mma(const WarpCall& call);
/// Executes `ldmatrix` or `stmatrix`.
void transfer_matrices(const WarpCall& call, bool is_store);

}  // namespace kiln::runtime
