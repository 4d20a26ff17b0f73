// Runs a VTA instruction stream on simulated on-chip buffers and a DRAM image.
#pragma once

#include <map>

#include "kiln/launch.h"
#include "targets/vta/isa.h"

namespace kiln::vta {

inline constexpr std::array counter_names{"inp_load_nbytes",  "wgt_load_nbytes", "acc_load_nbytes", "uop_load_nbytes",
                                          "out_store_nbytes", "gemm_counter",    "alu_counter"};

struct SimulationResult {
  std::map<std::string, std::int64_t> counters;
  scratchpad::InstructionStream stream;
};

/// Throws LaunchError for a malformed stream, before anything has run, and KernelError for a run-time error. If
/// `is_strict` is set, behavior that only upstream's simulator accepts is also an error. `instruction_sites` has a site
/// index for each instruction, or is empty.
SimulationResult simulate_stream(std::string_view instructions, std::span<char> dram, bool is_strict,
                                 std::span<const std::uint32_t> instruction_sites,
                                 std::span<const scratchpad::InstructionSite> sites, Host& host);

}  // namespace kiln::vta
