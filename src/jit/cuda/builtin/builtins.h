// CUDA's qualifiers, and the builtins that the SPMD compiler implements. The other headers are built on these.
#pragma once

#define __CUDACC__ 1
#define __KILN__ 1
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 0
#define CUDA_VERSION 12000
#define CUDART_VERSION 12000

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __managed__ __device__ __attribute__((annotate("managed")))
#define __grid_constant__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#define __cluster_dims__(...) __attribute__((cluster_dims(__VA_ARGS__)))
#define __maxnreg__(count)
#define NULL __null

#define __KILN_INLINE static inline __host__ __device__
#define __KILN_DEVICE static inline __device__
// These declare templates, which are compiled only if they are used, and yield to a program's own definition.
#define __KILN_INTRINSIC  \
  template <class = void> \
  __KILN_DEVICE
#define __KILN_HOST_INTRINSIC \
  template <class = void>     \
  __KILN_INLINE
// Qualifies the functions that the C library also declares. With the system's headers, they overload the host's.
#ifndef __KILN_LIBC_SPACE
#define __KILN_LIBC_SPACE __host__ __device__
#endif
#define __KILN_LIBC static inline __KILN_LIBC_SPACE

using size_t = __SIZE_TYPE__;
using ptrdiff_t = __PTRDIFF_TYPE__;
using ushort = unsigned short;
using uint = unsigned;
using ulong = unsigned long;

extern "C" {
__device__ __attribute__((const)) unsigned __kiln_lane();
__device__ void __kiln_sync_block();
__device__ void __kiln_sync_grid();
__device__ void __kiln_sync_warp(unsigned member_mask);
__device__ void __kiln_fence();
__device__ unsigned __kiln_active_lanes();
/// Returns the mask of the lanes in `member_mask` whose `vote` is nonzero.
__device__ unsigned __kiln_ballot(unsigned member_mask, int vote);
/// Returns the `value` of lane `source_lane`.
__device__ unsigned __kiln_shuffle(unsigned member_mask, unsigned value, unsigned source_lane);
__device__ __attribute__((const)) unsigned __kiln_dynamic_shared_bytes();
__device__ long long __kiln_clock();
[[noreturn]] __device__ void __kiln_assertion_failed(const char* condition);
}
