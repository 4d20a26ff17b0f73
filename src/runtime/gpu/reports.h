// Reads the errors and printed output that GPU kernels record in the buffer of runtime/gpu/reports_abi.h.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>

#include "kiln/launch.h"
#include "runtime/gpu/reports_abi.h"
#include "runtime/site.h"

namespace kiln::gpu {

class ReportReader {
 public:
  struct Source {
    std::vector<runtime::Site> sites;
    int cluster_size = 1;
    bool has_threads = false;       ///< Whether the source kernel is written in terms of threads.
    bool has_block_indices = true;  ///< False if the hardware's block indices differ from the source kernel's.
    bool traps = false;             ///< Whether a failed check traps, which invalidates the context.
  };

  /// Registers a module that is being loaded, and returns its `kiln_reporter`. The GPU's context must be current.
  abi::Reporter register_module(Source source);
  /// Unregisters `module`. Its records stay readable until the next `deliver_reports`.
  void unregister_module(std::int64_t module);

  /// Returns whether a kernel has recorded an error or output. It is safe to call while kernels run.
  [[nodiscard]] bool has_pending_reports() const;
  /// Writes pending output to `host`, and throws KernelError for a recorded error. `wait` must wait for all kernels.
  void deliver_reports(Host& host, const std::function<void()>& wait);

  /// Held in shared mode during the launch of a kernel that can report.
  std::shared_mutex launch_mutex;

 private:
  [[nodiscard]] std::string format_record(const abi::Word* record) const;
  [[nodiscard]] Diagnostic describe_error(const abi::Word* record) const;
  /// Waits for a kernel to record a trap, prints its error, and lets it proceed. Runs on a thread of its own.
  void monitor_traps();

  std::atomic<abi::Reports*> reports_;
  bool has_trap_monitor_ = false;
  /// Guards changes to `sources_`, together with `launch_mutex`. The trap monitor takes only this mutex, since a thread
  /// that holds `launch_mutex` may be waiting for the kernel that is about to trap.
  std::mutex sources_mutex_;
  std::map<std::int64_t, Source> sources_;
  std::vector<std::int64_t> unregistered_modules_;
  std::int64_t last_module_id_ = 0;
};

}  // namespace kiln::gpu
