#pragma once

#include <chrono>

namespace kiln {

/// The time between calls of `Host::poll` during a launch or a wait, which bounds the latency of Ctrl-C.
inline constexpr std::chrono::milliseconds host_poll_interval{50};

}  // namespace kiln
