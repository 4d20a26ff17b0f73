#pragma once

#include "runtime/signature.h"
#include "targets/pass_runner.h"
#include "targets/scratchpad/machine.h"

namespace kiln::scratchpad {

/// Runs the passes that precede instruction selection. Throws CompileError if `function` uses threads or linked calls.
targets::PassRunner start_lowering(const ir::Function& function, const runtime::Variant& variant,
                                   const Machine& machine);

}  // namespace kiln::scratchpad
