// The first passes over user-written loops, which the CPU and GPU pipelines have in common.
#pragma once

#include "schedule/canonicalize.h"
#include "schedule/prove_bounds.h"
#include "schedule/shrink_locals.h"
#include "targets/pass_runner.h"

namespace kiln::targets {

inline void prepare_loops(PassRunner& run_pass, bool has_preconditions) {
  run_pass("canonicalize", schedule::canonicalize);
  if (has_preconditions) {
    run_pass("assume_bounds", schedule::assume_bounds);
  } else {
    run_pass("prove_bounds", schedule::prove_bounds);
  }
  run_pass("shrink_locals", schedule::shrink_locals);
}

}  // namespace kiln::targets
