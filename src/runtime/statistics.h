// A device's performance counters, accumulated since it was created or cleared.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "runtime/trace.h"

namespace kiln::runtime {

class Statistics {
 public:
  void add(const std::string& name, std::int64_t amount) {
    const std::scoped_lock lock(mutex_);
    values_[name] += amount;
  }

  /// Raises the counter `name` to at least `value`.
  void update_max(const std::string& name, std::int64_t value) {
    const std::scoped_lock lock(mutex_);
    values_[name] = std::max(values_[name], value);
  }

  [[nodiscard]] std::map<std::string, std::int64_t> values() const {
    const std::scoped_lock lock(mutex_);
    return values_;
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    for (auto& [name, value] : values_) value = 0;
    trace.clear();
  }

  Trace trace;
  int max_reports = 1;  ///< The number of races that the checker collects in one launch before it stops.

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::int64_t> values_;
};

}  // namespace kiln::runtime
