// Allocations, copies and `__device__` variables.
#pragma once

#include <cstring>

#include "errors.h"

namespace kiln::cudart {

inline cudaError_t allocate(void** pointer, size_t bytes, MemoryKind kind) {
  if (pointer == nullptr) return require(false);
  *pointer = bytes != 0 ? kiln_cudart_allocate(bytes, kind) : nullptr;
  return require(bytes == 0 || *pointer != nullptr, cudaErrorMemoryAllocation);
}

inline cudaError_t release(void* pointer, MemoryKind kind) {
  const Allocation allocation = kiln_cudart_find_allocation(pointer);
  const bool is_valid = allocation.start == pointer &&
                        (allocation.kind == MemoryKind::Managed ? MemoryKind::Device : allocation.kind) == kind;
  if (is_valid) kiln_cudart_free(pointer);
  return require(is_valid || pointer == nullptr);
}

/// Returns whether `bytes` bytes at `pointer` stay within its allocation. Only host memory may have none.
inline bool is_valid_range(const void* pointer, size_t bytes, bool is_on_device) {
  const Allocation allocation = kiln_cudart_find_allocation(pointer);
  if (allocation.kind == MemoryKind::Unregistered) return bytes == 0 || (pointer != nullptr && !is_on_device);
  return bytes <= allocation.bytes - (static_cast<const char*>(pointer) - allocation.start);
}

/// A box of `extent`, whose width is in bytes, at `position` in pitched memory.
struct Box {
  cudaPitchedPtr memory;
  cudaPos position;

  [[nodiscard]] char* get_row(size_t y, size_t z) const {
    return static_cast<char*>(memory.ptr) + ((((position.z + z) * memory.ysize) + position.y + y) * memory.pitch) +
           position.x;
  }
  [[nodiscard]] bool fits(cudaExtent extent, bool is_on_device) const {
    const size_t bytes = get_row(extent.height - 1, extent.depth - 1) + extent.width - get_row(0, 0);
    return (extent.height * extent.depth == 1 || position.x + extent.width <= memory.pitch) &&
           is_valid_range(get_row(0, 0), bytes, is_on_device);
  }
};

inline Box make_rows(const void* pointer, size_t pitch) { return {{const_cast<void*>(pointer), pitch}, {}}; }

inline cudaError_t copy_box(const Box& destination, const Box& source, cudaExtent extent, cudaMemcpyKind kind) {
  if (extent.width * extent.height * extent.depth == 0) return finish_call();
  if (!destination.fits(extent, kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice) ||
      !source.fits(extent, kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice))
    return require(false);
  for (size_t z = 0; z < extent.depth; ++z) {
    for (size_t y = 0; y < extent.height; ++y)
      std::memmove(destination.get_row(y, z), source.get_row(y, z), extent.width);
  }
  return finish_call();
}

inline cudaError_t fill_box(const Box& destination, int value, cudaExtent extent) {
  if (extent.width * extent.height * extent.depth == 0) return finish_call();
  if (!destination.fits(extent, true)) return require(false);
  for (size_t z = 0; z < extent.depth; ++z) {
    for (size_t y = 0; y < extent.height; ++y) std::memset(destination.get_row(y, z), value, extent.width);
  }
  return finish_call();
}

/// Calls `use` with the allocation of the variable `symbol`, if it has `offset` bytes.
template <class Use>
cudaError_t with_variable(const void* symbol, size_t offset, const Use& use) {
  const Allocation variable = kiln_cudart_find_variable(symbol);
  if (variable.kind == MemoryKind::Unregistered) return require(false, cudaErrorInvalidSymbol);
  return offset < variable.bytes ? use(variable) : require(false);
}

extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t bytes) { return allocate(pointer, bytes, MemoryKind::Device); }
cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t /*stream*/) {
  return cudaMalloc(pointer, bytes);
}
cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned /*flags*/) {
  return allocate(pointer, bytes, MemoryKind::Managed);
}
cudaError_t cudaMallocHost(void** pointer, size_t bytes) { return allocate(pointer, bytes, MemoryKind::Pinned); }
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) { return cudaMallocHost(pointer, bytes); }
cudaError_t cudaFree(void* pointer) { return release(pointer, MemoryKind::Device); }
cudaError_t cudaFreeAsync(void* pointer, cudaStream_t /*stream*/) { return cudaFree(pointer); }
cudaError_t cudaFreeHost(void* pointer) { return release(pointer, MemoryKind::Pinned); }
cudaError_t cudaHostUnregister(void* pointer) { return release(pointer, MemoryKind::Registered); }

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned /*flags*/) {
  if (kiln_cudart_find_allocation(pointer).kind != MemoryKind::Unregistered) return require(false);
  kiln_cudart_register_memory(pointer, bytes);
  return finish_call();
}

cudaError_t cudaHostGetDevicePointer(void** device_pointer, void* pointer, unsigned /*flags*/) {
  return is_valid_range(pointer, 1, true) ? return_value(device_pointer, pointer) : require(false);
}

cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  *pitch = (width + 511) / 512 * 512;
  return cudaMalloc(pointer, *pitch * height);
}

cudaError_t cudaMalloc3D(cudaPitchedPtr* memory, cudaExtent extent) {
  *memory = {nullptr, 0, extent.width, extent.height};
  return cudaMallocPitch(&memory->ptr, &memory->pitch, extent.width, extent.height * extent.depth);
}

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  if (free_bytes != nullptr) *free_bytes = kiln_cudart_get_memory_bytes(true);
  return return_value(total_bytes, kiln_cudart_get_memory_bytes(false));
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  constexpr cudaMemoryType types[] = {cudaMemoryTypeUnregistered, cudaMemoryTypeHost,   cudaMemoryTypeDevice,
                                      cudaMemoryTypeManaged,      cudaMemoryTypeDevice, cudaMemoryTypeHost};
  const cudaMemoryType type = types[static_cast<int>(kiln_cudart_find_allocation(pointer).kind)];
  void* address = const_cast<void*>(pointer);
  return return_value(attributes, cudaPointerAttributes{type, 0, type != cudaMemoryTypeUnregistered ? address : nullptr,
                                                        type != cudaMemoryTypeDevice ? address : nullptr});
}

cudaError_t cudaMemcpy2D(void* destination, size_t destination_pitch, const void* source, size_t source_pitch,
                         size_t width, size_t height, cudaMemcpyKind kind) {
  if (width > destination_pitch || width > source_pitch) return require(false, cudaErrorInvalidPitchValue);
  return copy_box(make_rows(destination, destination_pitch), make_rows(source, source_pitch), {width, height, 1}, kind);
}

cudaError_t cudaMemcpy2DAsync(void* destination, size_t destination_pitch, const void* source, size_t source_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind, cudaStream_t /*stream*/) {
  return cudaMemcpy2D(destination, destination_pitch, source, source_pitch, width, height, kind);
}

cudaError_t cudaMemcpy(void* destination, const void* source, size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpy2D(destination, bytes, source, bytes, bytes, 1, kind);
}

cudaError_t cudaMemcpyAsync(void* destination, const void* source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t /*stream*/) {
  return cudaMemcpy(destination, source, bytes, kind);
}

cudaError_t cudaMemset2D(void* pointer, size_t pitch, int value, size_t width, size_t height) {
  return fill_box(make_rows(pointer, pitch), value, {width, height, 1});
}

cudaError_t cudaMemset3D(cudaPitchedPtr memory, int value, cudaExtent extent) {
  return fill_box({memory, {}}, value, extent);
}
cudaError_t cudaMemset(void* pointer, int value, size_t bytes) { return cudaMemset2D(pointer, bytes, value, bytes, 1); }
cudaError_t cudaMemsetAsync(void* pointer, int value, size_t bytes, cudaStream_t /*stream*/) {
  return cudaMemset(pointer, value, bytes);
}

cudaError_t cudaGetSymbolAddress(void** pointer, const void* symbol) {
  return with_variable(symbol, 0, [&](const Allocation& variable) { return return_value(pointer, variable.start); });
}

cudaError_t cudaGetSymbolSize(size_t* bytes, const void* symbol) {
  return with_variable(symbol, 0, [&](const Allocation& variable) { return return_value(bytes, variable.bytes); });
}

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* source, size_t bytes, size_t offset,
                               cudaMemcpyKind kind) {
  return with_variable(symbol, offset, [&](const Allocation& variable) {
    return cudaMemcpy(variable.start + offset, source, bytes, kind);
  });
}

cudaError_t cudaMemcpyFromSymbol(void* destination, const void* symbol, size_t bytes, size_t offset,
                                 cudaMemcpyKind kind) {
  return with_variable(symbol, offset, [&](const Allocation& variable) {
    return cudaMemcpy(destination, variable.start + offset, bytes, kind);
  });
}

cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* source, size_t bytes, size_t offset,
                                    cudaMemcpyKind kind, cudaStream_t /*stream*/) {
  return cudaMemcpyToSymbol(symbol, source, bytes, offset, kind);
}

cudaError_t cudaMemcpyFromSymbolAsync(void* destination, const void* symbol, size_t bytes, size_t offset,
                                      cudaMemcpyKind kind, cudaStream_t /*stream*/) {
  return cudaMemcpyFromSymbol(destination, symbol, bytes, offset, kind);
}

// Managed memory never moves, so its hints only have to name a valid range.
#if CUDART_VERSION >= 13000
using MemoryLocation = cudaMemLocation;
cudaError_t cudaMemPrefetchAsync(const void* pointer, size_t bytes, MemoryLocation /*location*/, unsigned /*flags*/,
                                 cudaStream_t /*stream*/) {
#else
using MemoryLocation = int;
cudaError_t cudaMemPrefetchAsync(const void* pointer, size_t bytes, MemoryLocation /*location*/,
                                 cudaStream_t /*stream*/) {
#endif
  return require(is_valid_range(pointer, bytes, true));
}

cudaError_t cudaMemAdvise(const void* pointer, size_t bytes, cudaMemoryAdvise /*advice*/, MemoryLocation /*location*/) {
  return require(is_valid_range(pointer, bytes, true));
}

cudaError_t cudaStreamAttachMemAsync(cudaStream_t /*stream*/, void* pointer, size_t bytes, unsigned /*flags*/) {
  return require(is_valid_range(pointer, bytes, true));
}
}

}  // namespace kiln::cudart
