// Atomic operations on integers. Each returns the previous value.
#pragma once

#include "prelude/core.h"

namespace kiln {

template <class T>
T atomic_load(const void* address) {
  return __atomic_load_n(static_cast<const T*>(address), __ATOMIC_RELAXED);
}

template <class T>
T atomic_add(void* address, T value) {
  return __atomic_fetch_add(static_cast<T*>(address), value, __ATOMIC_SEQ_CST);
}

template <class T>
T atomic_exchange(void* address, T value) {
  return __atomic_exchange_n(static_cast<T*>(address), value, __ATOMIC_SEQ_CST);
}

template <class T>
T atomic_cas(void* address, T expected, T value) {
  __atomic_compare_exchange_n(static_cast<T*>(address), &expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  return expected;
}

}  // namespace kiln
