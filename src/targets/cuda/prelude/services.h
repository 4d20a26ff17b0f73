// The services that a kernel requests from the host: printing, error reports and heap arrays.
#pragma once

#include "prelude/core.h"

#ifdef __KILN__

extern "C" {
/// The index of this unit's first site. The linker numbers the sites of all units consecutively.
extern __device__ const int __kiln_first_site;
__device__ void kiln_report(int site, const i64* values);
[[noreturn]] __device__ void kiln_fail(int site, const i64* values);
}

namespace kiln {

template <class... Words>
void append_to_log(int site, Words... words) {
  const i64 values[] = {words..., 0};
  kiln_report(__kiln_first_site + site, values);
}

template <class... Words>
[[noreturn]] void stop_with_error(int site, Words... words) {
  const i64 values[] = {words..., 0};
  kiln_fail(__kiln_first_site + site, values);
}

template <class T>
i64 keep(const T* elements, i64 /*count*/) {
  return to_word(elements);
}

}  // namespace kiln

#else

#include "runtime/gpu/reports_abi.h"

extern "C" {
#if KILN_DEFINES_REPORTER
__device__ kiln::abi::Reporter kiln_reporter;
#else
extern __device__ kiln::abi::Reporter kiln_reporter;
#endif
}

namespace kiln {

/// Ends this thread without a trap, which would leave the context unusable.
[[noreturn]] inline void exit_thread() {
  asm volatile("exit;");
  __builtin_unreachable();
}

inline bool has_error() {
  return kiln_reporter.reports != nullptr && *static_cast<volatile u32*>(&kiln_reporter.reports->has_error) != 0;
}

template <class... Words>
void write_words(i64* destination, Words... words) {
  ((*destination++ = words), ...);
}

/// Writes the header of a record that has `count` values, followed by `words`, which are the first of them.
template <class... Words>
void write_record(i64* record, i64 module, int site, i64 count, Words... words) {
  write_words(record, module, KILN_FIRST_SITE + site, blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y,
              threadIdx.z, count, words...);
}

/// Reserves space in the log for a record with `count` values. Returns null if the log is full.
inline i64* reserve_record(i64 count) {
  abi::Reports& reports = *kiln_reporter.reports;
  const u64 start = atomicAdd(&reports.used, static_cast<unsigned long long>(abi::RecordValues + count));
  return start + abi::RecordValues + count <= abi::Reports::log_words ? reports.log + start : nullptr;
}

template <class... Words>
__noinline__ void append_to_log(int site, Words... words) {
  if (i64* record = reserve_record(sizeof...(words)))
    write_record(record, kiln_reporter.module, site, sizeof...(words), words...);
}

inline u64 get_nanoseconds() {
  u64 time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

/// Traps once the host has printed the first failing thread's error, or after a timeout.
template <class... Words>
void report_and_trap(int site, Words... words) {
  constexpr u64 timeout_nanoseconds = 2'000'000'000;
  abi::Reports& reports = *kiln_reporter.reports;
  volatile abi::Reports& handshake = reports;
  if (handshake.trap_claimed == 0 && atomicExch(reinterpret_cast<unsigned long long*>(&reports.trap_claimed), 1) == 0) {
    write_record(reports.trap, kiln_reporter.module, site, sizeof...(words), words...);
    __threadfence_system();
    handshake.trap_recorded = 1;
    __threadfence_system();
  }
  for (const u64 start = get_nanoseconds();
       handshake.trap_printed == 0 && get_nanoseconds() - start < timeout_nanoseconds;)
    __nanosleep(1'000'000);
  __trap();
}

template <class... Words>
__noinline__ void record_error(int site, Words... words) {
  static_assert(abi::RecordValues + sizeof...(words) <= abi::Reports::max_error_words);
  abi::Reports& reports = *kiln_reporter.reports;
  if (kiln_reporter.traps != 0) {
    report_and_trap(site, words...);
  } else if (!has_error() && atomicExch(&reports.has_error, 1U) == 0) {
    write_record(reports.error, kiln_reporter.module, site, sizeof...(words), words...);
  }
}

template <class... Words>
[[noreturn]] void stop_with_error(int site, Words... words) {
  record_error(site, words...);
  exit_thread();
}

/// Copies a tile to the log for the host to read, and returns its address. If the tile does not fit, neither does its
/// record.
template <class T>
i64 keep(const T* elements, i64 count) {
  const i64 word_count = ((count * i64{sizeof(T)}) + 7) / 8;
  i64* record = reserve_record(word_count);
  if (record == nullptr) return 0;
  write_record(record, 0, 0, word_count);
  for (i64 i = 0; i < count; ++i) reinterpret_cast<T*>(record + abi::RecordValues)[i] = elements[i];
  return to_word(record + abi::RecordValues);
}

}  // namespace kiln

#endif

namespace kiln {

template <class... Values>
void print(int site, Values... values) {
  append_to_log(site, to_word(values)...);
}

template <class... Values>
[[noreturn]] void fail(int site, Values... values) {
  stop_with_error(site, to_word(values)...);
}

/// Calls `clean_up` and then fails, since a failing thread does not unwind. `values` are copied before their memory
/// is freed.
template <class Cleanup, class... Values>
[[noreturn]] void clean_up_and_fail(Cleanup clean_up, int site, Values... values) {
  clean_up();
  fail(site, values...);
}

/// A thread's array on the device heap. `elements` is null if the allocation fails.
template <class T>
struct Heap {
  explicit Heap(i64 count) : elements(count >> 40 == 0 ? static_cast<T*>(malloc((count + 1) * sizeof(T))) : nullptr) {}
  ~Heap() { release(); }
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;

  void release() const { free(elements); }

  T* elements;
};

}  // namespace kiln
