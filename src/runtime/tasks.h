#pragma once

#include <functional>

#include "kiln/launch.h"

namespace kiln::runtime {

/// Runs `task` in parallel for each index in [0, `count`), and rethrows the exception of the lowest failing index. On
/// pool threads, the task's `Host` discards output, and its `poll` only cancels the task after an earlier failure.
void run_tasks(std::int64_t count, Host& host, const std::function<void(std::int64_t, Host&)>& task);

}  // namespace kiln::runtime
