#include "targets/vta/encoder.h"

namespace kiln::vta {
namespace {

using scratchpad::MemoryAccess;

constexpr std::int64_t max_micro_ops = 1024;
constexpr std::int64_t max_loop_iterations = 16383;

std::vector<MicroOp> unroll_micro_ops(MicroOp first_uop, std::span<const StepLoop> loops_innermost_first) {
  std::vector<MicroOp> uops{first_uop};
  for (const auto& [count, strides] : loops_innermost_first) {
    const std::size_t inner_count = uops.size();
    for (std::size_t i = inner_count; i < inner_count * count; ++i) {
      const MicroOp previous_uop = uops[i - inner_count];
      uops.push_back({previous_uop.dst + strides[0], previous_uop.src + strides[1], previous_uop.wgt + strides[2]});
    }
  }
  return uops;
}

/// Returns whether no step accesses an element that one of the two preceding steps wrote. Unless `reads_acc` is set,
/// three iterations of the outer loop cover every case.
bool is_hazard_free(const std::vector<MicroOp>& uops, const StepLoop& inner_loop, const StepLoop& outer_loop,
                    bool reads_acc) {
  std::array<std::int64_t, 2> recent_writes{-1, -1};
  for (std::int64_t o = 0; o < (reads_acc ? outer_loop.count : std::min<std::int64_t>(outer_loop.count, 3)); ++o) {
    for (std::int64_t i = 0; i < inner_loop.count; ++i) {
      for (const MicroOp& uop : uops) {
        const std::int64_t dst_index = uop.dst + (o * outer_loop.strides[0]) + (i * inner_loop.strides[0]);
        const std::int64_t src_index =
            reads_acc ? uop.src + (o * outer_loop.strides[1]) + (i * inner_loop.strides[1]) : dst_index;
        if (std::ranges::count(recent_writes, dst_index) + std::ranges::count(recent_writes, src_index) > 0)
          return false;
        recent_writes = {dst_index, recent_writes[0]};
      }
    }
  }
  return true;
}

}  // namespace

void Encoder::add_instruction(const Instruction& instruction) {
  const std::vector<MemoryAccess> accesses = compute_accesses(instruction, uops_);
  const scratchpad::Step step{.pipe = static_cast<std::uint8_t>(instruction.get_pipe())};
  const std::uint32_t instruction_index =
      instruction.opcode == Finish ? synchronizer_.add_final_step(step) : synchronizer_.add_step(step, accesses);
  // Tokens between the load and store modules are relayed by a no-op instruction.
  while (stream_.size() < instruction_index * instruction_bytes)
    encode_instruction({.opcode = Load, .memory_type = Uop}, stream_);
  encode_instruction(instruction, stream_);
  instruction_sites.resize(instruction_index + 1, site_index);
  if (std::ssize(stream_) >= max_stream_bytes)
    throw_error<LaunchError>({}, "launch-limit",
                             "VTA's stream must stay below 32 MiB; use larger tiles or smaller arrays");
  for (const MemoryAccess& access : accesses) {
    if (access.memory_index != acc_memory || !access.is_write) continue;
    for (std::int64_t byte = access.begin; byte < access.end; byte += memory_infos[Acc].chip_bytes)
      is_output_[byte / memory_infos[Acc].chip_bytes] = instruction.opcode != Load && instruction.reset == 0;
  }
}

void Encoder::add_dma(MemoryType type, const scratchpad::DmaInstruction& dma) {
  const auto& [global_address, chip_address, rows, columns] = dma;
  Instruction instruction{.opcode = type == Out ? Store : Load,
                          .memory_type = type,
                          .sram_base = chip_address,
                          .dram_base = global_address,
                          .y_size = rows.count,
                          .x_size = columns.count,
                          .x_stride = rows.count > 1 ? rows.global_stride : columns.count,
                          .y_pad_0 = rows.pad_before,
                          .y_pad_1 = rows.pad_after,
                          .x_pad_0 = columns.pad_before,
                          .x_pad_1 = columns.pad_after};
  if (type == Wgt && rows.count == 0)
    instruction = {.opcode = Load,
                   .memory_type = Wgt,
                   .sram_base = chip_address,
                   .dram_base = zeros_address_ / memory_infos[Wgt].dram_bytes,
                   .y_size = rows.pad_before * columns.count,
                   .x_size = 1};
  const std::int64_t end = chip_address + (instruction.x_size * instruction.y_size);
  for (std::int64_t first_index = chip_address; type == Out && first_index < end; ++first_index) {
    std::int64_t count = 0;
    while (first_index + count < end && !is_output_[first_index + count]) ++count;
    if (count > 0)
      encode_steps({.opcode = Alu, .alu_opcode = Shr, .use_imm = 1}, {first_index, first_index, 0},
                   {{count, {1, 1, 0}}});
  }
  add_instruction(instruction);
}

void Encoder::encode_transfer(MemoryType type, const scratchpad::Transfer& request) {
  scratchpad::Machine::DmaLimits limits = get_machine().dma_limits;
  if (type == Wgt) limits.max_padding = 0;
  split_transfer(request, limits, [&](const scratchpad::DmaInstruction& dma) { add_dma(type, dma); });
}

std::int64_t Encoder::load_micro_ops(const std::vector<std::uint32_t>& words) {
  if (const auto it = uop_chip_offsets_.find(words); it != uop_chip_offsets_.end()) return it->second;
  if (std::ssize(uops_) + std::ssize(words) > memory_infos[Uop].depth) uops_.clear(), uop_chip_offsets_.clear();
  const auto [dram_entry, is_new] = uop_dram_offsets_.try_emplace(words, dram_.size() / sizeof(words[0]));
  if (is_new) dram_.append(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(words[0]));
  const std::int64_t first_index = uop_chip_offsets_[words] = std::ssize(uops_);
  uops_.insert(uops_.end(), words.begin(), words.end());
  add_instruction({.opcode = Load,
                   .memory_type = Uop,
                   .sram_base = first_index,
                   .dram_base = dram_entry->second,
                   .y_size = 1,
                   .x_size = std::ssize(words),
                   .x_stride = std::ssize(words)});
  return first_index;
}

/// Two loops are encoded in the instruction, and the others are unrolled into the fewest micro-ops that avoid hazards.
void Encoder::encode_steps(const Instruction& prototype, MicroOp first_uop, std::vector<StepLoop> loops) {
  std::ranges::stable_sort(loops, {}, [](const StepLoop& loop) { return loop.strides[0] == 0; });
  const auto loop_count = std::ssize(loops);
  loops.insert(loops.end(), 2, {1, {}});
  std::vector<std::tuple<double, int, int>> candidates;
  for (int inner_index = 0; inner_index < std::ssize(loops); ++inner_index) {
    for (int outer_index = 0; outer_index < std::ssize(loops); ++outer_index) {
      double uop_count = 1;
      bool is_encodable = inner_index != outer_index;
      for (int i = 0; i < std::ssize(loops); ++i) {
        if (i != inner_index && i != outer_index) uop_count *= static_cast<double>(loops[i].count);
        if (i == inner_index || i == outer_index)
          is_encodable &= std::ranges::min(loops[i].strides) >= 0 && loops[i].count <= max_loop_iterations;
      }
      if (is_encodable && uop_count <= max_micro_ops) candidates.emplace_back(uop_count, inner_index, outer_index);
    }
  }
  std::ranges::sort(candidates);
  for (const auto& [uop_count, inner_index, outer_index] : candidates) {
    const StepLoop inner_loop = loops[inner_index];
    const StepLoop outer_loop = loops[outer_index];
    std::vector<StepLoop> unrolled_loops = loops;
    unrolled_loops[inner_index].count = unrolled_loops[outer_index].count = 1;
    const std::vector<MicroOp> uops = unroll_micro_ops(first_uop, unrolled_loops);
    if (!is_hazard_free(uops, inner_loop, outer_loop, prototype.opcode == Alu && prototype.use_imm == 0)) continue;
    std::vector<std::uint32_t> words(uops.size());
    std::ranges::transform(uops, words.begin(), &MicroOp::to_word);
    Instruction instruction = prototype;
    instruction.uop_bgn = load_micro_ops(words);
    instruction.uop_end = instruction.uop_bgn + std::ssize(words);
    std::tie(instruction.iter_in, instruction.dst_factor_in, instruction.src_factor_in, instruction.wgt_factor_in) =
        std::tuple_cat(std::tuple(inner_loop.count), inner_loop.strides);
    std::tie(instruction.iter_out, instruction.dst_factor_out, instruction.src_factor_out, instruction.wgt_factor_out) =
        std::tuple_cat(std::tuple(outer_loop.count), outer_loop.strides);
    return add_instruction(instruction);
  }
  // If any loop is a reduction, it was sorted last.
  const StepLoop peeled_loop = loops[loop_count - 1];
  loops.resize(loop_count - 1);
  for (const MicroOp& uop : unroll_micro_ops(first_uop, {&peeled_loop, 1})) encode_steps(prototype, uop, loops);
}

std::string Encoder::finish_stream() {
  add_instruction({.opcode = Finish});
  const scratchpad::InstructionStream& synchronized_stream = synchronizer_.stream;
  std::string stream;
  for (std::uint32_t instruction_index = 0; instruction_index < synchronized_stream.steps.size(); ++instruction_index) {
    Instruction instruction = decode_instruction(stream_, instruction_index);
    const auto get_pop_bit = [&](int other_pipe) {
      return other_pipe >= 0 && synchronized_stream.steps[instruction_index].is_waiting_for(other_pipe) ? 1 : 0;
    };
    const auto get_push_bit = [&](int other_pipe) {
      return other_pipe >= 0 && std::ranges::binary_search(
                                    synchronized_stream.flags[instruction.get_pipe()][other_pipe], instruction_index)
                 ? 1
                 : 0;
    };
    std::tie(instruction.pop_prev, instruction.pop_next) =
        std::pair(get_pop_bit(instruction.get_previous_pipe()), get_pop_bit(instruction.get_next_pipe()));
    std::tie(instruction.push_prev, instruction.push_next) =
        std::pair(get_push_bit(instruction.get_previous_pipe()), get_push_bit(instruction.get_next_pipe()));
    encode_instruction(instruction, stream);
  }
  return stream;
}

}  // namespace kiln::vta
