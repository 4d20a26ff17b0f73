// The pass pipeline from the kernel language to CUDA C++.
#pragma once

#include "codegen/cuda_printer.h"
#include "runtime/gpu/architecture.h"
#include "targets/cuda/map_to_threads.h"
#include "targets/cuda/specialization_key.h"

namespace kiln::cuda {

struct Settings {
  gpu::Architecture gpu;
  SpecializationKey specialization;
  bool has_preconditions = false;  ///< Whether bounds checks may become preconditions that the host tests.
  bool is_sliced = false;          ///< Whether a launch runs one slice of the caller's grid.
  bool uses_heap = false;          ///< Whether threads' arrays stay on the device heap instead of in workspaces.
};

/// Lowers `function` to scalar code for one thread, with flat buffers. Its shared arrays and its result become extra
/// parameters. If `function` uses threads itself, it is launched with the caller's grid and block.
LoweredKernel lower_kernel(const ir::Function& function, const runtime::Variant& variant,
                           const Settings& settings = {});

codegen::PrintedCuda print_kernel(const LoweredKernel& kernel);
inline codegen::PrintedCuda print_kernel(const ir::Function& function, const runtime::Variant& variant) {
  return print_kernel(lower_kernel(function, variant));
}
/// Prints `function`, whose arrays must have constant shapes and strides, as a `__device__` function.
codegen::PrintedCuda print_device_function(const ir::Function& function, std::optional<DType> result);

/// Throws LaunchError if a block needs too much shared memory, or if `grid` is too large to synchronize.
void check_resources(const ir::Function& function, const Grid& grid);

}  // namespace kiln::cuda
