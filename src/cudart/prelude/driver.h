// The functions of the driver API that programs use together with the runtime API.
#pragma once

#include <cuda.h>

#include <string_view>

#include "devices.h"

namespace kiln::cudart {

extern "C" {

CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return static_cast<CUresult>(cudaDriverGetVersion(version)); }
CUresult cuGetErrorString(CUresult error, const char** text) {
  return static_cast<CUresult>(return_value(text, cudaGetErrorString(static_cast<cudaError_t>(error))));
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType data_type, cuuint32_t rank, void* data,
                                const cuuint64_t* shape, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion /*promotion*/, CUtensorMapFloatOOBfill fill) {
  if (interleave != CU_TENSOR_MAP_INTERLEAVE_NONE || swizzle > CU_TENSOR_MAP_SWIZZLE_128B)
    return CUDA_ERROR_NOT_SUPPORTED;
  const TensorMapArguments arguments{data_type,
                                     rank,
                                     data,
                                     shape,
                                     strides,
                                     box,
                                     steps,
                                     swizzle != CU_TENSOR_MAP_SWIZZLE_NONE ? 16 << swizzle : 0,
                                     fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE};
  return kiln_cudart_encode_tensor_map(&arguments, map) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long /*flags*/,
                                    cudaDriverEntryPointQueryResult* status) {
  const bool is_found = name == std::string_view("cuTensorMapEncodeTiled");
  if (status != nullptr) *status = is_found ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return return_value(function, is_found ? reinterpret_cast<void*>(cuTensorMapEncodeTiled) : nullptr);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                             unsigned long long flags, cudaDriverEntryPointQueryResult* status) {
  return cudaGetDriverEntryPoint(name, function, flags, status);
}
}

}  // namespace kiln::cudart
