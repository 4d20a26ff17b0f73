#include "targets/scalar_pipeline.h"

#include "passes/check_bounds.h"
#include "passes/flatten_buffers.h"
#include "passes/fuse_loops.h"
#include "passes/remove_dead_code.h"
#include "passes/shrink_buffers.h"
#include "passes/simplify.h"
#include "targets/tile_pipeline.h"

namespace kiln::targets {

using namespace passes;

void simplify_scalar_code(PassRunner& runner) {
  runner("check_bounds", check_bounds);
  runner("simplify", simplify);
  runner("remove_dead_code", remove_dead_code);
  runner("fuse_loops", fuse_loops);
  runner("shrink_buffers", shrink_buffers);
  runner("simplify", simplify);
}

void flatten_without_padding(PassRunner& runner) { runner("flatten_buffers", flatten_buffers, Simd{0, 0}); }

void lower_for_one_thread(PassRunner& runner) {
  runner("check_bounds", check_bounds);
  run_tile_pipeline(runner, {});
  simplify_scalar_code(runner);
}

}  // namespace kiln::targets
