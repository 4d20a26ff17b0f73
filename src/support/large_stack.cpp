#include "support/large_stack.h"

#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <bit>
#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <utility>

namespace kiln {
namespace {

constexpr std::size_t min_free_bytes = std::size_t{4} << 20;
constexpr std::size_t large_stack_bytes = std::size_t{16} << 20;
constexpr std::size_t guard_bytes = std::size_t{64} << 10;

struct StackBounds {
  std::uintptr_t begin = 0;
  std::size_t bytes = 0;
};

StackBounds query_thread_stack() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* begin = nullptr;
  std::size_t bytes = 0;
  pthread_attr_getstack(&attributes, &begin, &bytes);
  pthread_attr_destroy(&attributes);
  return {std::bit_cast<std::uintptr_t>(begin), bytes};
}

StackBounds& get_current_stack() {
  thread_local StackBounds bounds = query_thread_stack();
  return bounds;
}

using StackMemory = std::unique_ptr<void, decltype([](void* memory) { munmap(memory, large_stack_bytes); })>;

StackMemory allocate_stack() {
  void* memory = mmap(nullptr, large_stack_bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  mprotect(memory, guard_bytes, PROT_NONE);
  return StackMemory(memory);
}

struct PendingCall {
  const std::function<void()>& action;
  std::exception_ptr error;
};

/// `makecontext` passes only `int` arguments.
thread_local PendingCall* pending_call = nullptr;

void run_pending_call() {
  PendingCall& call = *pending_call;
  try {
    call.action();
  } catch (...) {
    call.error = std::current_exception();
  }
}

}  // namespace

bool is_stack_low() {
  const StackBounds& stack = get_current_stack();
  const std::size_t free_bytes = std::bit_cast<std::uintptr_t>(__builtin_frame_address(0)) - stack.begin;
  return free_bytes < min_free_bytes || free_bytes > stack.bytes;
}

void run_on_large_stack(const std::function<void()>& action) {
  // Empty while it is in use, so a nested call allocates another.
  thread_local StackMemory cached_memory;
  StackMemory memory = cached_memory ? std::exchange(cached_memory, nullptr) : allocate_stack();
  ucontext_t caller;
  ucontext_t callee;
  getcontext(&callee);
  callee.uc_stack = {.ss_sp = memory.get(), .ss_size = large_stack_bytes};
  callee.uc_link = &caller;
  makecontext(&callee, run_pending_call, 0);
  PendingCall call{action};
  pending_call = &call;
  const StackBounds caller_stack =
      std::exchange(get_current_stack(), {std::bit_cast<std::uintptr_t>(memory.get()), large_stack_bytes});
  swapcontext(&caller, &callee);
  get_current_stack() = caller_stack;
  cached_memory = std::move(memory);
  if (call.error) std::rethrow_exception(call.error);
}

}  // namespace kiln
