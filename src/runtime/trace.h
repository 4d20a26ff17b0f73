// The timeline of events in a simulator's pipes, over successive launches.
#pragma once

#include <deque>
#include <filesystem>
#include <mutex>
#include <vector>

#include "support/diagnostic.h"

namespace kiln::runtime {

class Trace {
 public:
  /// The capacity of the trace. The oldest launches are evicted when it is exceeded.
  static constexpr std::size_t max_events = 1 << 20;

  struct Event {
    double start, end;  ///< In cycles.
    std::uint32_t site;
    std::uint16_t core;
    std::uint8_t pipe;
  };

  struct Launch {
    std::vector<std::string> pipes;
    std::vector<std::pair<std::string, SourceLoc>> sites;
    std::vector<Event> events;
    double cycles = 0;

    [[nodiscard]] std::size_t estimate_size() const { return events.size() + (4 * sites.size()) + 16; }
  };

  void add(Launch launch);
  void clear();
  /// Returns the total cycles of the launches that have not been evicted.
  [[nodiscard]] double count_cycles() const;
  /// Returns the trace as SVG if `is_svg`, and otherwise in Chrome's trace format.
  [[nodiscard]] std::string format(bool is_svg) const;
  static bool is_svg_path(const std::filesystem::path& path) {
    return path.extension() == ".svg" || path.extension() == ".SVG";
  }

 private:
  mutable std::mutex mutex_;
  std::deque<Launch> launches_;
  std::size_t estimated_size_ = 0;
};

// These writers lay out `launches` consecutively on one timeline.
void write_trace_json(const std::deque<Trace::Launch>& launches, std::ostream& out);
void write_trace_svg(const std::deque<Trace::Launch>& launches, std::ostream& out);

}  // namespace kiln::runtime
