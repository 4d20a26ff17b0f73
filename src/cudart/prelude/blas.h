// cuBLAS's handles and its GEMMs. The math modes allow less precision than Kiln's matmul has, so they change nothing.
#pragma once

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "cublasLt.h"
#include "memory.h"

struct cublasContext {};
struct cublasLtContext {};

namespace kiln::cudart {

inline cublasStatus_t check_handle(const void* handle) {
  return handle != nullptr ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

/// Returns the name and the size of a dtype, or a null name if `type` is unsupported.
inline std::pair<const char*, size_t> describe_data_type(cudaDataType type) {
  switch (type) {
    case CUDA_R_16F: return {"float16", 2};
    case CUDA_R_16BF: return {"bfloat16", 2};
    case CUDA_R_32F: return {"float32", 4};
    case CUDA_R_64F: return {"float64", 8};
    case CUDA_R_8I: return {"int8", 1};
    case CUDA_R_32I: return {"int32", 4};
    default: return {};
  }
}

inline double read_factor(const void* factor, cublasComputeType_t type) {
  switch (type) {
    case CUBLAS_COMPUTE_16F:
    case CUBLAS_COMPUTE_16F_PEDANTIC: {
      const int bits = *static_cast<const unsigned short*>(factor);
      const int exponent = bits >> 10 & 31;
      return std::ldexp((bits >> 15 != 0 ? -1 : 1) * ((bits & 1023) + (exponent != 0 ? 1024 : 0)),
                        std::max(exponent, 1) - 25);
    }
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC: return *static_cast<const double*>(factor);
    case CUBLAS_COMPUTE_32I:
    case CUBLAS_COMPUTE_32I_PEDANTIC: return *static_cast<const int*>(factor);
    default: return *static_cast<const float*>(factor);
  }
}

extern "C" {

cublasStatus_t cublasCreate(cublasHandle_t* handle) { return check_handle(*handle = new cublasContext); }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return check_handle(*handle = new cublasLtContext); }
cublasStatus_t cublasDestroy(cublasHandle_t handle) { return delete handle, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return delete handle, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t /*stream*/) { return check_handle(handle); }
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t /*mode*/) { return check_handle(handle); }
cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t /*mode*/) {
  return check_handle(handle);
}

const char* cublasGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "the handle is not initialized";
    case CUBLAS_STATUS_INVALID_VALUE: return "an argument is invalid";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "a data type is not supported";
    default: return "the operation failed";
  }
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation,
                                          cublasOperation_t b_operation, int m, int n, int k, const void* alpha,
                                          const void* a, cudaDataType a_type, int lda, long long a_stride,
                                          const void* b, cudaDataType b_type, int ldb, long long b_stride,
                                          const void* beta, void* c, cudaDataType c_type, int ldc, long long c_stride,
                                          int batch_count, cublasComputeType_t compute_type,
                                          cublasGemmAlgo_t /*algorithm*/) {
  cublasStatus_t status = std::min({m, n, k, batch_count}) < 0 ? CUBLAS_STATUS_INVALID_VALUE : check_handle(handle);
  if (status != CUBLAS_STATUS_SUCCESS || m == 0 || n == 0 || batch_count == 0) return status;
  // A matrix is column-major before its operation.
  const auto describe = [&](const void* data, cudaDataType type, cublasOperation_t operation, long rows, long columns,
                            long pitch, long stride) {
    const auto [dtype, element_bytes] = describe_data_type(type);
    if (operation != CUBLAS_OP_N) std::swap(rows, columns);
    const long element_count = rows * columns == 0 ? 0 : ((batch_count - 1) * stride) + ((columns - 1) * pitch) + rows;
    if (pitch < rows || !is_valid_range(data, element_count * element_bytes, true))
      status = CUBLAS_STATUS_INVALID_VALUE;
    if (dtype == nullptr) status = CUBLAS_STATUS_NOT_SUPPORTED;
    return operation == CUBLAS_OP_N ? Matrices{data, dtype, stride, 1, pitch} : Matrices{data, dtype, stride, pitch, 1};
  };
  const Gemm gemm{batch_count,
                  m,
                  n,
                  k,
                  read_factor(alpha, compute_type),
                  read_factor(beta, compute_type),
                  describe(a, a_type, a_operation, m, k, lda, a_stride),
                  describe(b, b_type, b_operation, k, n, ldb, b_stride),
                  describe(c, c_type, CUBLAS_OP_N, m, n, ldc, c_stride)};
  if (status != CUBLAS_STATUS_SUCCESS) return status;
  return sticky_error == cudaSuccess && kiln_cudart_multiply_matrices(&gemm) ? CUBLAS_STATUS_SUCCESS
                                                                             : CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m,
                            int n, int k, const void* alpha, const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute_type, cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, a_operation, b_operation, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb,
                                    0, beta, c, c_type, ldc, 0, 1, compute_type, algorithm);
}

#define KILN_DEFINE_GEMMS(name, batched_name, T, bits)                                                               \
  KILN_BATCHED_GEMM(batched_name, T) {                                                                               \
    return cublasGemmStridedBatchedEx(handle, a_operation, b_operation, m, n, k, alpha, a, CUDA_R_##bits##F, lda,    \
                                      a_stride, b, CUDA_R_##bits##F, ldb, b_stride, beta, c, CUDA_R_##bits##F, ldc,  \
                                      c_stride, batch_count, CUBLAS_COMPUTE_##bits##F, CUBLAS_GEMM_DEFAULT);         \
  }                                                                                                                  \
  KILN_GEMM(name, T) {                                                                                               \
    return batched_name(handle, a_operation, b_operation, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1); \
  }
KILN_DEFINE_GEMMS(cublasHgemm, cublasHgemmStridedBatched, __half, 16)
KILN_DEFINE_GEMMS(cublasSgemm, cublasSgemmStridedBatched, float, 32)
KILN_DEFINE_GEMMS(cublasDgemm, cublasDgemmStridedBatched, double, 64)
}

}  // namespace kiln::cudart
