// Parses the description of an NPU from JSON in the format of machine.json.
#pragma once

#include "kiln/source.h"
#include "targets/scratchpad/machine.h"

namespace kiln::npu {

inline constexpr std::size_t max_description_bytes = 1 << 16;
inline constexpr int vector_pipe = 3, matrix_pipe = 4;

struct MachineDescription {
  scratchpad::Machine machine;
  std::string text;  ///< Canonical JSON, which is identical for equal machines.
};

/// Returns the default machine with the overrides in `file`. Throws LaunchError if `file` is not a valid description.
MachineDescription parse_machine_description(const SourceText& file = {"{}"});

}  // namespace kiln::npu
