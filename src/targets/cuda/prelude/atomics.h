// Atomic operations. Each update returns the previous value at its address.
#pragma once

#include "prelude/core.h"

namespace kiln {

template <class T>
T atomic_load(const void* address) {
  return *static_cast<const volatile T*>(address);
}

template <class T>
struct AtomicWord {
  using Signed = int;
  using Unsigned = unsigned;
};

template <class T>
  requires(sizeof(T) == 8)
struct AtomicWord<T> {
  using Signed = long long;
  using Unsigned = unsigned long long;
};

template <class T>
T atomic_add(void* address, T value) {
  if constexpr (is_float<T>) {
    return atomicAdd(static_cast<T*>(address), value);
  } else {
    using Word = AtomicWord<T>::Unsigned;
    return T(atomicAdd(static_cast<Word*>(address), Word(value)));
  }
}

template <class T>
T atomic_cas(void* address, T expected, T value) {
  if constexpr (sizeof(T) >= 4) {
    using Word = AtomicWord<T>::Unsigned;
    return T(atomicCAS(static_cast<Word*>(address), Word(expected), Word(value)));
  } else {
#ifdef __KILN__
    // The containing word may extend past a host array.
    return __sync_val_compare_and_swap(static_cast<T*>(address), expected, value);
#else
    // A GPU has no compare-and-swap for this size, so update the 32-bit word that contains the value.
    const u64 offset = reinterpret_cast<u64>(address) % 4;
    auto* const word = reinterpret_cast<u32*>(static_cast<char*>(address) - offset);
    for (u32 old_value = atomic_load<u32>(word);;) {
      if (T(old_value >> (8 * offset)) != expected) return T(old_value >> (8 * offset));
      const u32 observed_value = atomicCAS(word, old_value, old_value ^ (u32(expected ^ value) << (8 * offset)));
      if (observed_value == old_value) return expected;
      old_value = observed_value;
    }
#endif
  }
}

template <class T>
T atomic_exchange(void* address, T value) {
  if constexpr (sizeof(T) >= 4) {
    using Word = AtomicWord<T>::Unsigned;
    return T(atomicExch(static_cast<Word*>(address), Word(value)));
  } else {
    for (T old_value = atomic_load<T>(address);;) {
      const T observed_value = atomic_cas(address, old_value, value);
      if (observed_value == old_value) return old_value;
      old_value = observed_value;
    }
  }
}

template <bool is_max, class Word, class T>
T atomic_min_max_word(void* address, T value) {
  auto* word = static_cast<Word*>(address);
  return bit_cast<T>(is_max ? atomicMax(word, bit_cast<Word>(value)) : atomicMin(word, bit_cast<Word>(value)));
}

template <bool is_max, class T>
T atomic_min_max(void* address, T value) {
  using Signed = AtomicWord<T>::Signed;
  using Unsigned = AtomicWord<T>::Unsigned;
  if constexpr (is_float<T>) {
    // Positive floats are ordered like their bits, and negative floats in reverse. A NaN operand gets the sign that
    // makes it the result. A NaN that is already stored may have either sign, so it is tested first.
    if (const T old_value = atomic_load<T>(address); old_value != old_value) return old_value;
    if (value != value) value = copysign(value, T(is_max ? 1 : -1));
    return signbit(value) ? atomic_min_max_word<!is_max, Unsigned>(address, value)
                          : atomic_min_max_word<is_max, Signed>(address, value);
  } else {
    return T(-1) < 0 ? atomic_min_max_word<is_max, Signed>(address, value)
                     : atomic_min_max_word<is_max, Unsigned>(address, value);
  }
}

template <class T>
T atomic_max(void* address, T value) {
  return atomic_min_max<true>(address, value);
}

template <class T>
T atomic_min(void* address, T value) {
  return atomic_min_max<false>(address, value);
}

}  // namespace kiln
