// The passes that lower tiles, through the value form, to loop nests.
#pragma once

#include "passes/remove_dead_fills.h"
#include "passes/tiles/lower_tiles.h"
#include "passes/tiles/recompute_cost_model.h"
#include "targets/pass_runner.h"

namespace kiln::targets {

inline void run_tile_pipeline(PassRunner& run_pass, const passes::TileOptions& options) {
  run_pass("remove_dead_fills", passes::remove_dead_fills);
  passes::RecomputeCostModel cost_model(run_pass.function(), options);
  run_pass.bufferize(&cost_model);
  run_pass("lower_tiles", passes::lower_tiles, options);
}

}  // namespace kiln::targets
