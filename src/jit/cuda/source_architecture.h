// The GPU architecture that Clang compiles a source for. It is the source's definition of `__CUDA_ARCH__`, so it is
// saved with the source and applies to every instantiation.
#pragma once

#include "kiln/cuda_source.h"
#include "runtime/gpu/architecture.h"

namespace kiln::jit {

inline constexpr const char* architecture_macro = "__CUDA_ARCH__";

/// Returns the architecture that `source` defines, or sm_80. Throws CompileError if it is unknown.
gpu::Architecture get_source_architecture(const CudaSource& source);

/// Returns `source` with `gpu` as its architecture, unless it already defines one.
CudaSource with_default_architecture(CudaSource source, const gpu::Architecture& gpu);

/// Returns the name that compilers take for `gpu`. For sm_90 it is "sm_90a", which also has `wgmma`.
std::string get_compiler_target_name(const gpu::Architecture& gpu);

}  // namespace kiln::jit
