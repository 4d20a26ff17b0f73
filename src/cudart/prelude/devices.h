// The one device, and its properties.
#pragma once

#include <cstring>
#include <map>
#include <mutex>

#include "errors.h"

namespace kiln::cudart {

/// Few enough that a grid which fills the device can be resident on the CPU.
inline constexpr int multiprocessor_count = 8;
inline constexpr int default_shared_bytes = 48 << 10;

inline cudaDeviceProp get_device_properties() {
  cudaDeviceProp device{};
  std::strcpy(device.name, "Kiln simulated GPU");
  device.major = kiln_cudart_get_architecture() / 10;
  device.minor = kiln_cudart_get_architecture() % 10;
  device.multiProcessorCount = multiprocessor_count;
  device.totalGlobalMem = kiln_cudart_get_memory_bytes(false);
  device.totalConstMem = device.regsPerBlock = device.regsPerMultiprocessor = 1 << 16;
  device.sharedMemPerBlock = default_shared_bytes;
  device.sharedMemPerBlockOptin = kiln_cudart_get_max_shared_bytes();
  device.reservedSharedMemPerBlock = 1024;
  device.sharedMemPerMultiprocessor = device.sharedMemPerBlockOptin + device.reservedSharedMemPerBlock;
  device.warpSize = device.maxBlocksPerMultiProcessor = 32;
  device.texturePitchAlignment = 32;
  device.maxThreadsPerBlock = device.maxThreadsDim[0] = device.maxThreadsDim[1] = 1024;
  device.maxThreadsDim[2] = device.memoryBusWidth = 64;
  device.maxThreadsPerMultiProcessor = 2048;
  device.memPitch = device.maxGridSize[0] = __INT_MAX__;
  device.maxGridSize[1] = device.maxGridSize[2] = 65535;
  device.textureAlignment = device.surfaceAlignment = 512;
  device.maxTexture1D = device.maxTexture2D[0] = device.maxTexture2D[1] = 1 << 16;
  device.maxTexture3D[0] = device.maxTexture3D[1] = device.maxTexture3D[2] = 1 << 14;
  device.l2CacheSize = 1 << 20;
  device.canMapHostMemory = device.unifiedAddressing = device.managedMemory = device.concurrentManagedAccess = 1;
  device.cooperativeLaunch = device.hostRegisterSupported = device.memoryPoolsSupported = 1;
  device.clusterLaunch = device.major >= 9 ? 1 : 0;
  return device;
}

inline cudaError_t check_device(int device) { return require(device == 0, cudaErrorInvalidDevice); }

/// The limits that a program has set. None of them constrains the CPU.
inline std::map<cudaLimit, size_t> device_limits;
inline std::mutex device_limits_mutex;

extern "C" {

cudaError_t cudaGetDeviceCount(int* count) { return return_value(count, 1); }
cudaError_t cudaGetDevice(int* device) { return return_value(device, 0); }
cudaError_t cudaSetDevice(int device) { return check_device(device); }
cudaError_t cudaSetDeviceFlags(unsigned /*flags*/) { return finish_call(); }
cudaError_t cudaDeviceSynchronize() { return finish_call(); }
cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache /*preference*/) { return finish_call(); }
cudaError_t cudaRuntimeGetVersion(int* version) { return return_value(version, CUDART_VERSION); }
cudaError_t cudaDriverGetVersion(int* version) { return return_value(version, CUDART_VERSION); }
cudaError_t cudaDeviceCanAccessPeer(int* can_access, int /*device*/, int /*peer*/) {
  return return_value(can_access, 0);
}
cudaError_t cudaProfilerStart() { return finish_call(); }
cudaError_t cudaProfilerStop() { return finish_call(); }

cudaError_t cudaDeviceReset() {
  kiln_cudart_free_all();
  return sticky_error = last_error = cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return device == 0 ? return_value(properties, get_device_properties()) : check_device(device);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device_index) {
  if (device_index != 0) return check_device(device_index);
  const cudaDeviceProp device = get_device_properties();
  constexpr size_t clock_kilohertz = 1'000'000;
  const std::map<cudaDeviceAttr, size_t> values{
      {cudaDevAttrComputeCapabilityMajor, device.major},
      {cudaDevAttrComputeCapabilityMinor, device.minor},
      {cudaDevAttrMultiProcessorCount, device.multiProcessorCount},
      {cudaDevAttrWarpSize, device.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, device.maxThreadsPerBlock},
      {cudaDevAttrMaxThreadsPerMultiProcessor, device.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxBlocksPerMultiprocessor, device.maxBlocksPerMultiProcessor},
      {cudaDevAttrMaxBlockDimX, device.maxThreadsDim[0]},
      {cudaDevAttrMaxBlockDimY, device.maxThreadsDim[1]},
      {cudaDevAttrMaxBlockDimZ, device.maxThreadsDim[2]},
      {cudaDevAttrMaxGridDimX, device.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, device.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, device.maxGridSize[2]},
      {cudaDevAttrMaxSharedMemoryPerBlock, device.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, device.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, device.sharedMemPerMultiprocessor},
      {cudaDevAttrReservedSharedMemoryPerBlock, device.reservedSharedMemPerBlock},
      {cudaDevAttrTotalConstantMemory, device.totalConstMem},
      {cudaDevAttrMaxRegistersPerBlock, device.regsPerBlock},
      {cudaDevAttrMaxRegistersPerMultiprocessor, device.regsPerMultiprocessor},
      {cudaDevAttrL2CacheSize, device.l2CacheSize},
      {cudaDevAttrGlobalMemoryBusWidth, device.memoryBusWidth},
      {cudaDevAttrClockRate, clock_kilohertz},
      {cudaDevAttrMemoryClockRate, clock_kilohertz},
      {cudaDevAttrMaxPitch, device.memPitch},
      {cudaDevAttrTextureAlignment, device.textureAlignment},
      {cudaDevAttrTexturePitchAlignment, device.texturePitchAlignment},
      {cudaDevAttrCanMapHostMemory, device.canMapHostMemory},
      {cudaDevAttrUnifiedAddressing, device.unifiedAddressing},
      {cudaDevAttrManagedMemory, device.managedMemory},
      {cudaDevAttrConcurrentManagedAccess, device.concurrentManagedAccess},
      {cudaDevAttrCooperativeLaunch, device.cooperativeLaunch},
      {cudaDevAttrMemoryPoolsSupported, device.memoryPoolsSupported},
      {cudaDevAttrClusterLaunch, device.clusterLaunch},
  };
  // Zero means that a feature is absent, and is the default compute mode.
  return return_value(value, values.contains(attribute) ? values.at(attribute) : 0);
}

cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value) {
  const std::scoped_lock lock(device_limits_mutex);
  device_limits[limit] = value;
  return finish_call();
}

cudaError_t cudaDeviceGetLimit(size_t* value, cudaLimit limit) {
  const std::scoped_lock lock(device_limits_mutex);
  return return_value(value,
                      device_limits.try_emplace(limit, limit == cudaLimitStackSize ? 1024 : 8 << 20).first->second);
}
}

}  // namespace kiln::cudart
