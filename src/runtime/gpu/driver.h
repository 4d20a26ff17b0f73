// The part of CUDA's driver API that Kiln uses. It is declared here so that building needs no toolkit, and the tests'
// fake driver checks it against <cuda.h>.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kiln {
struct Diagnostic;
}  // namespace kiln

namespace kiln::gpu {

using Handle = void*;  ///< An opaque context, pool, stream, event, module or function.
using DevicePointer = void*;

// NOLINTBEGIN(performance-enum-size)
enum Result : int { Success = 0, OutOfMemory = 2, NotInitialized = 3, NoDevice = 100, NotFound = 500, NotReady = 600 };
enum DeviceAttribute : int { MultiprocessorCount = 16, Major = 75, Minor = 76, MaxSharedBytes = 97, HasPools = 115 };
enum FunctionAttribute : int { MaxThreads = 0, StaticSharedBytes = 1, MaxDynamicSharedBytes = 8 };
enum PoolAttribute : int { ReleaseThreshold = 4 };
enum CaptureMode : int { RelaxedCapture = 2 };
// NOLINTEND(performance-enum-size)

inline constexpr unsigned event_disable_timing_flag = 2;
inline constexpr unsigned portable_and_mapped_flags = 3;

/// The layout of `CUmemPoolProps`, initialized for a pool of device memory.
struct PoolProperties {
  int allocation_type = 1, handle_types = 0, location_type = 1, device = 0;
  alignas(8) char reserved[72] = {};
};

/// Calls `F(member name, exported symbol, parameter types...)` for each driver function.
#define KILN_DRIVER_FUNCTIONS(F)                                                                                       \
  F(init, cuInit, unsigned)                                                                                            \
  F(get_version, cuDriverGetVersion, int*)                                                                             \
  F(get_error_name, cuGetErrorName, int, const char**)                                                                 \
  F(get_error_string, cuGetErrorString, int, const char**)                                                             \
  F(get_device_count, cuDeviceGetCount, int*)                                                                          \
  F(get_device, cuDeviceGet, int*, int)                                                                                \
  F(get_device_attribute, cuDeviceGetAttribute, int*, DeviceAttribute, int)                                            \
  F(retain_context, cuDevicePrimaryCtxRetain, Handle*, int)                                                            \
  F(get_current_context, cuCtxGetCurrent, Handle*)                                                                     \
  F(push_context, cuCtxPushCurrent_v2, Handle)                                                                         \
  F(pop_context, cuCtxPopCurrent_v2, Handle*)                                                                          \
  F(synchronize, cuCtxSynchronize)                                                                                     \
  F(create_pool, cuMemPoolCreate, Handle*, const PoolProperties*)                                                      \
  F(set_pool_attribute, cuMemPoolSetAttribute, Handle, PoolAttribute, void*)                                           \
  F(allocate, cuMemAllocFromPoolAsync, DevicePointer*, std::size_t, Handle, Handle)                                    \
  F(release, cuMemFreeAsync, DevicePointer, Handle)                                                                    \
  F(allocate_unpooled, cuMemAlloc_v2, DevicePointer*, std::size_t)                                                     \
  F(release_unpooled, cuMemFree_v2, DevicePointer)                                                                     \
  F(allocate_on_host, cuMemHostAlloc, void**, std::size_t, unsigned)                                                   \
  F(upload, cuMemcpyHtoD_v2, DevicePointer, const void*, std::size_t)                                                  \
  F(download, cuMemcpyDtoH_v2, void*, DevicePointer, std::size_t)                                                      \
  F(fill, cuMemsetD8Async, DevicePointer, unsigned char, std::size_t, Handle)                                          \
  F(create_stream, cuStreamCreate, Handle*, unsigned)                                                                  \
  F(destroy_stream, cuStreamDestroy_v2, Handle)                                                                        \
  F(query_stream, cuStreamQuery, Handle)                                                                               \
  F(wait_for_event, cuStreamWaitEvent, Handle, Handle, unsigned)                                                       \
  F(get_capture_status, cuStreamIsCapturing, Handle, int*)                                                             \
  F(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, CaptureMode*)                                            \
  F(create_event, cuEventCreate, Handle*, unsigned)                                                                    \
  F(record_event, cuEventRecord, Handle, Handle)                                                                       \
  F(query_event, cuEventQuery, Handle)                                                                                 \
  F(get_elapsed_time, cuEventElapsedTime, float*, Handle, Handle)                                                      \
  F(destroy_event, cuEventDestroy_v2, Handle)                                                                          \
  F(load_module, cuModuleLoadData, Handle*, const void*)                                                               \
  F(unload_module, cuModuleUnload, Handle)                                                                             \
  F(find_function, cuModuleGetFunction, Handle*, Handle, const char*)                                                  \
  F(find_variable, cuModuleGetGlobal_v2, DevicePointer*, std::size_t*, Handle, const char*)                            \
  F(get_function_attribute, cuFuncGetAttribute, int*, FunctionAttribute, Handle)                                       \
  F(set_function_attribute, cuFuncSetAttribute, Handle, FunctionAttribute, int)                                        \
  F(get_occupancy, cuOccupancyMaxActiveBlocksPerMultiprocessor, int*, Handle, int, std::size_t)                        \
  F(encode_tensor_map, cuTensorMapEncodeTiled, void*, int, unsigned, void*, const std::uint64_t*,                      \
    const std::uint64_t*, const unsigned*, const unsigned*, int, int, int, int)                                        \
  F(launch, cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,      \
    void**, void**)                                                                                                    \
  F(launch_cooperative, cuLaunchCooperativeKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, Handle, void**)

/// Throws the error for `result`, which `function` returned: KernelError if a kernel failed, otherwise LaunchError.
[[noreturn]] void throw_driver_error(Result result, const char* function);
/// Sets the diagnostic that `throw_driver_error` throws after a trap, which makes CUDA unusable in this process.
void set_trap_diagnostic(const Diagnostic& diagnostic);

template <class... Parameters>
struct DriverFunction {
  const char* name;
  Result (*unchecked)(Parameters...) = nullptr;

  void operator()(Parameters... arguments) const {
    if (const Result result = unchecked(arguments...); result != Success) throw_driver_error(result, name);
  }
};

struct Driver {
#define KILN_DECLARE(member, exported, ...) DriverFunction<__VA_ARGS__> member{#exported};
  KILN_DRIVER_FUNCTIONS(KILN_DECLARE)
#undef KILN_DECLARE
};

/// Returns the driver, loading and initializing it on first use. Throws LaunchError if there is no driver or no GPU.
const Driver& get_driver();
/// Returns the major CUDA version of the driver without initializing it, or zero if there is no driver.
int get_driver_major_version();

}  // namespace kiln::gpu
