// CUDA's vector types such as `float4`, `dim3`, and the built-in index variables.
#pragma once

#include "builtins.h"

#define __KILN_VECTORS(name, T)                                                       \
  struct name##1 { T x; };                                                            \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                  \
  struct name##3 { T x, y, z; };                                                      \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };       \
  __KILN_INLINE constexpr name##1 make_##name##1(T x) { return {x}; }                 \
  __KILN_INLINE constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }         \
  __KILN_INLINE constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  __KILN_INLINE constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

__KILN_VECTORS(char, signed char)
__KILN_VECTORS(uchar, unsigned char)
__KILN_VECTORS(short, short)
__KILN_VECTORS(ushort, unsigned short)
__KILN_VECTORS(int, int)
__KILN_VECTORS(uint, unsigned)
__KILN_VECTORS(long, long)
__KILN_VECTORS(ulong, unsigned long)
__KILN_VECTORS(longlong, long long)
__KILN_VECTORS(ulonglong, unsigned long long)
__KILN_VECTORS(float, float)
__KILN_VECTORS(double, double)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 other) : x(other.x), y(other.y), z(other.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

// The SPMD compiler replaces these variables with per-thread values.
extern const __device__ uint3 threadIdx asm("__kiln_threadIdx");
extern const __device__ uint3 blockIdx asm("__kiln_blockIdx");
extern const __device__ dim3 blockDim asm("__kiln_blockDim");
extern const __device__ dim3 gridDim asm("__kiln_gridDim");
inline constexpr int warpSize = 32;

// CUDA 13's names for the vectors of four 64-bit elements, which state their alignment.
#define __KILN_ALIGNED_VECTOR(name, T, bytes)                 \
  struct alignas(bytes) name##4_##bytes##a { T x, y, z, w; }; \
  __KILN_INLINE constexpr name##4_##bytes##a make_##name##4_##bytes##a(T x, T y, T z, T w) { return {x, y, z, w}; }
#define __KILN_ALIGNED_VECTORS(name, T) __KILN_ALIGNED_VECTOR(name, T, 16) __KILN_ALIGNED_VECTOR(name, T, 32)
__KILN_ALIGNED_VECTORS(long, long)
__KILN_ALIGNED_VECTORS(ulong, unsigned long)
__KILN_ALIGNED_VECTORS(longlong, long long)
__KILN_ALIGNED_VECTORS(ulonglong, unsigned long long)
__KILN_ALIGNED_VECTORS(double, double)
