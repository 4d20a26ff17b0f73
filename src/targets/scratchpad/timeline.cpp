// An instruction starts once it has been issued, its pipe is free and its flags are set. Global memory serves transfers
// in the order in which they start, so each core is simulated only up to its next pending transfers.
#include "targets/scratchpad/timeline.h"

#include <queue>

namespace kiln::scratchpad {
namespace {

constexpr double unknown_time = -1;

struct CoreState {
  std::vector<double> issue_times, end_times;
  VectorClock next_indices{};
  std::array<VectorClock, max_pipes> consumed_flags{};
  std::array<double, max_pipes> free_times{},
      busy_cycles{};  ///< A pipe with a pending transfer is free at `unknown_time`.
};

class TimingModel {
 public:
  TimingModel(const Machine& machine, std::span<const InstructionStream> streams)
      : machine_(machine), streams_(streams) {
    for (const InstructionStream& stream : streams)
      cores_.push_back({.end_times = std::vector(stream.steps.size(), unknown_time)});
  }

  Timeline simulate_streams() {
    for (int core_index = 0; core_index < std::ssize(cores_); ++core_index) advance_core(core_index);
    for (double memory_free_time = 0; !transfers_.empty();) {
      const auto [start, core_index, step_index] = transfers_.top();
      transfers_.pop();
      const Step& step = streams_[core_index].steps[step_index];
      memory_free_time = std::max(memory_free_time, start) + (step.global_bytes / machine_.global_bytes_per_cycle);
      finish_step(core_index, step_index, start,
                  std::max(start + step.cycles, memory_free_time + machine_.pipes[step.pipe].latency));
      advance_core(core_index);
    }
    for (const CoreState& core : cores_) {
      for (int pipe = 0; pipe < max_pipes; ++pipe)
        result_.busy_cycles[pipe] = std::max(result_.busy_cycles[pipe], core.busy_cycles[pipe]);
    }
    return std::move(result_);
  }

 private:
  void finish_step(int core_index, std::uint32_t step_index, double start, double end) {
    CoreState& core = cores_[core_index];
    const Step& step = streams_[core_index].steps[step_index];
    core.free_times[step.pipe] = core.end_times[step_index] = end;
    core.busy_cycles[step.pipe] += end - start;
    result_.trace.cycles = std::max(result_.trace.cycles, end);
    if (end > start && result_.trace.events.size() < runtime::Trace::max_events)
      result_.trace.events.push_back({start, end, step.site_index, static_cast<std::uint16_t>(core_index), step.pipe});
  }

  /// Starts a step at or after `earliest_time`. Returns false if a flag that it waits for has no known time yet.
  bool try_start_step(int core_index, std::uint32_t step_index, double earliest_time) {
    CoreState& core = cores_[core_index];
    const InstructionStream& stream = streams_[core_index];
    const Step& step = stream.steps[step_index];
    VectorClock consumed_flags = core.consumed_flags[step.pipe];
    for (int other_pipe = 0; other_pipe < max_pipes; ++other_pipe) {
      const double flag_time = step.is_waiting_for(other_pipe)
                                   ? core.end_times[stream.flags[other_pipe][step.pipe][consumed_flags[other_pipe]++]]
                                   : 0;
      if (flag_time == unknown_time) return false;
      earliest_time = std::max(earliest_time, flag_time);
    }
    core.consumed_flags[step.pipe] = consumed_flags;
    if (step.global_bytes == 0)
      return finish_step(core_index, step_index, earliest_time, earliest_time + step.cycles), true;
    core.free_times[step.pipe] = unknown_time;
    transfers_.emplace(earliest_time, core_index, step_index);
    return true;
  }

  bool try_issue_step(int core_index) {
    CoreState& core = cores_[core_index];
    const std::uint32_t step_index = core.issue_times.size();
    if (step_index == streams_[core_index].steps.size()) return false;
    const Step& step = streams_[core_index].steps[step_index];
    const double time = core.free_times[issue_pipe] + step.issue_cycles;
    if (step.pipe != issue_pipe) core.free_times[issue_pipe] = time;
    if (step.pipe == issue_pipe && !try_start_step(core_index, step_index, time)) return false;
    core.busy_cycles[issue_pipe] += step.issue_cycles;
    core.issue_times.push_back(time);
    return true;
  }

  bool try_run_next_step(int core_index, int pipe) {
    CoreState& core = cores_[core_index];
    const auto& queue = streams_[core_index].queues[pipe];
    if (core.next_indices[pipe] == queue.size() || core.free_times[pipe] == unknown_time) return false;
    const std::uint32_t step_index = queue[core.next_indices[pipe]];
    if (step_index >= core.issue_times.size() ||
        !try_start_step(core_index, step_index, std::max(core.free_times[pipe], core.issue_times[step_index])))
      return false;
    ++core.next_indices[pipe];
    return true;
  }

  void advance_core(int core_index) {
    for (bool has_progressed = true; has_progressed;) {
      has_progressed = try_issue_step(core_index);
      for (int pipe = issue_pipe + 1; pipe < max_pipes; ++pipe) has_progressed |= try_run_next_step(core_index, pipe);
    }
  }

  using PendingTransfer = std::tuple<double, int, std::uint32_t>;

  const Machine& machine_;
  std::span<const InstructionStream> streams_;
  std::vector<CoreState> cores_;
  std::priority_queue<PendingTransfer, std::vector<PendingTransfer>, std::greater<>> transfers_;
  Timeline result_;
};

}  // namespace

Timeline compute_timeline(const Machine& machine, std::span<const InstructionStream> streams,
                          std::span<const InstructionSite> sites) {
  Timeline timeline = TimingModel(machine, streams).simulate_streams();
  for (const Machine::Pipe& pipe : machine.pipes) timeline.trace.pipes.push_back(pipe.name);
  for (const InstructionSite& site : sites) timeline.trace.sites.emplace_back(site.name, site.loc);
  return timeline;
}

}  // namespace kiln::scratchpad
