// Measures memory bandwidth with two parallel copy implementations. Both arrays must be cache-line aligned.
#include <cstdint>
#include <cstring>

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace {

template <class Copy>
void copy_in_parallel(const char* source, char* destination, std::int64_t bytes, std::int64_t core_count, Copy copy) {
  const std::int64_t bytes_per_core = bytes / core_count / 64 * 64;
#pragma omp parallel for
  for (std::int64_t core = 0; core < core_count; ++core) {
    copy(destination + (core * bytes_per_core), source + (core * bytes_per_core),
         core + 1 == core_count ? bytes - (core * bytes_per_core) : bytes_per_core);
  }
}

void copy_non_temporal(char* destination, const char* source, std::int64_t bytes) {
  std::int64_t offset = 0;
#ifdef __AVX2__
  for (; offset + 32 <= bytes; offset += 32) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(destination + offset),
                        _mm256_load_si256(reinterpret_cast<const __m256i*>(source + offset)));
  }
  _mm_sfence();
#endif
  std::memcpy(destination + offset, source + offset, bytes - offset);
}

}  // namespace

extern "C" void copy_with_memcpy(const char* source, char* destination, std::int64_t bytes, std::int64_t core_count) {
  copy_in_parallel(source, destination, bytes, core_count, std::memcpy);
}
extern "C" void copy_with_streaming_stores(const char* source, char* destination, std::int64_t bytes,
                                           std::int64_t core_count) {
  copy_in_parallel(source, destination, bytes, core_count, copy_non_temporal);
}
