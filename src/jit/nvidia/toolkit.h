// Loads NVRTC and nvJitLink from NVIDIA's wheels or a CUDA toolkit.
#pragma once

#include <string>
#include <vector>

#include "runtime/gpu/architecture.h"

namespace kiln::jit::nvidia {

/// Calls `F(member name, exported symbol, parameter types...)` for each function. All return zero on success.
#define KILN_NVRTC_FUNCTIONS(F)                                                                                \
  F(get_version, nvrtcVersion, int*, int*)                                                                     \
  F(get_architecture_count, nvrtcGetNumSupportedArchs, int*)                                                   \
  F(get_architectures, nvrtcGetSupportedArchs, int*)                                                           \
  F(create, nvrtcCreateProgram, void**, const char*, const char*, int, const char* const*, const char* const*) \
  F(destroy, nvrtcDestroyProgram, void**)                                                                      \
  F(add_name, nvrtcAddNameExpression, void*, const char*)                                                      \
  F(compile, nvrtcCompileProgram, void*, int, const char* const*)                                              \
  F(get_lowered_name, nvrtcGetLoweredName, void*, const char*, const char**)                                   \
  F(get_log_size, nvrtcGetProgramLogSize, void*, std::size_t*)                                                 \
  F(get_log, nvrtcGetProgramLog, void*, char*)                                                                 \
  F(get_ptx_size, nvrtcGetPTXSize, void*, std::size_t*)                                                        \
  F(get_ptx, nvrtcGetPTX, void*, char*)                                                                        \
  F(get_cubin_size, nvrtcGetCUBINSize, void*, std::size_t*)                                                    \
  F(get_cubin, nvrtcGetCUBIN, void*, char*)                                                                    \
  F(get_lto_size, nvrtcGetLTOIRSize, void*, std::size_t*)                                                      \
  F(get_lto, nvrtcGetLTOIR, void*, char*)

#define KILN_LINKER_FUNCTIONS(F)                                              \
  F(get_version, nvJitLinkVersion, unsigned*, unsigned*)                      \
  F(create, nvJitLinkCreate, void**, unsigned, const char**)                  \
  F(destroy, nvJitLinkDestroy, void**)                                        \
  F(add, nvJitLinkAddData, void*, int, const void*, std::size_t, const char*) \
  F(complete, nvJitLinkComplete, void*)                                       \
  F(get_cubin_size, nvJitLinkGetLinkedCubinSize, void*, std::size_t*)         \
  F(get_cubin, nvJitLinkGetLinkedCubin, void*, void*)                         \
  F(get_error_log_size, nvJitLinkGetErrorLogSize, void*, std::size_t*)        \
  F(get_error_log, nvJitLinkGetErrorLog, void*, char*)                        \
  F(get_log_size, nvJitLinkGetInfoLogSize, void*, std::size_t*)               \
  F(get_log, nvJitLinkGetInfoLog, void*, char*)

#define KILN_DECLARE(member, exported, ...) int (*member)(__VA_ARGS__);

struct Nvrtc {
  KILN_NVRTC_FUNCTIONS(KILN_DECLARE)
  int major = 0, minor = 0;
  std::vector<std::string> header_directories;  ///< The directories of CUDA's headers.
  bool has_cache = false;                       ///< Whether NVRTC has its own cache, which initializes the driver.
};

struct Linker {
  KILN_LINKER_FUNCTIONS(KILN_DECLARE)
};

#undef KILN_DECLARE

inline constexpr int ptx_input = 2;
inline constexpr int lto_input = 3;

// Both functions throw CompileError if no suitable library is found. The caller holds the compiler lock.

/// Returns the first NVRTC that can compile for `gpu`.
const Nvrtc& get_nvrtc(const gpu::Architecture& gpu);
/// Returns the first nvJitLink that has the major version of `get_nvrtc(gpu)` and is not older than it.
const Linker& get_linker(const gpu::Architecture& gpu);

}  // namespace kiln::jit::nvidia
