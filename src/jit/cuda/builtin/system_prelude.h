// The header that precedes a unit that uses the system's headers. Like nvcc, it includes cuda_runtime.h and parts of
// the C and C++ libraries. A saved module contains only the headers that were read, so it cannot satisfy a new
// `#include` here.
#pragma once
#pragma clang system_header

#define __KILN_HAS_SYSTEM_HEADERS
#define __KILN_LIBC_SPACE __device__
#include "device_library.h"

// These precede <cmath>, because Clang makes a `constexpr` function callable on the device unless it already has a
// device overload.
namespace std {
__KILN_USE_MATH_FUNCTIONS
using ::memcpy, ::memset;
}  // namespace std

__KILN_DEVICE void __assert_fail(const char* condition, const char* /*file*/, unsigned /*line*/,
                                 const char* /*function*/) {
  __kiln_assertion_failed(condition);
}

// clang-format off
#include <cmath>
// C++20's <math.h> has `using std::lerp`, which conflicts with the `lerp` that many programs for C++17 define.
#define lerp sqrt
#include <math.h>
#undef lerp
// clang-format on

#include <assert.h>
#include <limits.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <new>
#include <utility>

// An over-aligned allocation stores the address from `malloc` in the word before it.
inline __device__ void* operator new(size_t bytes, std::align_val_t alignment) {
  const size_t padding = max(size_t(alignment), sizeof(void*));
  char* memory = static_cast<char*>(malloc(bytes + padding));
  if (memory == nullptr) __trap();
  void** result = reinterpret_cast<void**>(memory + padding - (size_t(memory) % padding));
  result[-1] = memory;
  return result;
}
inline __device__ void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept {
  if (memory != nullptr) free(static_cast<void**>(memory)[-1]);
}
inline __device__ void operator delete(void* memory, size_t /*bytes*/, std::align_val_t alignment) noexcept {
  operator delete(memory, alignment);
}

#if __has_include(<driver_types.h>)
// The macros of crt/host_defines.h that NVIDIA's other headers use.
#define CUDARTAPI
#define CUDARTAPI_CDECL
#define __device_builtin__
#define __cudart_builtin__
#define __builtin_align__(bytes) __align__(bytes)
#define __inline_hint__
#define __nv_pure__
#define __tile__
#define __NV_SILENCE_DEPRECATION_BEGIN
#define __NV_SILENCE_DEPRECATION_END
#define __CUDA_ARCH_HAS_FEATURE__(feature) __CUDA_ARCH_FEAT_##feature

// Without this macro, NVIDIA's headers define device functions of the runtime API that only return an error.
#define __CUDACC_INTERNAL_NO_STUBS__

#undef CUDA_VERSION
#undef CUDART_VERSION
#undef __CUDACC_VER_MAJOR__
#undef __CUDACC_VER_MINOR__
#define CUDA_VERSION CUDART_VERSION
#define __CUDACC_VER_MAJOR__ (CUDART_VERSION / 1000)
#define __CUDACC_VER_MINOR__ (CUDART_VERSION % 1000 / 10)
#define __CUDACC_VER_BUILD__ 0
#include <cuda_runtime.h>
#else
#include "complex.h"
#include "runtime_types.h"
#endif
