// The pass sequences that produce scalar code for one thread.
#pragma once

#include "targets/pass_runner.h"

namespace kiln::targets {

/// Makes bounds checks explicit, then simplifies and fuses loops. Expects tiles to be lowered.
void simplify_scalar_code(PassRunner& runner);

/// Lowers tiles to scalar loops that one thread runs, and simplifies them.
void lower_for_one_thread(PassRunner& runner);

/// Flattens buffers with a vector width of zero, so that rows are not padded.
void flatten_without_padding(PassRunner& runner);

}  // namespace kiln::targets
