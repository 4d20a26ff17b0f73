// A module of machine code that is loaded on a GPU, and its kernels.
#pragma once

#include "runtime/gpu/context.h"

namespace kiln::gpu {

class LoadedModule {
 public:
  LoadedModule(Context& owner, const std::string& image, ReportReader::Source reports, Host& host);
  /// Does not wait: the code is unloaded after a later synchronization, unless a graph has captured it.
  ~LoadedModule();
  LoadedModule(const LoadedModule&) = delete;
  LoadedModule& operator=(const LoadedModule&) = delete;

  /// Returns the device address of the global variable `symbol`, or null if the module has none.
  [[nodiscard]] void* find_variable(const std::string& symbol) const;

  /// Returns whether the code has a check that can fail and does not already trap.
  [[nodiscard]] bool has_trapping_copy() const { return trapping_source_.traps; }
  /// Returns a copy of the module in which a failed check traps. The first call loads it.
  std::shared_ptr<LoadedModule> get_trapping_copy(Host& host);

  Context& context;

 private:
  friend class LoadedFunction;

  void defer_unload();

  Handle module_ = nullptr;
  std::int64_t reporter_id_ = 0, image_bytes_;
  mutable std::atomic<bool> is_captured_;

  std::string trapping_image_;
  ReportReader::Source trapping_source_;
  std::shared_ptr<LoadedModule> trapping_copy_;
};

class LoadedFunction {
 public:
  /// `module` must outlive this.
  LoadedFunction(const LoadedModule& module, const std::string& symbol, std::string name);

  /// Returns how many blocks with the extents and shared memory of `grid` can be resident at once.
  [[nodiscard]] std::int64_t compute_max_resident_blocks(const Grid& grid) const;
  /// Enqueues the kernel on `stream`. Throws LaunchError if the block of `grid` exceeds the function's limits.
  void launch(const Grid& grid, void** parameters, Handle stream, bool is_cooperative, Host& host) const;

 private:
  void check_limits(const Grid& grid) const;

  const LoadedModule& module_;
  std::string name_;
  Handle function_ = nullptr;
  int max_threads_ = 0, static_shared_bytes_ = 0;
};

}  // namespace kiln::gpu
