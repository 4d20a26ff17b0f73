// VTA's instruction set, in its default configuration.
#pragma once

#include <span>
#include <string>

#include "targets/scratchpad/stream.h"

namespace kiln::vta {

inline constexpr int instruction_bytes = 16;
inline constexpr std::int64_t max_stream_bytes = 32 << 20;
inline constexpr int lane_count = 16;
inline constexpr int compute_pipe = 3;
inline constexpr int inp_memory = 1, wgt_memory = 2, acc_memory = 3;

enum Opcode : std::uint8_t { Load, Store, Gemm, Finish, Alu };
enum MemoryType : std::uint8_t { Uop, Wgt, Inp, Acc, Out, Acc8 };
enum AluOpcode : std::uint8_t { Min, Max, Add, Shr, Mul };

struct MemoryInfo {
  std::string_view name;
  int dram_bytes, depth;  ///< The size of an element in DRAM, and the capacity in elements.
  int memory_index,
      chip_bytes;  ///< As in `Machine::memories`. The index is -1 for micro-ops, which only one pipe uses.
};

inline constexpr MemoryInfo memory_infos[] = {{"UOP", 4, 8192, -1, 4},           {"WGT", 256, 1024, wgt_memory, 256},
                                              {"INP", 16, 2048, inp_memory, 16}, {"ACC", 64, 2048, acc_memory, 64},
                                              {"OUT", 16, 2048, acc_memory, 64}, {"ACC8", 16, 2048, acc_memory, 64}};

const scratchpad::Machine& get_machine();

/// The union of the fields of all instruction formats. Addresses, sizes and strides are in elements.
struct Instruction {
  std::int64_t opcode = 0, pop_prev = 0, pop_next = 0, push_prev = 0, push_next = 0;
  std::int64_t memory_type = 0, sram_base = 0, dram_base = 0, y_size = 0, x_size = 0, x_stride = 0;
  std::int64_t y_pad_0 = 0, y_pad_1 = 0, x_pad_0 = 0, x_pad_1 = 0;
  std::int64_t reset = 0, uop_bgn = 0, uop_end = 0, iter_out = 0, iter_in = 0;
  std::int64_t dst_factor_out = 0, dst_factor_in = 0, src_factor_out = 0, src_factor_in = 0;
  std::int64_t wgt_factor_out = 0, wgt_factor_in = 0;
  std::int64_t alu_opcode = 0, use_imm = 0, imm = 0;

  [[nodiscard]] bool is_transfer() const { return opcode == Load || opcode == Store; }
  [[nodiscard]] bool has_pads() const { return (y_pad_0 | y_pad_1 | x_pad_0 | x_pad_1) != 0; }
  [[nodiscard]] std::int64_t get_padded_width() const { return x_pad_0 + x_size + x_pad_1; }
  [[nodiscard]] std::int64_t get_padded_height() const { return y_pad_0 + y_size + y_pad_1; }
  [[nodiscard]] std::int64_t get_step_count() const {
    return iter_out * iter_in * std::max<std::int64_t>(uop_end - uop_bgn, 0);
  }
  [[nodiscard]] int get_pipe() const;
  /// These return the adjacent pipe in the chain of load, compute and store, or -1 if there is none.
  [[nodiscard]] int get_previous_pipe() const;
  [[nodiscard]] int get_next_pipe() const;
};

struct MicroOp {
  std::int64_t dst, src, wgt;

  static MicroOp from_word(std::uint32_t word) { return {word & 2047, word >> 11 & 2047, word >> 22}; }
  [[nodiscard]] std::uint32_t to_word() const { return dst | src << 11 | wgt << 22; }
};

Instruction decode_instruction(std::string_view stream, std::size_t instruction_index);
void encode_instruction(const Instruction& instruction, std::string& stream);
/// Returns text such as "ALU SHR uop_bgn=0 uop_end=1 ...". Fields that are zero are omitted.
std::string to_string(const Instruction& instruction);

/// Returns the ranges that `instruction` accesses, which must be in bounds. `uops` is the whole micro-op memory.
std::vector<scratchpad::MemoryAccess> compute_accesses(const Instruction& instruction,
                                                       std::span<const std::uint32_t> uops);

}  // namespace kiln::vta
