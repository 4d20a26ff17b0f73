// CUDA's atomics and fences. Each atomic returns the previous value at its address.
#pragma once

#include "vector_types.h"

#define __KILN_ATOMIC(name, T, builtin) \
  __KILN_DEVICE T name(T* address, T value) { return builtin(address, value, __ATOMIC_RELAXED); }
#define __KILN_ATOMIC_CAS(T)                                      \
  __KILN_DEVICE T atomicCAS(T* address, T expected, T value) {    \
    return __sync_val_compare_and_swap(address, expected, value); \
  }
#define __KILN_INTEGER_ATOMICS(T)                   \
  __KILN_ATOMIC(atomicAdd, T, __atomic_fetch_add)   \
  __KILN_ATOMIC(atomicSub, T, __atomic_fetch_sub)   \
  __KILN_ATOMIC(atomicMin, T, __atomic_fetch_min)   \
  __KILN_ATOMIC(atomicMax, T, __atomic_fetch_max)   \
  __KILN_ATOMIC(atomicAnd, T, __atomic_fetch_and)   \
  __KILN_ATOMIC(atomicOr, T, __atomic_fetch_or)     \
  __KILN_ATOMIC(atomicXor, T, __atomic_fetch_xor)   \
  __KILN_ATOMIC(atomicExch, T, __atomic_exchange_n) \
  __KILN_ATOMIC_CAS(T)

__KILN_INTEGER_ATOMICS(int)
__KILN_INTEGER_ATOMICS(unsigned)
__KILN_INTEGER_ATOMICS(unsigned long long)
__KILN_ATOMIC_CAS(unsigned short)
__KILN_ATOMIC(atomicMin, long long, __atomic_fetch_min)
__KILN_ATOMIC(atomicMax, long long, __atomic_fetch_max)
__KILN_ATOMIC(atomicAdd, float, __atomic_fetch_add)
__KILN_ATOMIC(atomicAdd, double, __atomic_fetch_add)

__KILN_DEVICE float atomicExch(float* address, float value) {
  return __builtin_bit_cast(float, atomicExch(reinterpret_cast<int*>(address), __builtin_bit_cast(int, value)));
}

// Each element is updated atomically, but not the vector as a whole.
__KILN_INTRINSIC float2 atomicAdd(float2* address, float2 value) {
  return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y)};
}
__KILN_INTRINSIC float4 atomicAdd(float4* address, float4 value) {
  return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y), atomicAdd(&address->z, value.z),
          atomicAdd(&address->w, value.w)};
}

/// Atomically replaces the value at `address` by `update(value)`, and returns the previous value.
template <class T, class Update>
__KILN_DEVICE T __kiln_atomic_update(T* address, Update update) {
  for (T old_value = __atomic_load_n(address, __ATOMIC_RELAXED);;) {
    const T observed_value = atomicCAS(address, old_value, update(old_value));
    if (observed_value == old_value) return old_value;
    old_value = observed_value;
  }
}

__KILN_DEVICE unsigned atomicInc(unsigned* address, unsigned limit) {
  return __kiln_atomic_update(address, [=](unsigned old_value) { return old_value >= limit ? 0 : old_value + 1; });
}

__KILN_DEVICE unsigned atomicDec(unsigned* address, unsigned limit) {
  return __kiln_atomic_update(
      address, [=](unsigned old_value) { return old_value == 0 || old_value > limit ? limit : old_value - 1; });
}

#define __KILN_SCOPED(name, scope)                            \
  template <class T, class... Values>                         \
  __KILN_DEVICE T name##scope(T* address, Values... values) { \
    return name(address, values...);                          \
  }
#define __KILN_SCOPES(name) __KILN_SCOPED(name, _block) __KILN_SCOPED(name, _system)
__KILN_SCOPES(atomicAdd)
__KILN_SCOPES(atomicSub)
__KILN_SCOPES(atomicMin)
__KILN_SCOPES(atomicMax)
__KILN_SCOPES(atomicAnd)
__KILN_SCOPES(atomicOr)
__KILN_SCOPES(atomicXor)
__KILN_SCOPES(atomicExch)
__KILN_SCOPES(atomicCAS)
__KILN_SCOPES(atomicInc)
__KILN_SCOPES(atomicDec)

__KILN_DEVICE void __threadfence() { __kiln_fence(); }
__KILN_DEVICE void __threadfence_block() { __kiln_fence(); }
__KILN_DEVICE void __threadfence_system() { __kiln_fence(); }
