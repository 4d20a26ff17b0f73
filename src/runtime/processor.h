// Processor-specific primitives: the floating-point mode, spin-loop hints and store fences.
#pragma once

#include <atomic>
#include <cfenv>
#include <cstddef>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace kiln::runtime {

inline constexpr std::size_t cache_line_bytes = 64;

/// Scope guard that makes this thread round to nearest, keep subnormals and mask floating-point traps.
class DefaultFloatMode {
 public:
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

#ifdef __x86_64__
  DefaultFloatMode() {
    if (is_saved_mode_nondefault()) _mm_setcsr(_MM_MASK_MASK);
  }
  ~DefaultFloatMode() {
    if (is_saved_mode_nondefault()) _mm_setcsr(saved_mode_);
  }

 private:
  [[nodiscard]] bool is_saved_mode_nondefault() const {
    return (saved_mode_ & ~unsigned{_MM_EXCEPT_MASK}) != _MM_MASK_MASK;
  }
  unsigned saved_mode_ = _mm_getcsr();
#else
  DefaultFloatMode() {
    std::fegetenv(&saved_mode_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&saved_mode_); }

 private:
  std::fenv_t saved_mode_;
#endif
};

/// Hints to the processor that the caller is in a spin loop.
inline void pause_cpu() {
#ifdef __x86_64__
  _mm_pause();
#endif
}

/// Orders earlier non-temporal stores before all later stores.
inline void fence_streaming_stores() {
#ifdef __x86_64__
  _mm_sfence();
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

}  // namespace kiln::runtime
