// Calls into the runtime.
#pragma once

#include "prelude/core.h"

namespace kiln {

/// Runs `count` iterations in parallel. `body(first, last, worker)` runs the iterations in [first, last).
template <class Body>
bool parallel_for(Worker* worker, i64 count, i64 work, const Body& body) {
  const abi::Task task = [](const void* closure, i64 first, i64 last, Worker* task_worker) {
    // A local copy of the closure can stay in registers, since no store can alias it.
    const Body local_body = *static_cast<const Body*>(closure);
    return local_body(first, last, task_worker);
  };
  return worker->services->parallel_for(worker, task, &body, count, work);
}

template <class T>
T* get_scratch(Worker* worker, int slot, i64 count) {
  return static_cast<T*>(worker->services->scratch(worker, slot, count, sizeof(T)));
}

template <class T>
T from_word(const i64& word) {
  T value;
  __builtin_memcpy(&value, &word, sizeof(T));
  return value;
}

template <class... Values>
[[gnu::noinline, gnu::cold]] bool report(Worker* worker, int site, Values... values) {
  const i64 words[] = {to_word(values)..., 0};
  return worker->services->report(worker, site, words);
}

/// Counts cycles, so that a long loop periodically polls the runtime for cancellation.
class PollCounter {
 public:
  template <class Host>
  bool consume_cycles(Host* worker, i64 cycles) {
    remaining_cycles_ -= cycles;
    if (remaining_cycles_ >= 0) [[likely]]
      return true;
    remaining_cycles_ = poll_interval_cycles;
    return worker->services->poll(worker);
  }

 private:
  static constexpr i64 poll_interval_cycles = i64{1} << 22;
  i64 remaining_cycles_ = poll_interval_cycles;
};

}  // namespace kiln
