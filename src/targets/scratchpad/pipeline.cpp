#include "targets/scratchpad/pipeline.h"

#include "ir/traverse.h"
#include "passes/widen_accumulators.h"
#include "schedule/canonicalize.h"
#include "schedule/prove_bounds.h"
#include "targets/assume_variant.h"

namespace kiln::scratchpad {

targets::PassRunner start_lowering(const ir::Function& function, const runtime::Variant& variant,
                                   const Machine& machine) {
  walk_preorder(function.body, [&](const ir::Stmt& stmt) {
    const auto* invoke = stmt.as<ir::Invoke>();
    if (invoke == nullptr) return;
    throw_error(stmt->loc, "unsupported-operation",
                "\"{}\" has no threads or linked functions, so it does not support `{}`", machine.name,
                invoke->name.empty() ? get_primitive_name(invoke->primitive) : invoke->name);
  });
  if (function.uses_threads)
    throw_error(function.loc, "unsupported-operation",
                "\"{}\" has no threads, so it does not support `thread_idx`, `block_dim` and `shared`; write `{}` with "
                "tiles or loops",
                machine.name, function.name);
  targets::PassRunner run_pass(function);
  run_pass("assume_variant", targets::assume_variant, variant);
  run_pass("widen_accumulators", passes::widen_accumulators);
  run_pass("canonicalize", schedule::canonicalize);
  run_pass("prove_bounds", schedule::prove_bounds);
  return run_pass;
}

}  // namespace kiln::scratchpad
