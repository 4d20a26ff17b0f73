#include "targets/vta/simulator.h"

#include <cstring>
#include <utility>

#include "targets/scratchpad/pipes.h"

namespace kiln::vta {
namespace {

using scratchpad::MemoryAccess;
using AccumulatorVector = std::array<std::uint32_t, lane_count>;
/// Inputs are widened to 16 bits, so that the host can multiply and add pairs in one instruction.
using InputVector = std::array<std::int16_t, lane_count>;
/// For each pair of inputs, the two weights of each result.
using WeightMatrix = std::array<std::array<std::int16_t, 2 * lane_count>, lane_count / 2>;

constexpr std::int64_t max_instruction_steps = 1 << 28;
constexpr std::int64_t steps_between_polls = 1 << 21;

void multiply_add(AccumulatorVector& accumulator, const InputVector& inputs, const WeightMatrix& weights) {
  using Int16x8 = std::int16_t __attribute__((vector_size(16)));
  using UInt32x4 = std::uint32_t __attribute__((vector_size(16)));
  using Int32x8 = std::int32_t __attribute__((vector_size(32)));
  const auto pairs = std::bit_cast<std::array<std::uint32_t, lane_count / 2>>(inputs);
  auto sums = std::bit_cast<std::array<UInt32x4, 4>>(accumulator);
  for (int k = 0; k < lane_count / 2; ++k) {
    const Int32x8 pair = __builtin_convertvector(std::bit_cast<Int16x8>(UInt32x4{} + pairs[k]), Int32x8);
    for (int i = 0; i < 4; ++i) {
      Int16x8 weight_pairs;
      std::memcpy(&weight_pairs, &weights[k][8 * i], sizeof(weight_pairs));
      const Int32x8 products = pair * __builtin_convertvector(weight_pairs, Int32x8);
      sums[i] += std::bit_cast<UInt32x4>(__builtin_shufflevector(products, products, 0, 2, 4, 6) +
                                         __builtin_shufflevector(products, products, 1, 3, 5, 7));
    }
  }
  accumulator = std::bit_cast<AccumulatorVector>(sums);
}

std::uint32_t compute_alu_result(std::int64_t opcode, std::int32_t a, std::int32_t b) {
  switch (opcode) {
    case Min: return std::min(a, b);
    case Max: return std::max(a, b);
    case Add: return static_cast<std::uint32_t>(a) + b;
    case Shr: return b >= 0 ? a >> b : a << -b;
    default: return static_cast<std::uint32_t>(a) * b;
  }
}

class Simulator {
 public:
  Simulator(std::string_view instructions, std::span<char> dram, bool is_strict,
            std::span<const std::uint32_t> instruction_sites, std::span<const scratchpad::InstructionSite> sites,
            Host& host)
      : instructions_(instructions),
        dram_(dram),
        is_strict_(is_strict),
        instruction_sites_(instruction_sites),
        sites_(sites),
        host_(host) {
    for (const char* name : counter_names) result_.counters[name] = 0;
  }

  SimulationResult run_stream() {
    const std::size_t instruction_count = instructions_.size() / instruction_bytes;
    if (instructions_.size() % instruction_bytes != 0 || instruction_count == 0 ||
        std::ssize(instructions_) >= max_stream_bytes)
      throw_error<LaunchError>({}, "bad-stream",
                               "a stream has 16 bytes for each instruction, ends with FINISH and is under 32 MiB, but "
                               "this stream has {} bytes",
                               instructions_.size());
    for (instruction_index_ = 0; instruction_index_ < instruction_count; ++instruction_index_)
      enqueue_instruction(decode_instruction(instructions_, instruction_index_),
                          instruction_index_ + 1 == instruction_count);
    scratchpad::PipeSimulator pipes(get_machine(), result_.stream, [&](std::uint32_t instruction_index) {
      return describe_instruction(instruction_index);
    });
    pipes.run_pending_steps([&](std::uint32_t instruction_index) {
      const Instruction instruction = decode_instruction(instructions_, instruction_index_ = instruction_index);
      if (instruction.get_step_count() > 0) check_indices(instruction);
      for (const MemoryAccess& access : compute_accesses(instruction, uops_)) {
        pipes.check_access(instruction_index, access);
        if (is_strict_ && access.memory_index != scratchpad::global_memory) check_contents(instruction, access);
      }
      if (instruction.opcode == Finish) pipes.check_is_last(instruction_index);
      if (instruction.is_transfer() && instruction.x_size != 0)
        instruction.opcode == Load ? execute_load(instruction) : execute_store(instruction);
      if (instruction.get_step_count() > 0) execute_computation(instruction);
    });
    for (const auto& token_counts : token_counts_) {
      if (is_strict_ && token_counts != scratchpad::VectorClock{})
        reject<KernelError>("leaves a token in a queue, but the hardware requires all queues to be empty at the end");
    }
    return std::move(result_);
  }

 private:
  [[nodiscard]] scratchpad::InstructionSite describe_instruction(std::uint32_t instruction_index) const {
    return {fmt::format("instruction {} ({})", instruction_index,
                        to_string(decode_instruction(instructions_, instruction_index))),
            instruction_sites_.empty() ? SourceLoc() : sites_[instruction_sites_[instruction_index]].loc};
  }

  template <class E = LaunchError>
  [[noreturn]] void reject(std::string_view reason) const {
    const scratchpad::InstructionSite site = describe_instruction(instruction_index_);
    throw_error<E>(site.loc, std::is_same_v<E, LaunchError> ? "bad-stream" : "vta-fault", "{} {}", site.name, reason);
  }

  void check_transfer(const Instruction& instruction) const {
    if (instruction.opcode == Load && (instruction.memory_type == Out || instruction.memory_type > Acc8))
      reject("has a `memory_type` that LOAD does not support");
    if (is_strict_ && instruction.has_pads() && (instruction.x_size == 0 || instruction.memory_type <= Wgt))
      reject("has padding that hardware treats differently");
    if (instruction.x_size == 0) return;
    if (instruction.opcode == Store && (instruction.memory_type != Out || instruction.has_pads()))
      reject("must store OUT, with no padding");
    if (is_strict_ && (instruction.memory_type == Acc8 || (instruction.memory_type == Uop && instruction.y_size != 1)))
      reject("is a load that the hardware does not support");
    const MemoryInfo& memory_info = memory_infos[instruction.memory_type];
    if (instruction.sram_base + (instruction.get_padded_width() * instruction.get_padded_height()) > memory_info.depth)
      reject(fmt::format("runs past the {} elements of {}", memory_info.depth, memory_info.name));
    const std::int64_t end =
        (instruction.dram_base + ((instruction.y_size - 1) * instruction.x_stride) + instruction.x_size) *
        memory_info.dram_bytes;
    if (instruction.y_size > 0 && end > std::ssize(dram_))
      reject(fmt::format("runs to byte {} of a DRAM that has {}", end, dram_.size()));
  }

  void validate_instruction(const Instruction& instruction, bool is_last) const {
    if (instruction.opcode > Alu || instruction.alu_opcode > Mul) reject("has an unknown `opcode` or `alu_opcode`");
    if ((instruction.opcode == Finish) != is_last)
      reject(is_last ? "is the last instruction, which must be FINISH" : "must be the last instruction");
    if (instruction.is_transfer()) check_transfer(instruction);
    if (instruction.get_step_count() > 0 && instruction.uop_end > memory_infos[Uop].depth)
      reject("runs past the 8192 micro-ops");
    if (instruction.get_step_count() > max_instruction_steps) reject("has more than the limit of 2**28 steps");
    if (is_strict_ && instruction.alu_opcode == Mul) reject("uses MUL, which the hardware does not support");
  }

  void enqueue_instruction(const Instruction& instruction, bool is_last) {
    validate_instruction(instruction, is_last);
    const int pipe = instruction.get_pipe();
    const scratchpad::Machine& vta = get_machine();
    const std::int64_t bytes =
        instruction.is_transfer() && instruction.x_size != 0
            ? instruction.x_size * instruction.y_size * memory_infos[instruction.memory_type].dram_bytes
            : 0;
    // Loads in the compute module have the same rate as those in the load module.
    const double cycles = instruction.is_transfer() ? vta.pipes[scratchpad::load_pipe].compute_cycles(bytes)
                                                    : vta.pipes[pipe].compute_cycles(instruction.get_step_count());
    scratchpad::Step step{.pipe = static_cast<std::uint8_t>(pipe),
                          .site_index = instruction_sites_.empty() ? 0 : instruction_sites_[instruction_index_],
                          .cycles = static_cast<float>(cycles),
                          .issue_cycles = static_cast<float>(vta.pipes[scratchpad::issue_pipe].compute_cycles(1)),
                          .global_bytes = static_cast<float>(bytes)};
    for (const auto& [other_pipe, pop_bit, push_bit] :
         {std::tuple(instruction.get_previous_pipe(), instruction.pop_prev, instruction.push_prev),
          std::tuple(instruction.get_next_pipe(), instruction.pop_next, instruction.push_next)}) {
      if (other_pipe < 0 && pop_bit + push_bit > 0) reject("uses a token queue that its module does not have");
      if (pop_bit != 0 && token_counts_[other_pipe][pipe]-- == 0 && is_strict_)
        reject("pops a token that no earlier instruction pushes");
      if (push_bit != 0 && ++token_counts_[pipe][other_pipe] > vta.max_pending_flags && is_strict_)
        reject("pushes a token to a full queue");
      if (pop_bit != 0) step.wait_mask |= 1 << other_pipe;
      if (push_bit != 0) result_.stream.flags[pipe][other_pipe].push_back(instruction_index_);
    }
    result_.stream.append_step(step);
  }

  void check_indices(const Instruction& instruction) const {
    const auto check_operand = [&](std::int64_t first_element, std::int64_t outer_factor, std::int64_t inner_factor,
                                   const MemoryInfo& memory_info) {
      const std::int64_t last_element =
          first_element + ((instruction.iter_out - 1) * outer_factor) + ((instruction.iter_in - 1) * inner_factor);
      if (last_element >= memory_info.depth)
        reject<KernelError>(
            fmt::format("reaches element {} of {}, which has {}", last_element, memory_info.name, memory_info.depth));
    };
    for (std::int64_t u = instruction.uop_bgn; u < instruction.uop_end; ++u) {
      const MicroOp uop = MicroOp::from_word(uops_[u]);
      if (is_strict_ && !is_uop_loaded_[u]) reject<KernelError>("uses a micro-op that has not been loaded");
      check_operand(uop.dst, instruction.dst_factor_out, instruction.dst_factor_in, memory_infos[Acc]);
      if (instruction.opcode == Gemm && instruction.reset != 0) continue;
      check_operand(uop.src, instruction.src_factor_out, instruction.src_factor_in,
                    memory_infos[instruction.opcode == Gemm ? Inp : Acc]);
      if (instruction.opcode == Gemm)
        check_operand(uop.wgt, instruction.wgt_factor_out, instruction.wgt_factor_in, memory_infos[Wgt]);
    }
  }

  /// Checks for reads of undefined elements. In hardware, buffers start undefined, and only GEMM and ALU steps write
  /// OUT.
  void check_contents(const Instruction& instruction, const MemoryAccess& access) {
    const bool is_arithmetic = instruction.opcode == Alu || (instruction.opcode == Gemm && instruction.reset == 0);
    const std::int64_t bytes = get_machine().memories[access.memory_index].alignment;
    for (std::int64_t element = access.begin / bytes; element < access.end / bytes; ++element) {
      ElementState& state = element_states_[access.memory_index][element];
      if (state == ElementState::Undefined && (is_arithmetic || !access.is_write))
        reject<KernelError>(fmt::format("reads element {} of {}, which is uninitialized", element,
                                        get_machine().memories[access.memory_index].name));
      if (instruction.opcode == Store && state != ElementState::Computed)
        reject<KernelError>(fmt::format("stores element {}, which no GEMM or ALU step has passed to OUT", element));
      if (access.is_write) state = is_arithmetic ? ElementState::Computed : ElementState::Loaded;
    }
  }

  void execute_load(const Instruction& instruction) {
    const MemoryInfo& memory_info = memory_infos[instruction.memory_type];
    static constexpr std::array<std::int8_t, 256> zeros{};
    for (std::int64_t y = -instruction.y_pad_0, sram_index = instruction.sram_base;
         y < instruction.y_size + instruction.y_pad_1; ++y) {
      for (std::int64_t x = -instruction.x_pad_0; x < instruction.x_size + instruction.x_pad_1; ++x, ++sram_index) {
        const bool is_pad = y < 0 || y >= instruction.y_size || x < 0 || x >= instruction.x_size;
        const auto* source =
            is_pad ? zeros.data()
                   : reinterpret_cast<const std::int8_t*>(
                         &dram_[(instruction.dram_base + (y * instruction.x_stride) + x) * memory_info.dram_bytes]);
        switch (instruction.memory_type) {
          case Uop:
            std::memcpy(&uops_[sram_index], source, memory_info.dram_bytes), is_uop_loaded_[sram_index] = true;
            break;
          case Inp: std::copy_n(source, lane_count, inputs_[sram_index].begin()); break;
          case Acc: std::memcpy(accumulators_[sram_index].data(), source, memory_info.dram_bytes); break;
          case Acc8: std::copy_n(source, lane_count, accumulators_[sram_index].begin()); break;
          default:
            for (int i = 0; i < lane_count * lane_count; i += 2)
              std::copy_n(source + i, 2, &weights_[sram_index][i % lane_count / 2][i / lane_count * 2]);
        }
      }
    }
    constexpr std::array load_counter_names{"uop_load_nbytes", "wgt_load_nbytes", "inp_load_nbytes", "acc_load_nbytes"};
    result_.counters[load_counter_names.at(std::min<std::int64_t>(instruction.memory_type, Acc))] +=
        instruction.x_size * instruction.y_size * memory_info.chip_bytes;
  }

  void execute_store(const Instruction& instruction) {
    for (std::int64_t y = 0, sram_index = instruction.sram_base; y < instruction.y_size; ++y) {
      for (std::int64_t x = 0; x < instruction.x_size; ++x)
        std::ranges::copy(accumulators_[sram_index++],
                          &dram_[(instruction.dram_base + (y * instruction.x_stride) + x) * lane_count]);
    }
    result_.counters["out_store_nbytes"] += instruction.x_size * instruction.y_size * lane_count;
  }

  void apply_alu(const Instruction& instruction, AccumulatorVector& accumulator, AccumulatorVector operand) const {
    if (instruction.use_imm != 0) operand.fill(instruction.imm);
    const std::int32_t min_shift = !is_strict_ ? -31 : instruction.use_imm != 0 ? -16 : 0;
    const std::int32_t max_shift = is_strict_ ? 15 : 31;
    for (const auto amount : instruction.alu_opcode == Shr
                                 ? std::bit_cast<std::array<std::int32_t, lane_count>>(operand)
                                 : std::array<std::int32_t, lane_count>{}) {
      if (amount < min_shift || amount > max_shift)
        reject<KernelError>(
            fmt::format("shifts by {}, but the supported range is {} to {}", amount, min_shift, max_shift));
    }
    for (int j = 0; j < lane_count; ++j)
      accumulator[j] = compute_alu_result(instruction.alu_opcode, static_cast<std::int32_t>(accumulator[j]),
                                          static_cast<std::int32_t>(operand[j]));
  }

  void execute_computation(const Instruction& instruction) {
    const bool reads_acc = instruction.opcode == Alu && instruction.use_imm == 0;
    std::array<std::int64_t, 2> recent_writes{-1, -1};
    for (std::int64_t o = 0; o < instruction.iter_out; ++o) {
      for (std::int64_t i = 0; i < instruction.iter_in; ++i) {
        steps_since_poll_ += instruction.uop_end - instruction.uop_bgn;
        if (steps_since_poll_ > steps_between_polls) steps_since_poll_ = 0, host_.poll();
        for (std::int64_t u = instruction.uop_bgn; u < instruction.uop_end; ++u) {
          const MicroOp uop = MicroOp::from_word(uops_[u]);
          const std::int64_t dst_index = uop.dst + (o * instruction.dst_factor_out) + (i * instruction.dst_factor_in);
          const std::int64_t src_index = uop.src + (o * instruction.src_factor_out) + (i * instruction.src_factor_in);
          if (is_strict_ && (dst_index == recent_writes[0] || dst_index == recent_writes[1] ||
                             (reads_acc && (src_index == recent_writes[0] || src_index == recent_writes[1]))))
            reject<KernelError>(
                "accesses an element within two steps of writing it, and the hardware has no interlock");
          recent_writes = {dst_index, recent_writes[0]};
          if (instruction.opcode == Alu) {
            apply_alu(instruction, accumulators_[dst_index], accumulators_[src_index]);
          } else if (instruction.reset != 0) {
            accumulators_[dst_index] = {};
          } else {
            multiply_add(accumulators_[dst_index], inputs_[src_index],
                         weights_[uop.wgt + (o * instruction.wgt_factor_out) + (i * instruction.wgt_factor_in)]);
          }
        }
      }
    }
    if (instruction.opcode == Alu || instruction.reset == 0)
      result_.counters[instruction.opcode == Alu ? "alu_counter" : "gemm_counter"] += instruction.get_step_count();
  }

  enum class ElementState : std::uint8_t { Undefined, Loaded, Computed };

  std::string_view instructions_;
  std::span<char> dram_;
  bool is_strict_;
  std::span<const std::uint32_t> instruction_sites_;
  std::span<const scratchpad::InstructionSite> sites_;
  Host& host_;
  SimulationResult result_;
  std::uint32_t instruction_index_ = 0;
  std::int64_t steps_since_poll_ = 0;
  std::array<scratchpad::VectorClock, scratchpad::max_pipes>
      token_counts_{};  ///< For each queue, counted in stream order.
  std::vector<std::uint32_t> uops_ = std::vector<std::uint32_t>(memory_infos[Uop].depth);
  std::vector<bool> is_uop_loaded_ = std::vector<bool>(memory_infos[Uop].depth);
  std::vector<InputVector> inputs_ = std::vector<InputVector>(memory_infos[Inp].depth);
  std::vector<WeightMatrix> weights_ = std::vector<WeightMatrix>(memory_infos[Wgt].depth);
  std::vector<AccumulatorVector> accumulators_ = std::vector<AccumulatorVector>(memory_infos[Acc].depth);
  std::array<std::array<ElementState, 2048>, acc_memory + 1> element_states_{};
};

}  // namespace

SimulationResult simulate_stream(std::string_view instructions, std::span<char> dram, bool is_strict,
                                 std::span<const std::uint32_t> instruction_sites,
                                 std::span<const scratchpad::InstructionSite> sites, Host& host) {
  return Simulator(instructions, dram, is_strict, instruction_sites, sites, host).run_stream();
}

}  // namespace kiln::vta
