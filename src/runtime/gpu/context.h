// One GPU, accessed through its primary context, which PyTorch and CuPy also use.
#pragma once

#include "runtime/gpu/architecture.h"
#include "runtime/gpu/driver.h"
#include "runtime/gpu/release_queue.h"
#include "runtime/gpu/reports.h"

namespace kiln::gpu {

/// The legacy default stream, which synchronizes implicitly with the streams that Kiln creates.
inline constexpr Handle default_stream = nullptr;

class Context {
 public:
  /// Returns the context of GPU `ordinal`, which is never destroyed. Throws LaunchError if there is no such GPU.
  static Context& get_instance(int ordinal);
  /// Returns all contexts that `get_instance` has created.
  static std::vector<Context*> get_instances();

  /// Scope guard that makes a context current on this thread.
  class Scope {
   public:
    explicit Scope(const Context& context);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    bool is_pushed_;
  };

  /// Returns how many blocks of `thread_count` threads can be resident, for any thread kernel of the kernel language
  /// that synchronizes its grid. Shared memory use can lower the limit.
  [[nodiscard]] std::int64_t compute_max_resident_blocks(std::int64_t thread_count) const {
    return multiprocessor_count * std::min<std::int64_t>(32 / ((thread_count + 31) / 32), 16);
  }

  /// Allocates `bytes` for an array. May wait for the GPU in order to release deferred resources.
  [[nodiscard]] void* allocate_array(std::int64_t bytes, Host& host);
  /// Frees `memory` without waiting. `is_exported` means that another library may use it on an unknown stream.
  void release_array(void* memory, std::int64_t bytes, bool is_exported) noexcept;
  /// Device memory that is valid for the work enqueued on its stream until the `Workspace` is destroyed.
  using Workspace = std::unique_ptr<void, std::function<void(void*)>>;
  [[nodiscard]] Workspace allocate_workspace(std::int64_t bytes, Handle stream, Host& host);

  /// Runs `release` after a later synchronization of the whole context.
  void defer_release(std::int64_t bytes, ReleaseQueue::Release release) {
    release_queue_.push(bytes, std::move(release));
  }
  /// If many resources are deferred, waits for the GPU and releases them.
  void limit_deferred_releases(Host& host);

  // Both copies are ordered after the work on the default stream, and are complete when they return.
  void upload(void* destination, const void* source, std::int64_t bytes, Host& host);
  void download(void* destination, void* source, std::int64_t bytes, Host& host);

  /// Makes later work on `stream` wait for the work that is currently enqueued on `earlier_stream`.
  void order_streams(Handle earlier_stream, Handle stream) const;
  [[nodiscard]] bool is_capturing(Handle stream) const;

  // These functions wait, then write the kernels' output to `host`, and throw KernelError if a kernel has failed.
  void synchronize(Host& host);
  void wait_for_stream(Handle stream, Host& host);
  void wait_for_event(Handle event, Host& host);

  /// Runs `action` in the context and in the relaxed capture mode. Ignores the driver's errors.
  void run_cleanup(const std::function<void()>& action) const noexcept;

  const int ordinal;
  Architecture architecture;
  int multiprocessor_count = 0;
  ReportReader reports;

 private:
  explicit Context(int device_ordinal);

  /// Returns null if the GPU has too little memory.
  [[nodiscard]] void* try_allocate(std::int64_t bytes, Handle stream) const;
  [[nodiscard]] void* allocate(std::int64_t bytes, Handle stream, Host& host);
  void defer_free(void* memory, std::int64_t bytes);

  // Unlike the driver's own waits, these can be interrupted by `host`.
  void poll_until_complete(const DriverFunction<Handle>& query, Handle object, Host& host) const;
  void wait_until_idle(Host& host) const;
  /// Waits for the whole context, then releases the resources that were deferred before the call.
  void release_deferred(Host& host);

  Handle context_ = nullptr;
  Handle pool_ = nullptr;  ///< Null on a GPU without memory pools, such as a virtual one.
  ReleaseQueue release_queue_;
};

}  // namespace kiln::gpu
