#include "targets/vta/isa.h"

#include <cstring>

#include "targets/scratchpad/dma.h"

namespace kiln::vta {
namespace {

using scratchpad::MemoryAccess, scratchpad::load_pipe, scratchpad::store_pipe;
using InstructionBits = unsigned __int128;

struct InstructionField {
  std::string_view name;
  std::int64_t Instruction::* member;
  int first_bit, last_bit;
  unsigned opcode_mask;

  [[nodiscard]] bool is_present_in(const Instruction& instruction) const {
    return (opcode_mask >> instruction.opcode & 1) != 0;
  }
  [[nodiscard]] InstructionBits get_mask() const { return (InstructionBits{2} << (last_bit - first_bit)) - 1; }
};

constexpr unsigned all_opcodes = ~0U, transfer_opcodes = 1 << Load | 1 << Store, loop_opcodes = 1 << Gemm | 1 << Alu;

#define KILN_FIELD(name, first, last, opcodes) {#name, &Instruction::name, first, last, opcodes}
constexpr InstructionField instruction_fields[] = {
    KILN_FIELD(opcode, 0, 2, all_opcodes),
    KILN_FIELD(memory_type, 7, 9, transfer_opcodes),
    KILN_FIELD(sram_base, 10, 25, transfer_opcodes),
    KILN_FIELD(dram_base, 26, 57, transfer_opcodes),
    KILN_FIELD(y_size, 64, 79, transfer_opcodes),
    KILN_FIELD(x_size, 80, 95, transfer_opcodes),
    KILN_FIELD(x_stride, 96, 111, transfer_opcodes),
    KILN_FIELD(y_pad_0, 112, 115, transfer_opcodes),
    KILN_FIELD(y_pad_1, 116, 119, transfer_opcodes),
    KILN_FIELD(x_pad_0, 120, 123, transfer_opcodes),
    KILN_FIELD(x_pad_1, 124, 127, transfer_opcodes),
    KILN_FIELD(reset, 7, 7, loop_opcodes),
    KILN_FIELD(uop_bgn, 8, 20, loop_opcodes),
    KILN_FIELD(uop_end, 21, 34, loop_opcodes),
    KILN_FIELD(iter_out, 35, 48, loop_opcodes),
    KILN_FIELD(iter_in, 49, 62, loop_opcodes),
    KILN_FIELD(dst_factor_out, 64, 74, loop_opcodes),
    KILN_FIELD(dst_factor_in, 75, 85, loop_opcodes),
    KILN_FIELD(src_factor_out, 86, 96, loop_opcodes),
    KILN_FIELD(src_factor_in, 97, 107, loop_opcodes),
    KILN_FIELD(wgt_factor_out, 108, 117, 1 << Gemm),
    KILN_FIELD(wgt_factor_in, 118, 127, 1 << Gemm),
    KILN_FIELD(alu_opcode, 108, 110, 1 << Alu),
    KILN_FIELD(use_imm, 111, 111, 1 << Alu),
    KILN_FIELD(imm, 112, 127, 1 << Alu),
    KILN_FIELD(pop_prev, 3, 3, all_opcodes),
    KILN_FIELD(pop_next, 4, 4, all_opcodes),
    KILN_FIELD(push_prev, 5, 5, all_opcodes),
    KILN_FIELD(push_next, 6, 6, all_opcodes),
};
#undef KILN_FIELD

/// Appends to `accesses` the contiguous element ranges that one `operand` of a GEMM or ALU instruction accesses.
void add_operand_accesses(const Instruction& instruction, std::span<const std::uint32_t> uops,
                          std::int64_t MicroOp::* operand, std::array<std::int64_t, 2> factors,
                          const MemoryInfo& memory_info, std::vector<MemoryAccess>& accesses) {
  std::array<bool, 2049> is_used{};
  std::int64_t first_element = memory_info.depth;
  std::int64_t last_element = 0;
  for (const std::uint32_t word : uops.subspan(instruction.uop_bgn, instruction.uop_end - instruction.uop_bgn)) {
    const std::int64_t start = MicroOp::from_word(word).*operand;
    for (std::int64_t o = 0; o < (factors[0] != 0 ? instruction.iter_out : 1); ++o) {
      for (std::int64_t i = 0; i < (factors[1] != 0 ? instruction.iter_in : 1); ++i) {
        const std::int64_t element = start + (o * factors[0]) + (i * factors[1]);
        is_used[element] = true;
        std::tie(first_element, last_element) =
            std::pair(std::min(first_element, element), std::max(last_element, element));
      }
    }
  }
  for (std::int64_t end = first_element; first_element <= last_element; first_element = end + 1) {
    for (end = first_element; is_used[end];) ++end;
    if (end > first_element)
      accesses.push_back({memory_info.memory_index, first_element * memory_info.chip_bytes,
                          end * memory_info.chip_bytes, operand == &MicroOp::dst});
  }
}

}  // namespace

const scratchpad::Machine& get_machine() {
  static const scratchpad::Machine vta{
      .name = "vta-sim",
      .memories = {{"global", std::int64_t{1} << 31, 256},
                   {"inp", 32 << 10, 16},
                   {"wgt", 256 << 10, 256},
                   {"acc", 128 << 10, 64}},
      .pipes = {{"fetch", 0.5, 0}, {"load", 8, 20}, {"store", 8, 20}, {"compute", 1, 8}},
      .global_bytes_per_cycle = 16,
      .dma_limits = {.max_padding = 15,
                     .min_row_stride = 0,
                     .max_row_stride = 65535,
                     .has_dense_rows = true,
                     .has_column_stride = false},
      .relay_pipe = compute_pipe,
      .max_pending_flags = 255};
  return vta;
}

int Instruction::get_pipe() const {
  if (opcode == Store) return store_pipe;
  return opcode == Load && (memory_type == Inp || memory_type == Wgt) ? load_pipe : compute_pipe;
}

int Instruction::get_previous_pipe() const {
  return get_pipe() == store_pipe ? compute_pipe : get_pipe() == compute_pipe ? load_pipe : -1;
}
int Instruction::get_next_pipe() const {
  return get_pipe() == load_pipe ? compute_pipe : get_pipe() == compute_pipe ? store_pipe : -1;
}

Instruction decode_instruction(std::string_view stream, std::size_t instruction_index) {
  InstructionBits bits = 0;
  std::memcpy(&bits, stream.data() + (instruction_index * instruction_bytes), instruction_bytes);
  Instruction instruction;
  for (const InstructionField& field : instruction_fields) {
    if (field.is_present_in(instruction))
      instruction.*field.member = static_cast<std::int64_t>(bits >> field.first_bit & field.get_mask());
  }
  instruction.imm = static_cast<std::int16_t>(instruction.imm);
  return instruction;
}

void encode_instruction(const Instruction& instruction, std::string& stream) {
  InstructionBits bits = 0;
  for (const InstructionField& field : instruction_fields) {
    const auto value =
        field.member == &Instruction::imm ? static_cast<std::uint16_t>(instruction.imm) : instruction.*field.member;
    if (!field.is_present_in(instruction)) continue;
    check_invariant(value >= 0 && static_cast<InstructionBits>(value) <= field.get_mask(),
                    "a field of a VTA instruction overflows");
    bits |= static_cast<InstructionBits>(value) << field.first_bit;
  }
  stream.append(reinterpret_cast<const char*>(&bits), instruction_bytes);
}

std::string to_string(const Instruction& instruction) {
  constexpr std::array opcode_names{"LOAD", "STORE", "GEMM", "FINISH", "ALU", "opcode=5", "opcode=6", "opcode=7"};
  constexpr std::array alu_opcode_names{"MIN", "MAX", "ADD", "SHR", "MUL"};
  std::string text = opcode_names.at(instruction.opcode);
  for (const InstructionField& field : std::span(instruction_fields).subspan(1)) {
    const std::int64_t value = instruction.*field.member;
    if (!field.is_present_in(instruction)) continue;
    if (field.member == &Instruction::memory_type && value <= Acc8) {
      text += fmt::format(" {}", memory_infos[value].name);
    } else if (field.member == &Instruction::alu_opcode && value <= Mul) {
      text.insert(3, fmt::format(" {}", alu_opcode_names.at(value)));
    } else if (field.first_bit == field.last_bit && value != 0) {
      text += fmt::format(" {}", field.name);
    } else if (value != 0) {
      text += fmt::format(" {}={}", field.name, value);
    }
  }
  return text;
}

std::vector<MemoryAccess> compute_accesses(const Instruction& instruction, std::span<const std::uint32_t> uops) {
  const Instruction& decoded = instruction;
  std::vector<MemoryAccess> accesses;
  if (decoded.is_transfer() && decoded.x_size != 0) {
    const MemoryInfo& memory_info = memory_infos[decoded.memory_type];
    const std::int64_t first_byte = decoded.sram_base * memory_info.chip_bytes;
    if (decoded.memory_type != Uop)
      accesses.push_back(
          {memory_info.memory_index, first_byte,
           first_byte + (decoded.get_padded_width() * decoded.get_padded_height() * memory_info.chip_bytes),
           decoded.opcode == Load});
    const scratchpad::DmaInstruction dma{
        .global_address = decoded.dram_base * memory_info.dram_bytes,
        .rows = {.count = decoded.y_size, .global_stride = decoded.x_stride * memory_info.dram_bytes},
        .columns = {0, decoded.x_size, 0, memory_info.dram_bytes, memory_info.dram_bytes}};
    dma.add_global_accesses(accesses, decoded.opcode == Load);
  }
  if (decoded.get_step_count() == 0) return accesses;
  if (decoded.opcode == Gemm ? decoded.reset == 0 : decoded.use_imm == 0)
    add_operand_accesses(decoded, uops, &MicroOp::src, {decoded.src_factor_out, decoded.src_factor_in},
                         memory_infos[decoded.opcode == Gemm ? Inp : Acc], accesses);
  if (decoded.opcode == Gemm && decoded.reset == 0)
    add_operand_accesses(decoded, uops, &MicroOp::wgt, {decoded.wgt_factor_out, decoded.wgt_factor_in},
                         memory_infos[Wgt], accesses);
  add_operand_accesses(decoded, uops, &MicroOp::dst, {decoded.dst_factor_out, decoded.dst_factor_in}, memory_infos[Acc],
                       accesses);
  return accesses;
}

}  // namespace kiln::vta
