#include "runtime/trace.h"

#include <sstream>

namespace kiln::runtime {

void Trace::add(Launch launch) {
  const std::scoped_lock lock(mutex_);
  estimated_size_ += launch.estimate_size();
  launches_.push_back(std::move(launch));
  for (; estimated_size_ > max_events && launches_.size() > 1; launches_.pop_front())
    estimated_size_ -= launches_.front().estimate_size();
}

void Trace::clear() {
  const std::scoped_lock lock(mutex_);
  launches_.clear();
  estimated_size_ = 0;
}

double Trace::count_cycles() const {
  const std::scoped_lock lock(mutex_);
  double total_cycles = 0;
  for (const Launch& launch : launches_) total_cycles += launch.cycles;
  return total_cycles;
}

std::string Trace::format(bool is_svg) const {
  const std::scoped_lock lock(mutex_);
  std::ostringstream out;
  (is_svg ? write_trace_svg : write_trace_json)(launches_, out);
  return std::move(out).str();
}

}  // namespace kiln::runtime
