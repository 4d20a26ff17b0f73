// Vector loads and stores, asynchronous copies and shared memory.
#pragma once

#include "prelude/core.h"

namespace kiln {

template <class T, int n>
struct alignas(n * sizeof(T)) Vector {
  T elements[n];
};

template <int n, class T>
void load_vector(T* destination, const T* source_data) {
  const Vector<T, n> vector = *reinterpret_cast<const Vector<T, n>*>(source_data);
#pragma unroll
  for (int i = 0; i < n; ++i) destination[i] = vector.elements[i];
}

template <int n, class T, class Fill>
void load_vector(T* destination, const T* source_data, bool is_in_bounds, Fill fill_value) {
#pragma unroll
  for (int i = 0; i < n; ++i) destination[i] = fill_value;
  if (is_in_bounds) load_vector<n>(destination, source_data);
}

template <int n, class T>
void store_vector(T* destination, const T* source_data) {
  Vector<T, n> vector;
#pragma unroll
  for (int i = 0; i < n; ++i) vector.elements[i] = source_data[i];
  *reinterpret_cast<Vector<T, n>*>(destination) = vector;
}

/// An array that is indexed by byte offsets, because its elements are not aligned.
template <class T>
struct Unaligned {
  struct Element {
    char* address;

    explicit operator T() const { return bit_cast<T>(*reinterpret_cast<const Bytes*>(address)); }
    // NOLINTNEXTLINE(misc-unconventional-assign-operator)
    void operator=(T value) const { *reinterpret_cast<Bytes*>(address) = bit_cast<Bytes>(value); }
  };
  struct Bytes {
    char elements[sizeof(T)];
  };

  char* base;
  Element operator[](i64 offset) const { return {base + offset}; }
  void* operator+(i64 offset) const { return base + offset; }
};

extern __shared__ __align__(16) char dynamic_shared_memory[];

template <class T>
T* get_dynamic_shared(int start) {
  return reinterpret_cast<T*>(dynamic_shared_memory + start);
}

inline i64 shared_bytes(int reserved_bytes) {
  u32 bytes = 0;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
  return bytes - reserved_bytes;
}

inline u32 to_shared_address(const void* address) { return u32(__cvta_generic_to_shared(address)); }

/// Copies `n` elements from global to shared memory. If not `is_in_bounds`, it writes zeros and reads nothing.
template <int n, class T>
void copy_async(T* destination, const T* source_data, bool is_in_bounds) {
  constexpr int bytes = n * sizeof(T);
  const u64 global_address = __cvta_generic_to_global(source_data);
  if constexpr (bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to_shared_address(destination)),
                 "l"(global_address), "r"(is_in_bounds ? bytes : 0)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to_shared_address(destination)),
                 "l"(global_address), "n"(bytes), "r"(is_in_bounds ? bytes : 0)
                 : "memory");
  }
}

inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most the thread's latest `max_pending_groups` groups of copies are incomplete.
template <int max_pending_groups>
void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(max_pending_groups) : "memory");
}

/// Maps `address`, in this block's shared memory, to the same offset in block `rank` of the cluster.
template <class T>
T* map_to_block(T* address, unsigned rank) {
  T* mapped_address = nullptr;
  asm("mapa.u64 %0, %1, %2;" : "=l"(mapped_address) : "l"(address), "r"(rank));
  return mapped_address;
}

template <int block_count, class T, class Value>
void store_in_cluster(T* address, Value value) {
#pragma unroll
  for (int rank = 0; rank < block_count; ++rank) *map_to_block(address, rank) = value;
}

}  // namespace kiln
