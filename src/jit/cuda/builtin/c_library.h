// The output and memory functions of the C and C++ libraries.
#pragma once

#include "device_functions.h"

extern "C" __device__ int printf(const char* format, ...);

__KILN_LIBC void* memcpy(void* destination, const void* source, size_t bytes) {
  return __builtin_memcpy(destination, source, bytes);
}
__KILN_LIBC void* memset(void* destination, int byte, size_t bytes) {
  return __builtin_memset(destination, byte, bytes);
}
extern "C" __device__ void* malloc(size_t bytes);
extern "C" __device__ void free(void* memory);
inline __device__ void* operator new(size_t bytes) { return malloc(bytes); }
inline __device__ void* operator new[](size_t bytes) { return malloc(bytes); }
inline __device__ void operator delete(void* memory) noexcept { free(memory); }
inline __device__ void operator delete[](void* memory) noexcept { free(memory); }
inline __device__ void operator delete(void* memory, size_t /*bytes*/) noexcept { free(memory); }
inline __device__ void operator delete[](void* memory, size_t /*bytes*/) noexcept { free(memory); }
extern "C" inline __device__ __attribute__((used)) void __cxa_pure_virtual() { __trap(); }
inline __device__ void* operator new(size_t /*bytes*/, void* address) noexcept { return address; }
inline __device__ void* operator new[](size_t /*bytes*/, void* address) noexcept { return address; }
inline __device__ void operator delete(void* /*memory*/, void* /*address*/) noexcept {}
inline __device__ void operator delete[](void* /*memory*/, void* /*address*/) noexcept {}
