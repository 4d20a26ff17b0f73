// Conversions between generic pointers and the addresses that PTX instructions take.
#pragma once

#include "builtins.h"

#define __KILN_ADDRESS_SPACE(name, number)                                      \
  __KILN_DEVICE size_t __cvta_generic_to_##name(const void* pointer) {          \
    return size_t((const __attribute__((address_space(number))) void*)pointer); \
  }                                                                             \
  __KILN_DEVICE void* __cvta_##name##_to_generic(size_t address) {              \
    return (void*)(__attribute__((address_space(number))) void*)address;        \
  }
__KILN_ADDRESS_SPACE(global, 1)
__KILN_ADDRESS_SPACE(shared, 3)
__KILN_ADDRESS_SPACE(constant, 4)
__KILN_ADDRESS_SPACE(local, 5)

// NVIDIA's headers declare this function, and expect the compiler to define it.
extern "C" inline __device__ unsigned __nvvm_get_smem_pointer(void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

__KILN_DEVICE unsigned __isGlobal(const void* pointer) { return __nvvm_isspacep_global(pointer); }
__KILN_DEVICE unsigned __isShared(const void* pointer) { return __nvvm_isspacep_shared(pointer); }
__KILN_DEVICE unsigned __isConstant(const void* pointer) { return __nvvm_isspacep_const(pointer); }
__KILN_DEVICE unsigned __isLocal(const void* pointer) { return __nvvm_isspacep_local(pointer); }
