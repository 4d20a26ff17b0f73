// The form in which a translation unit's device code is embedded in its host object file.
#pragma once

#include "jit/cuda/unit.h"

namespace kiln::cudart {

/// Returns the parts of `unit` that launching needs, preceded by their size.
std::string encode_unit(const jit::Unit& unit);
/// Decodes the output of `encode_unit` at `data`. Throws LaunchError if another build of Kiln wrote it.
jit::Unit decode_unit(const char* data);

}  // namespace kiln::cudart
