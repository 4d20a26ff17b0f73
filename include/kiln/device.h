// Devices, streams and events, which control where and in what order kernels run. All are cheap to copy.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kiln/launch.h"

namespace kiln {

class Target;
class Stream;

namespace runtime {
class Statistics;
}

// A method that waits for a GPU then passes the kernels' printed output to `host`, and throws KernelError if a kernel
// has failed.

/// A processor or simulator that runs kernels.
class Device {
 public:
  /// Opens the device `name`: "cpu" or a level such as "x86-64-v3"; "cuda" or "cuda:1"; "cuda-sim"; a GPU architecture
  /// such as "sm_80", which is simulated and compiled for; "npu-sim"; "vta-sim"; or "interpreter", the slow reference
  /// implementation. Throws LaunchError for any other name. If `check` is true (the default comes from KILN_CHECK), CPU
  /// launches run slowly and report data races and out-of-bounds accesses. `machine` is a JSON description of an NPU.
  /// The checker of thread kernels stops after `max_reports` races (the default comes from KILN_CHECK_REPORTS, or is
  /// 1).
  explicit Device(std::string_view name, std::optional<bool> check = std::nullopt,
                  const std::optional<std::filesystem::path>& machine = std::nullopt,
                  std::optional<int> max_reports = std::nullopt);

  /// Wraps an existing `target`. For internal use.
  explicit Device(const Target& target);

  /// Returns the GPUs of this machine. The list is empty if no driver is installed.
  static std::vector<Device> list_gpus();
  /// Returns the device of this thread's innermost `enter`, else the one that KILN_DEVICE names, else "cpu".
  static Device current();
  /// Like `current`, but returns nullopt instead of defaulting to "cpu".
  static std::optional<Device> get_selected();
  /// Returns the device whose memory holds `array`.
  static Device from_array(const ArrayView& array);

  /// Makes this the current device of the calling thread until the matching `exit`. See also `DeviceScope`.
  void enter() const;
  /// Restores the device that was current before the last `enter`.
  static void exit();

  /// Returns the device's name, such as "cpu".
  [[nodiscard]] std::string_view name() const;
  /// Returns whether launches are checked for data races and out-of-bounds accesses.
  [[nodiscard]] bool is_checking() const;

  /// Returns a simulator's counters, by name, summed over the launches made through this object.
  [[nodiscard]] std::map<std::string, std::int64_t> stats() const;
  /// Resets the counters and discards the trace.
  void clear_stats() const;
  /// Writes an accelerator's timeline of those launches to `path`: SVG if it ends in ".svg", else JSON for Perfetto.
  void save_trace(const std::filesystem::path& path) const;

  /// Creates a stream on this device.
  [[nodiscard]] Stream create_stream() const;
  /// Wraps the `CUstream` `handle` without taking ownership. `handle` must outlive the result.
  [[nodiscard]] Stream borrow_stream(void* handle) const;
  /// Waits for all work launched on this device.
  void synchronize(Host* host = nullptr) const;

  /// Accessors for internal use.
  [[nodiscard]] const Target& target() const { return *target_; }
  [[nodiscard]] runtime::Statistics& statistics() const { return *statistics_; }

 private:
  const Target* target_;
  std::shared_ptr<runtime::Statistics> statistics_;
};

/// The settings from which another process can create an equivalent device.
struct DeviceSettings {
  std::string name;
  std::optional<bool> check;
  std::string machine;

  static DeviceSettings from_device(const Device& device);
  /// Creates the device. An error in `machine` is reported in the file `machine_file`.
  [[nodiscard]] Device make_device(std::string_view machine_file = "<kernel>") const;
};

/// Returns the trace that `Device::save_trace` writes. Throws LaunchError unless `device` records one.
std::string format_trace(const Device& device, bool as_svg);

/// Returns the host processor's name, instruction-set level, thread count and vector width, for display.
std::string describe_host_cpu();

/// A marker in a stream that completes when the work launched before it has finished. `Stream::record` creates it.
class Event {
 public:
  struct State;
  explicit Event(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  /// Waits for this event to complete.
  void synchronize(Host* host = nullptr) const;
  /// Waits for both events, and returns the time from `start_event` to this one.
  [[nodiscard]] double seconds_since(const Event& start_event, Host* host = nullptr) const;

 private:
  friend class Stream;
  std::shared_ptr<const State> state_;
};

/// A queue of launches that run in order and may overlap those of other streams. Only GPU streams are asynchronous.
class Stream {
 public:
  struct State;
  explicit Stream(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  /// Makes this stream and its device current for the calling thread until the matching `exit`. See `StreamScope`.
  void enter() const;
  /// Restores the stream and device that were current before `enter`.
  void exit() const;

  /// Waits for all work launched on this stream.
  void synchronize(Host* host = nullptr) const;
  /// Returns an event that completes after the work launched on this stream so far.
  [[nodiscard]] Event record() const;
  /// Makes later launches on this stream wait for `event`.
  void wait(const Event& event) const;

  /// Returns the device that this stream belongs to.
  [[nodiscard]] const Device& device() const;
  /// Returns the `CUstream`, or null if there is none.
  [[nodiscard]] void* handle() const;

 private:
  std::shared_ptr<const State> state_;
};

/// Makes a device or stream current for the lifetime of this object, as in `const kiln::DeviceScope scope(device);`.
template <class Context>
class ContextGuard {
 public:
  explicit ContextGuard(Context context) : context_(std::move(context)) { context_.enter(); }
  ~ContextGuard() { context_.exit(); }
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;

 private:
  Context context_;
};

using DeviceScope = ContextGuard<Device>;
using StreamScope = ContextGuard<Stream>;

}  // namespace kiln
