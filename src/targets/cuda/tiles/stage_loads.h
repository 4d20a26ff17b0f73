// Passes that send a nest's loads through shared memory.
#pragma once

#include "ir/function.h"
#include "runtime/gpu/architecture.h"

namespace kiln::cuda {

/// Where a nest reads along one axis and writes along another, gives the read a nest of its own.
ir::Block stage_transposes(const ir::Function& function);

/// Starts the loads of a pipelined loop some iterations early, as asynchronous copies.
ir::Block pipeline_loops(const ir::Function& function, const gpu::Architecture& gpu);

}  // namespace kiln::cuda
