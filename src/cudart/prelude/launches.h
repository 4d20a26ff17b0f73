// The functions that Clang calls to register and launch kernels, and the API's own launches and queries of kernels.
#pragma once

#include <algorithm>
#include <vector>

#include "devices.h"

namespace kiln::cudart {

/// A `<<<...>>>` whose arguments are being evaluated, which may involve other launches.
struct PendingLaunch {
  LaunchConfiguration configuration;
  std::vector<void*> arguments;
};

inline thread_local std::vector<PendingLaunch> pending_launches;

inline LaunchConfiguration make_configuration(dim3 grid, dim3 block, size_t shared_bytes) {
  return {{grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared_bytes, {}};
}

inline LaunchConfiguration make_configuration(const cudaLaunchConfig_t& options) {
  LaunchConfiguration configuration = make_configuration(options.gridDim, options.blockDim, options.dynamicSmemBytes);
  for (unsigned i = 0; i < options.numAttrs; ++i) {
    const auto& [x, y, z] = options.attrs[i].val.clusterDim;
    if (options.attrs[i].id == cudaLaunchAttributeClusterDimension)
      std::ranges::copy(std::initializer_list<unsigned>{x, y, z}, configuration.cluster);
  }
  return configuration;
}

inline cudaError_t launch(const void* kernel, const LaunchConfiguration& configuration, void* const* arguments) {
  if (sticky_error != cudaSuccess) return finish_call();
  const auto error = static_cast<cudaError_t>(kiln_cudart_launch(kernel, &configuration, arguments));
  if (error >= cudaErrorIllegalAddress) sticky_error = error;
  return finish_call(error);
}

/// Calls `use` with the properties of `kernel`.
template <class Use>
cudaError_t with_kernel(const void* kernel, const Use& use) {
  KernelInfo* info = kiln_cudart_find_kernel(kernel);
  return info != nullptr ? use(*info) : require(false, cudaErrorInvalidDeviceFunction);
}

extern "C" {

void* __cudaRegisterFatBinary(const char* const* wrapper) { return kiln_cudart_register_unit(wrapper[1]); }
void __cudaUnregisterFatBinary(void* /*unit*/) {}
// Both have more parameters, which Kiln does not need.
void __cudaRegisterFunction(void* unit, const void* kernel, const char* name) {
  kiln_cudart_register_symbol(unit, kernel, name);
}
void __cudaRegisterVar(void* unit, const void* variable, const char* name) {
  kiln_cudart_register_symbol(unit, variable, name);
}

int cudaConfigureCall(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t /*stream*/) {
  pending_launches.push_back({make_configuration(grid, block, shared_bytes), {}});
  return 0;
}

int cudaSetupArgument(void* argument, size_t /*bytes*/, size_t /*offset*/) {
  pending_launches.back().arguments.push_back(argument);
  return 0;
}

int cudaLaunch(const void* kernel) {
  const PendingLaunch pending_launch = std::move(pending_launches.back());
  pending_launches.pop_back();
  return launch(kernel, pending_launch.configuration, pending_launch.arguments.data());
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                             cudaStream_t /*stream*/) {
  return launch(kernel, make_configuration(grid, block, shared_bytes), arguments);
}

cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                                        size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* options, const void* kernel, void** arguments) {
  return launch(kernel, make_configuration(*options), arguments);
}

cudaError_t cudaFuncSetCacheConfig(const void* kernel, cudaFuncCache /*preference*/) {
  return with_kernel(kernel, [](const KernelInfo&) { return finish_call(); });
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  return with_kernel(kernel, [&](KernelInfo& info) {
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize)
      return require(attribute == cudaFuncAttributePreferredSharedMemoryCarveout ||
                         attribute == cudaFuncAttributeNonPortableClusterSizeAllowed,
                     cudaErrorNotSupported);
    return value <= kiln_cudart_get_max_shared_bytes() ? return_value(&info.max_dynamic_shared_bytes, value)
                                                       : require(false);
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  return with_kernel(kernel, [&](const KernelInfo& info) {
    *attributes = {};
    attributes->maxThreadsPerBlock = info.max_threads;
    attributes->maxDynamicSharedSizeBytes = info.max_dynamic_shared_bytes;
    attributes->ptxVersion = attributes->binaryVersion = kiln_cudart_get_architecture();
    attributes->numRegs = 32;
    return finish_call();
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* block_count, const void* kernel, int thread_count,
                                                          size_t shared_bytes) {
  if (thread_count < 1) return require(false);
  return with_kernel(kernel, [&](const KernelInfo& info) {
    const cudaDeviceProp device = get_device_properties();
    const int count = std::min(
        {device.maxBlocksPerMultiProcessor, device.maxThreadsPerMultiProcessor / ((thread_count + 31) / 32 * 32),
         static_cast<int>(device.sharedMemPerMultiprocessor / (shared_bytes + device.reservedSharedMemPerBlock))});
    return return_value(block_count, thread_count <= info.max_threads ? count : 0);
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* block_count, const void* kernel,
                                                                   int thread_count, size_t shared_bytes,
                                                                   unsigned /*flags*/) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(block_count, kernel, thread_count, shared_bytes);
}

cudaError_t cudaOccupancyMaxActiveClusters(int* cluster_count, const void* kernel, const cudaLaunchConfig_t* options) {
  const auto [grid, block, shared_bytes, cluster] = make_configuration(*options);
  const cudaError_t error = cudaOccupancyMaxActiveBlocksPerMultiprocessor(
      cluster_count, kernel, static_cast<int>(block[0] * block[1] * block[2]), shared_bytes);
  if (error == cudaSuccess)
    *cluster_count =
        *cluster_count * multiprocessor_count / std::max(static_cast<int>(cluster[0] * cluster[1] * cluster[2]), 1);
  return error;
}
}

}  // namespace kiln::cudart
