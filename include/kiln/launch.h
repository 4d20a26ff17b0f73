// The inputs of a launch: arguments, grid dimensions and host callbacks.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <variant>

#include "kiln/array.h"
#include "kiln/constant.h"

namespace kiln {

/// One argument of a kernel: an array, or a scalar or other constant.
using Argument = std::variant<Constant, ArrayView>;
/// The arguments of a launch, in parameter order.
using Arguments = std::span<const Argument>;

/// Sizes along the x, y and z axes.
using Extents = std::array<std::int64_t, 3>;

/// The number of blocks along each axis. A kernel that uses threads also needs block dimensions: `Grid(64).of({256})`.
struct Grid {
  Extents blocks;
  std::optional<Extents> threads;  ///< Threads per block.
  std::int64_t shared_bytes = 0;   ///< Dynamic shared memory, for `extern __shared__` or `kiln.shared(None, dtype)`.

  Grid(std::int64_t x = 1, std::int64_t y = 1, std::int64_t z = 1) : blocks{x, y, z} {}

  /// Returns this grid with `block` threads and `dynamic_shared_bytes` of shared memory per block.
  [[nodiscard]] Grid of(const Grid& block, std::int64_t dynamic_shared_bytes = 0) const {
    Grid grid = *this;
    grid.threads = block.blocks;
    grid.shared_bytes = dynamic_shared_bytes;
    return grid;
  }
};

/// Wraps `value`, a struct or a raw address, as an argument of a CUDA C++ kernel.
template <class T>
  requires std::is_trivially_copyable_v<T>
Constant by_value(const T& value) {
  return Opaque{std::is_pointer_v<T> ? "a raw address" : "a struct",
                {reinterpret_cast<const char*>(&value), sizeof(T)}};
}

/// Callbacks from a running kernel to the program that launched it. They are called only on the launching thread.
class Host {
 public:
  virtual ~Host() = default;

  /// Called about every 50 ms. An exception that it throws cancels the kernel and propagates from the launch.
  virtual void poll() {}

  /// Receives the kernel's printed output. The default writes `text` to standard output.
  virtual void write(std::string_view text);

  /// Returns `*host`, or a host with the default callbacks if `host` is null.
  static Host& get_or_default(Host* host) {
    static Host default_host;
    return host != nullptr ? *host : default_host;
  }
};

/// Returns the thread count of a CPU launch: KILN_NUM_THREADS if set, else the minimum of the core count, the cgroup
/// quota and OMP_NUM_THREADS.
int thread_count();

}  // namespace kiln
