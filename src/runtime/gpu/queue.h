// CUDA streams: each thread's stack of current streams, and the choice of stream for a launch.
#pragma once

#include "runtime/gpu/context.h"

namespace kiln::gpu {

/// A CUDA stream, either created by Kiln or borrowed from another library.
struct Queue {
  explicit Queue(Context& owner);
  Queue(Context& owner, Handle borrowed_handle) : context(owner), handle(borrowed_handle) {}
  ~Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  Context& context;
  Handle handle = nullptr;
  bool is_owned = false;
};

/// Returns this thread's stack of current streams. A launch uses the topmost one that is on its GPU.
std::vector<std::shared_ptr<const Queue>>& get_queue_stack();

/// Selects the stream for a launch: the current stream if there is one, otherwise that of the arrays. The launch is
/// ordered after the pending work on every array's stream.
class LaunchOrder {
 public:
  LaunchOrder(Context& context, Arguments arguments);

  [[nodiscard]] Handle stream() const { return stream_; }
  /// Makes the arrays' streams wait for the launch, unless the caller selected a stream that Kiln owns.
  void order_array_streams() const;

 private:
  Context& context_;
  Handle stream_ = default_stream;
  bool is_owned_ = false;
  std::vector<Handle> other_streams_;
};

}  // namespace kiln::gpu
