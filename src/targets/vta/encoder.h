// Encodes transfers and loops with concrete addresses as an instruction stream that the hardware can run.
#pragma once

#include <bitset>
#include <map>

#include "targets/scratchpad/dma.h"
#include "targets/scratchpad/synchronizer.h"
#include "targets/vta/isa.h"

namespace kiln::vta {

/// A loop of GEMM or ALU steps. Its strides are for the destination, the source and the weights.
struct StepLoop {
  std::int64_t count;
  std::array<std::int64_t, 3> strides;
};

class Encoder {
 public:
  /// Micro-ops are appended to `dram`, whose last 256 bytes must be zeros.
  explicit Encoder(std::string& dram) : dram_(dram), zeros_address_(std::ssize(dram) - memory_infos[Wgt].dram_bytes) {}

  /// Encodes `request`, whose addresses and strides are in elements.
  void encode_transfer(MemoryType type, const scratchpad::Transfer& request);
  /// Encodes `loops` of steps whose operation is given by the fields of `prototype`. The steps may run in any order.
  void encode_steps(const Instruction& prototype, MicroOp first_uop, std::vector<StepLoop> loops);
  std::string finish_stream();

  std::uint32_t site_index = 0;
  std::vector<std::uint32_t> instruction_sites;  ///< The site index of each instruction.

 private:
  void add_instruction(const Instruction& instruction);
  void add_dma(MemoryType type, const scratchpad::DmaInstruction& dma);
  std::int64_t load_micro_ops(const std::vector<std::uint32_t>& words);

  std::string& dram_;
  std::int64_t zeros_address_;
  scratchpad::Synchronizer synchronizer_{get_machine()};
  std::string stream_;
  std::vector<std::uint32_t> uops_;  ///< The filled part of the micro-op memory.
  std::map<std::vector<std::uint32_t>, std::int64_t> uop_chip_offsets_, uop_dram_offsets_;
  std::bitset<2048> is_output_;  ///< Whether each accumulator element has also been written to OUT.
};

}  // namespace kiln::vta
