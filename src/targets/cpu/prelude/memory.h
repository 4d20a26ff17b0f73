// Vector loads and stores. Addresses need not be aligned, and a masked-off lane accesses no memory.
#pragma once

#include "prelude/core.h"

namespace kiln {

/// Offsets with a constant stride. It is indexed like a vector of offsets, but stays in scalar registers.
struct Strided {
  i64 first, step;
  i64 operator[](int lane) const { return first + (lane * step); }
};

template <class T, class Pointer, class Offsets, int... I>
Vec<T, sizeof...(I)> gather_lanes(Pointer base, Offsets offsets, Sequence<int, I...> /*lanes*/) {
  return {base[offsets[I]]...};
}

template <int N, class Pointer, class Offsets>
auto gather(Pointer base, Offsets offsets) {
  return gather_lanes<__remove_cvref(decltype(base[0]))>(base, offsets, Indices<N>());
}

template <int N, class T, class Pointer, class Offsets>
Vec<T, N> gather(Pointer base, Offsets offsets, Mask<N> active_mask, Vec<T, N> fill_value) {
  // Lanes are inserted with selects, since reloading a vector that was stored lane by lane defeats store forwarding.
  for (u64 remaining_lanes = to_lane_bits(active_mask); remaining_lanes != 0; remaining_lanes &= remaining_lanes - 1) {
    const int lane = __builtin_ctzl(remaining_lanes);
    fill_value = mask(iota<T>(Indices<N>()) == Vec<T, N>(T(lane))) ? Vec<T, N>(base[offsets[lane]]) : fill_value;
  }
  return fill_value;
}

template <class Pointer, class Offsets, class V, int... I>
void scatter_lanes(Pointer base, Offsets offsets, V value, Sequence<int, I...> /*lanes*/) {
  ((base[offsets[I]] = value[I]), ...);
}

template <int N, class T, class Pointer, class Offsets>
void scatter(Pointer base, Offsets offsets, Vec<T, N> value) {
  scatter_lanes(base, offsets, value, Indices<N>());
}

template <int N, class T, class Pointer, class Offsets>
void scatter(Pointer base, Offsets offsets, Vec<T, N> value, Mask<N> active_mask) {
  for (u64 remaining_lanes = to_lane_bits(active_mask); remaining_lanes != 0; remaining_lanes &= remaining_lanes - 1)
    base[offsets[__builtin_ctzl(remaining_lanes)]] = value[__builtin_ctzl(remaining_lanes)];
}

/// Whether the processor has masked loads and stores for `T`. Without them, LLVM would emit a branch for each lane.
template <class T>
constexpr bool has_masked_access = KILN_VECTOR_BYTES == 64 || (KILN_VECTOR_BYTES == 32 && sizeof(T) >= 4);

template <class V>
struct [[gnu::packed]] Unaligned {
  V value;
};

template <int N, class T>
Vec<T, N> load(const T* source) {
  return reinterpret_cast<const Unaligned<Vec<T, N>>*>(source)->value;
}

/// Loads the even elements. The second load starts one element early, so that it does not read past the last lane.
template <class T, int... I>
Vec<T, sizeof...(I)> load_even_lanes(const T* source, Sequence<int, I...> /*lanes*/) {
  constexpr int lane_count = sizeof...(I);
  return __builtin_shufflevector(load<lane_count>(source), load<lane_count>(source + lane_count - 1),
                                 ((2 * I) + (2 * I < lane_count ? 0 : 1))...);
}

template <int N, class T>
Vec<T, N> load_every_other(const T* source) {
  return load_even_lanes(source, Indices<N>());
}

template <class T, int N>
constexpr bool has_masked_words = KILN_VECTOR_BYTES == 32 && sizeof(T) * N >= 16;

/// Converts a mask of narrow lanes to a mask of 32-bit words, for which the processor has masked loads and stores.
template <class T, int N>
struct WordMask {
  using Type = Vec<i32, sizeof(T) * N / 4>;

  Mask<lanes<Type>> full_words;  ///< The words whose lanes are all active.
  Mask<N> remaining_mask;        ///< The active lanes of the other words.

  explicit WordMask(Mask<N> active_mask) {
    const Type is_full = __builtin_bit_cast(Type, active_mask ? Vec<T, N>(-1) : Vec<T, N>(0)) == -1;
    full_words = mask(is_full);
    remaining_mask = active_mask & mask(__builtin_bit_cast(Vec<T, N>, is_full) == T(0));
  }
};

template <int N, class T>
Vec<T, N> load(const T* source, Mask<N> active_mask, Vec<T, N> fill_value) {
  if constexpr (has_masked_access<T>) {
    return __builtin_masked_load(active_mask, source, fill_value);
  } else if constexpr (has_masked_words<T, N>) {
    const WordMask<T, N> word_mask(active_mask);
    const auto loaded_words = __builtin_masked_load(word_mask.full_words, reinterpret_cast<const i32*>(source),
                                                    __builtin_bit_cast(typename WordMask<T, N>::Type, fill_value));
    return gather(source, Strided{0, 1}, word_mask.remaining_mask, __builtin_bit_cast(Vec<T, N>, loaded_words));
  } else {
    return __builtin_reduce_and(active_mask) ? load<N>(source) : gather(source, Strided{0, 1}, active_mask, fill_value);
  }
}

template <int N, class T>
void store(T* destination, Vec<T, N> value) {
  reinterpret_cast<Unaligned<Vec<T, N>>*>(destination)->value = value;
}

template <int N, class T>
void store(T* destination, Vec<T, N> value, Mask<N> active_mask) {
  // On AMD processors before AVX-512, a masked store takes about a dozen cycles.
  if (KILN_VECTOR_BYTES < 64 && __builtin_reduce_and(active_mask)) return store(destination, value);
  if constexpr (has_masked_access<T>) {
    return __builtin_masked_store(active_mask, value, destination);
  } else if constexpr (has_masked_words<T, N>) {
    const WordMask<T, N> word_mask(active_mask);
    __builtin_masked_store(word_mask.full_words, __builtin_bit_cast(typename WordMask<T, N>::Type, value),
                           reinterpret_cast<i32*>(destination));
    active_mask = word_mask.remaining_mask;
  }
  scatter(destination, Strided{0, 1}, value, active_mask);
}

/// Returns the number of elements between `address` and the next cache line boundary.
template <class T>
i64 to_next_line(const T* address) {
  return i64((-reinterpret_cast<u64>(address) % 64) / sizeof(T));
}

/// Stores `value` non-temporally, bypassing the caches. `destination` must be aligned to the vector size.
template <int N, class T>
void stream(T* destination, Vec<T, N> value) {
  __builtin_nontemporal_store(value, reinterpret_cast<Vec<T, N>*>(destination));
}

template <bool is_write, int locality, class T>
void prefetch(const T* address) {
  __builtin_prefetch(address, is_write, locality);
}

}  // namespace kiln
