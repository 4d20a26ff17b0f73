#include "runtime/check/thread_order.h"

#include <algorithm>

#include "runtime/lane_mask.h"

namespace kiln::runtime {
namespace {

using Times = std::vector<ThreadOrder::Time>;

void extend_times(Times& times, std::size_t size) { times.resize(std::max(times.size(), size)); }

void join_times(Times& times, const Times& other_times) {
  extend_times(times, other_times.size());
  std::ranges::transform(other_times, times, times.begin(), std::ranges::max);
}

}  // namespace

void ThreadOrder::Clock::join(const Clock& other) {
  join_times(visible, other.visible);
  join_times(fenced, other.fenced);
}

AccessRecord ThreadOrder::begin_access(unsigned thread, int site, Time operation) {
  thread_ = thread;
  const std::uint64_t agent = operation != 0 ? in_flight : issuing_thread;
  return {static_cast<std::uint64_t>(block_) << 30 | agent << 10 | thread, operation != 0 ? operation : time_,
          static_cast<std::uint64_t>(site)};
}

void ThreadOrder::complete_access(AccessRecord& record, Time operation, Agent agent) const {
  if (get_agent(record) != in_flight || record.time != operation) return;
  record.thread_id ^= std::uint64_t{in_flight ^ agent} << 10;
  record.time = time_;
}

bool ThreadOrder::is_covered(const AccessRecord& record, Times Clock::* times) const {
  const Clock* clock = block_clocks_->threads.empty() ? nullptr : block_clocks_->threads[thread_].get();
  if (clock == nullptr) return false;
  const std::size_t rank = std::ranges::find(cluster_blocks_, get_block(record)) - cluster_blocks_.begin();
  const std::size_t index = get_agent(record) == issuing_thread
                                ? (rank * thread_count_) + get_thread(record)
                                : (cluster_blocks_.size() * thread_count_) + get_agent(record);
  return rank < cluster_blocks_.size() && index < (clock->*times).size() && record.time < (clock->*times)[index];
}

bool ThreadOrder::happens_before(const AccessRecord& earlier_access) const {
  const Agent agent = get_agent(earlier_access);
  if (agent == issuing_thread && get_block(earlier_access) == block_ &&
      (get_thread(earlier_access) == thread_ || earlier_access.time < block_clocks_->barrier_time))
    return true;
  if (agent == in_flight) return false;
  if (earlier_access.time < grid_barrier_time_ || is_covered(earlier_access, &Clock::visible)) return true;
  if (agent != issuing_thread && get_block(earlier_access) == block_) return false;
  const auto releases = release_times_.find(get_block(earlier_access));
  if (releases == release_times_.end()) return false;
  const auto next_release = std::ranges::upper_bound(releases->second, Time{earlier_access.time});
  return next_release != releases->second.end() && *next_release <= block_clocks_->acquire_time;
}

bool ThreadOrder::is_proxy_fenced(const AccessRecord& earlier_write) const {
  return is_covered(earlier_write, &Clock::fenced);
}

void ThreadOrder::add_own_accesses(Lanes lanes, Times& times) {
  extend_times(times, (rank_ + 1) * thread_count_);
  const std::span block_times = std::span(times).subspan(rank_ * thread_count_, thread_count_);
  for (Time& time : block_times) time = std::max(time, block_clocks_->barrier_time);
  ++time_;
  for (const int lane : LaneMask{lanes.mask}) block_times[lanes.first_thread + lane] = time_;
}

void ThreadOrder::update_clocks(Lanes lanes, const std::function<void(Clock&)>& update) {
  auto& clocks = block_clocks_->threads;
  clocks.resize(thread_count_);
  std::shared_ptr<const Clock> old_clock;
  std::shared_ptr<Clock> new_clock;
  for (const int lane : LaneMask{lanes.mask}) {
    auto& clock = clocks[lanes.first_thread + lane];
    if (!new_clock || clock != old_clock) {
      old_clock = clock;
      new_clock = clock ? std::make_shared<Clock>(*clock) : std::make_shared<Clock>();
      update(*new_clock);
    }
    clock = new_clock;
  }
}

void ThreadOrder::release(Lanes lanes, Clock& clock) {
  const Clock* previous_clock = nullptr;
  for (const int lane : LaneMask{block_clocks_->threads.empty() ? 0 : lanes.mask}) {
    const Clock* lane_clock = block_clocks_->threads[lanes.first_thread + lane].get();
    if (lane_clock != nullptr && lane_clock != previous_clock) clock.join(*lane_clock);
    previous_clock = lane_clock;
  }
  add_own_accesses(lanes, clock.visible);
}

void ThreadOrder::release(Agent agent, Clock& clock) {
  const std::size_t index = (cluster_blocks_.size() * thread_count_) + agent;
  extend_times(clock.visible, index + 1);
  clock.visible[index] = ++time_;
}

void ThreadOrder::acquire(Lanes lanes, const Clock& clock) {
  update_clocks(lanes, [&](Clock& lane_clock) { lane_clock.join(clock); });
}

void ThreadOrder::record_proxy_fence(Lanes lanes) {
  update_clocks(lanes, [&](Clock& clock) {
    join_times(clock.fenced, clock.visible);
    add_own_accesses(lanes, clock.fenced);
  });
}

void ThreadOrder::sync_block() {
  block_clocks_->barrier_time = ++time_;
  auto& clocks = block_clocks_->threads;
  if (std::ranges::adjacent_find(clocks, std::not_equal_to()) == clocks.end()) return;
  const auto joined_clock = std::make_shared<Clock>();
  for (std::size_t thread = 0; thread < clocks.size(); ++thread) {
    if (clocks[thread] && (thread == 0 || clocks[thread] != clocks[thread - 1])) joined_clock->join(*clocks[thread]);
  }
  std::ranges::fill(clocks, joined_clock);
}

void ThreadOrder::sync_warp(Lanes lanes) {
  const auto clock = std::make_shared<Clock>();
  release(lanes, *clock);
  block_clocks_->threads.resize(thread_count_);
  for (const int lane : LaneMask{lanes.mask}) block_clocks_->threads[lanes.first_thread + lane] = clock;
}

void ThreadOrder::record_atomic_write() {
  if (block_clocks_->has_fenced) release_times_[block_].push_back(++time_);
}

}  // namespace kiln::runtime
