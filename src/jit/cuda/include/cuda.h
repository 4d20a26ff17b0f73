// The types of CUDA's driver API that kernels and the signatures of their launchers use.
#pragma once

using cuuint32_t = unsigned;
using cuuint64_t = unsigned long;
using CUdeviceptr = unsigned long long;
using CUstream = struct CUstream_st*;

enum cudaError_enum : unsigned { CUDA_SUCCESS };
using CUresult = cudaError_enum;

/// The descriptor of a tensor in global memory, for the `cp.async.bulk.tensor` instructions.
struct alignas(128) CUtensorMap_st {
  cuuint64_t opaque[16];
};
using CUtensorMap = CUtensorMap_st;

enum CUtensorMapSwizzle_enum : unsigned {
  CU_TENSOR_MAP_SWIZZLE_NONE,
  CU_TENSOR_MAP_SWIZZLE_32B,
  CU_TENSOR_MAP_SWIZZLE_64B,
  CU_TENSOR_MAP_SWIZZLE_128B
};
using CUtensorMapSwizzle = CUtensorMapSwizzle_enum;
