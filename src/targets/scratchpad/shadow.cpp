#include "targets/scratchpad/shadow.h"

#include <utility>

namespace kiln::scratchpad {

ShadowMemory::IntervalMap::iterator ShadowMemory::split_at(IntervalMap& intervals, std::int64_t address) {
  const auto it = intervals.lower_bound(address);
  if (it == intervals.begin() || std::prev(it)->second.end <= address) return it;
  Interval& lower_part = std::prev(it)->second;
  const Interval upper_part = lower_part;
  lower_part.end = address;
  return intervals.emplace_hint(it, address, upper_part);
}

void ShadowMemory::record_access(const MemoryAccess& access, int pipe, std::uint32_t instruction_number,
                                 VectorClock& conflicts) {
  if (access.begin >= access.end) return;
  if (access.memory_index >= std::ssize(memories_)) memories_.resize(access.memory_index + 1);
  IntervalMap& intervals = memories_[access.memory_index];
  const auto end_it = split_at(intervals, access.end);
  auto it = split_at(intervals, access.begin);
  for (std::int64_t address = access.begin; address < access.end; address = it++->second.end) {
    if (it == end_it || it->first > address)
      it = intervals.emplace_hint(it, address, Interval{it == end_it ? access.end : it->first});
    Interval& interval = it->second;
    join_clocks(conflicts, interval.last_write);
    if (access.is_write) {
      join_clocks(conflicts, std::exchange(interval.last_reads, {}));
      interval.last_write = {};
    }
    (access.is_write ? interval.last_write : interval.last_reads)[pipe] = instruction_number;
    if (it == intervals.begin()) continue;
    Interval& previous_interval = std::prev(it)->second;
    if (previous_interval.end != address || previous_interval.last_write != interval.last_write ||
        previous_interval.last_reads != interval.last_reads)
      continue;
    previous_interval.end = interval.end;
    it = std::prev(intervals.erase(it));
  }
}

}  // namespace kiln::scratchpad
