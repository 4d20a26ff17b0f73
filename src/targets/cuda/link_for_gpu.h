// Links units of the kernel language and of CUDA C++ into one GPU image.
#pragma once

#include "jit/nvidia/compile.h"
#include "runtime/statistics.h"
#include "targets/cuda/executable.h"
#include "targets/linkage.h"

namespace kiln::cuda {

struct Image {
  jit::nvidia::Cubin cubin;
  std::vector<runtime::Site> sites;
  std::string symbol;  ///< The mangled name of the requested kernel.

  /// Records the image's register count and spilled bytes in `statistics`.
  void record_statistics(runtime::Statistics& statistics) const;
};

/// Links `units` for `gpu`. If `entry` is not null, that kernel is instantiated too.
Image link_for_gpu(const Linkage::Units& units, const gpu::Architecture& gpu, const CudaEntry* entry = nullptr);
/// Compiles `kernel_variant`, and links it with the units of `linkage`, which may be null.
Image link_for_gpu(const KernelVariant& kernel_variant, const Linkage* linkage, const gpu::Architecture& gpu);

/// Returns the module of the units of `linkage` on the GPU of `context`. The first call links and loads it.
std::shared_ptr<gpu::LoadedModule> get_linkage_module(Linkage& linkage, gpu::Context& context, Host& host);

}  // namespace kiln::cuda
