// Error codes. The error of a failed kernel is sticky: every later call returns it, as on a GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>

#include "abi.h"

namespace kiln::cudart {

inline thread_local cudaError_t last_error = cudaSuccess;
inline std::atomic<cudaError_t> sticky_error = cudaSuccess;

/// Returns the result of a call whose own result is `error`, and records it for `cudaGetLastError`.
inline cudaError_t finish_call(cudaError_t error = cudaSuccess) {
  if (sticky_error != cudaSuccess) error = sticky_error;
  if (error != cudaSuccess) last_error = error;
  return error;
}

inline cudaError_t require(bool condition, cudaError_t error = cudaErrorInvalidValue) {
  return finish_call(condition ? cudaSuccess : error);
}

template <class T, class Value>
cudaError_t return_value(T* destination, Value value) {
  if (destination != nullptr) *destination = static_cast<T>(value);
  return require(destination != nullptr);
}

struct ErrorText {
  cudaError_t error;
  const char *name, *description;
};

inline ErrorText describe_error(cudaError_t error) {
#define KILN_ERROR(name, description) \
  {                                   \
    name, #name, description          \
  }
  static constexpr ErrorText texts[] = {
      KILN_ERROR(cudaSuccess, "no error"),
      KILN_ERROR(cudaErrorInvalidValue, "invalid argument"),
      KILN_ERROR(cudaErrorMemoryAllocation, "out of memory"),
      KILN_ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument"),
      KILN_ERROR(cudaErrorInvalidPitchValue, "invalid pitch argument"),
      KILN_ERROR(cudaErrorInvalidSymbol, "invalid device symbol"),
      KILN_ERROR(cudaErrorInvalidChannelDescriptor, "invalid channel descriptor"),
      KILN_ERROR(cudaErrorInvalidDeviceFunction, "invalid device function"),
      KILN_ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
      KILN_ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
      KILN_ERROR(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
      KILN_ERROR(cudaErrorLaunchTimeout, "the launch timed out and was terminated"),
      KILN_ERROR(cudaErrorAssert, "device-side assert triggered"),
      KILN_ERROR(cudaErrorMisalignedAddress, "misaligned address"),
      KILN_ERROR(cudaErrorLaunchFailure, "unspecified launch failure"),
      KILN_ERROR(cudaErrorNotSupported, "operation not supported"),
  };
#undef KILN_ERROR
  for (const ErrorText& text : texts) {
    if (text.error == error) return text;
  }
  return {error, "unrecognized error code", "unrecognized error code"};
}

extern "C" {

cudaError_t cudaPeekAtLastError() { return finish_call(last_error); }

cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  last_error = cudaSuccess;
  return error;
}

const char* cudaGetErrorName(cudaError_t error) { return describe_error(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return describe_error(error).description; }
}

}  // namespace kiln::cudart
