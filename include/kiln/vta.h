// Recording, simulation and disassembly of raw instruction streams for the VTA accelerator.
#pragma once

#include "kiln/kernel.h"

namespace kiln::vta {

/// Runs `instructions` on the memory image `dram`, in place, and returns the seven counters. Throws LaunchError for a
/// malformed stream, and KernelError for a hazard, a deadlock or another run-time error. `strict` also enforces the
/// restrictions of the hardware.
std::map<std::string, std::int64_t> run(std::string_view instructions, std::span<char> dram, bool strict = false,
                                        Host* host = nullptr);

/// An instruction stream and the initial memory image that it runs on.
struct Recording {
  std::string instructions;
  /// The argument arrays in order, each row-major and 256-byte aligned, followed by intermediates and micro-ops.
  std::string dram;
};

/// Returns the stream that launching `func` on "vta-sim" would run. The arrays in `arguments` are not modified.
Recording record(const Func& func, Arguments arguments, Host* host = nullptr);

/// Returns `instructions` as text, with one line per instruction.
std::string disassemble(std::string_view instructions);

}  // namespace kiln::vta
