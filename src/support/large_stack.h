// The compiler and compiled kernels need megabytes of stack, which the calling thread may not have. An entry point
// therefore wraps its body in `ensure_sufficient_stack`.
#pragma once

#include <functional>
#include <optional>
#include <type_traits>

namespace kiln {

/// Returns whether little stack space remains. Also true on a stack of unknown size, such as a coroutine's.
bool is_stack_low();

/// Runs `action` on the calling thread, so thread-local state and locks stay valid. Exceptions propagate.
void run_on_large_stack(const std::function<void()>& action);

template <class Action>
[[gnu::noinline]] auto call_on_large_stack(const Action& action) {
  if constexpr (std::is_void_v<decltype(action())>) {
    run_on_large_stack(std::cref(action));
  } else {
    std::optional<decltype(action())> result;
    run_on_large_stack([&] { result.emplace(action()); });
    return *std::move(result);
  }
}

/// Returns `action()`, which runs on a large stack if little space remains on the current one.
template <class Action>
auto ensure_sufficient_stack(const Action& action) {
  return is_stack_low() ? call_on_large_stack(action) : action();
}

}  // namespace kiln
