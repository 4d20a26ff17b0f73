// The interface between libkiln and the CUDA runtime API of this directory. The API's structs differ between CUDA
// versions, so it is compiled with the installed headers when a program is linked.
#pragma once

namespace kiln::cudart {

/// The values of `cudaError_t` that libkiln returns.
enum Status : int {
  Success = 0,
  InvalidValue = 1,
  InvalidConfiguration = 9,
  InvalidDeviceFunction = 98,
  IllegalAddress = 700,
  LaunchTimeout = 702,
  AssertionFailed = 710,
  MisalignedAddress = 716,
  LaunchFailure = 719,
};

enum class MemoryKind : int { Unregistered, Pinned, Device, Managed, Variable, Registered };

struct Allocation {
  MemoryKind kind;
  char* start;
  unsigned long bytes;
};

struct KernelInfo {
  int max_threads;
  int max_dynamic_shared_bytes;  ///< The limit that `cudaFuncSetAttribute` raises.
};

struct LaunchConfiguration {
  unsigned grid[3], block[3];
  unsigned long shared_bytes;
  unsigned cluster[3];  ///< Zero unless the launch sets them.
};

struct TensorMapArguments {
  unsigned data_type, rank;
  const void* data;
  const unsigned long *shape, *strides;
  const unsigned *box, *steps;
  int swizzle_bytes;
  bool fills_with_nan;
};

/// A batch of matrices. The strides are in elements.
struct Matrices {
  const void* data;
  const char* dtype;
  long batch_stride, row_stride, column_stride;
};

/// `c = alpha * a @ b + beta * c`, where `a` is `m` by `k`.
struct Gemm {
  long batch_count, m, n, k;
  double alpha, beta;
  Matrices a, b, c;
};

extern "C" {
/// Returns the handle of the translation unit whose embedded device code is at `data`.
void* kiln_cudart_register_unit(const char* data);
/// Associates the host address of a kernel or a variable with its mangled device name.
void kiln_cudart_register_symbol(void* unit, const void* host_address, const char* name);
/// Returns the architecture of the simulated GPU, such as 90.
int kiln_cudart_get_architecture();
long kiln_cudart_get_max_shared_bytes();
/// Returns null unless `host_address` is a kernel's.
KernelInfo* kiln_cudart_find_kernel(const void* host_address);
/// Runs a kernel to completion, with a pointer to each of its arguments.
Status kiln_cudart_launch(const void* host_address, const LaunchConfiguration* configuration, void* const* arguments);
/// Returns the device memory of a variable, whose kind is `Unregistered` if there is none.
Allocation kiln_cudart_find_variable(const void* host_address);

/// Returns zeroed memory, or null.
void* kiln_cudart_allocate(unsigned long bytes, MemoryKind kind);
void kiln_cudart_register_memory(void* start, unsigned long bytes);
/// Frees or unregisters the allocation that starts at `start`.
void kiln_cudart_free(void* start);
void kiln_cudart_free_all();
Allocation kiln_cudart_find_allocation(const void* address);
unsigned long kiln_cudart_get_memory_bytes(bool is_free);

bool kiln_cudart_encode_tensor_map(const TensorMapArguments* arguments, void* destination);
bool kiln_cudart_multiply_matrices(const Gemm* gemm);
}

}  // namespace kiln::cudart
