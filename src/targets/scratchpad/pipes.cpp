#include "targets/scratchpad/pipes.h"

#include <atomic>

namespace kiln::scratchpad {
namespace {

std::atomic<unsigned> next_seed = 1;

}  // namespace

PipeSimulator::PipeSimulator(const Machine& machine, const InstructionStream& stream, StepDescriber describe_step)
    : machine_(machine),
      stream_(stream),
      describe_step_(std::move(describe_step)),
      random_(next_seed++ * 2654435761U) {}

int PipeSimulator::find_blocking_pipe(int pipe) const {
  const std::uint32_t step_index = stream_.queues[pipe][completed_counts_[pipe]];
  const auto& issuer_queue = stream_.queues[issue_pipe];
  if (completed_counts_[issue_pipe] < issuer_queue.size() && issuer_queue[completed_counts_[issue_pipe]] < step_index)
    return issue_pipe;
  for (int other_pipe = 0; other_pipe < max_pipes; ++other_pipe) {
    const auto& flags = stream_.flags[other_pipe][pipe];
    const std::uint32_t next_flag = consumed_flag_counts_[pipe][other_pipe];
    if (stream_.steps[step_index].is_waiting_for(other_pipe) &&
        (next_flag == flags.size() || !has_run(flags[next_flag])))
      return other_pipe;
  }
  return -1;
}

std::uint32_t PipeSimulator::start_next_step(int pipe) {
  const auto& queue = stream_.queues[pipe];
  const auto& issuer_queue = stream_.queues[issue_pipe];
  const std::uint32_t step_index = queue[completed_counts_[pipe]];
  VectorClock clock = completed_counts_[pipe] > 0 ? clocks_[queue[completed_counts_[pipe] - 1]] : VectorClock{};
  std::uint32_t& issued_count = issued_after_[pipe];
  while (issued_count < issuer_queue.size() && issuer_queue[issued_count] < step_index) ++issued_count;
  if (issued_count > 0) join_clocks(clock, clocks_[issuer_queue[issued_count - 1]]);
  for (int other_pipe = 0; other_pipe < max_pipes; ++other_pipe) {
    if (stream_.steps[step_index].is_waiting_for(other_pipe))
      join_clocks(clock, clocks_[stream_.flags[other_pipe][pipe][consumed_flag_counts_[pipe][other_pipe]++]]);
  }
  clock[pipe] = ++completed_counts_[pipe];
  clocks_[step_index] = clock;
  return step_index;
}

void PipeSimulator::run_pending_steps(const std::function<void(std::uint32_t)>& execute) {
  clocks_.resize(stream_.steps.size());
  for (;;) {
    std::array<int, max_pipes> ready_pipes{};
    int ready_count = 0;
    int oldest_pipe = -1;
    for (int pipe = 0; pipe < max_pipes; ++pipe) {
      if (completed_counts_[pipe] == stream_.queues[pipe].size()) continue;
      if (find_blocking_pipe(pipe) < 0) ready_pipes[ready_count++] = pipe;
      if (oldest_pipe < 0 ||
          stream_.queues[pipe][completed_counts_[pipe]] < stream_.queues[oldest_pipe][completed_counts_[oldest_pipe]])
        oldest_pipe = pipe;
    }
    if (oldest_pipe < 0) return;
    if (ready_count > 0) {
      execute(start_next_step(ready_pipes[random_() % ready_count]));
      continue;
    }
    const InstructionSite site = describe_step_(stream_.queues[oldest_pipe][completed_counts_[oldest_pipe]]);
    throw_error<KernelError>(site.loc, "deadlock", "{} waits on the {} pipe for a flag that the {} pipe never sets",
                             site.name, machine_.pipes[oldest_pipe].name,
                             machine_.pipes[find_blocking_pipe(oldest_pipe)].name);
  }
}

void PipeSimulator::check_ordered_after(std::uint32_t step_index, const VectorClock& predecessors,
                                        const std::function<std::string()>& action) const {
  for (int other_pipe = 0; other_pipe < max_pipes; ++other_pipe) {
    if (predecessors[other_pipe] <= clocks_[step_index][other_pipe]) continue;
    const InstructionSite site = describe_step_(step_index);
    const InstructionSite conflicting_site = describe_step_(stream_.queues[other_pipe][predecessors[other_pipe] - 1]);
    throw KernelError(Diagnostic{
        "hazard",
        make_remark(site.loc,
                    fmt::format("{} {} on the {} pipe, but no flag orders it after the {} pipe", site.name, action(),
                                machine_.pipes[stream_.steps[step_index].pipe].name, machine_.pipes[other_pipe].name)),
        {make_remark(conflicting_site.loc, "the conflicting instruction is " + conflicting_site.name)}});
  }
}

void PipeSimulator::check_access(std::uint32_t step_index, const MemoryAccess& access) {
  const int pipe = stream_.steps[step_index].pipe;
  VectorClock predecessors{};
  shadow_.record_access(access, pipe, clocks_[step_index][pipe], predecessors);
  check_ordered_after(step_index, predecessors, [&] {
    const std::string description =
        fmt::format("{} {} memory", access.is_write ? "writes" : "reads", machine_.memories[access.memory_index].name);
    return access.memory_index == global_memory
               ? description
               : fmt::format("{} at bytes {} to {}", description, access.begin, access.end - 1);
  });
}

void PipeSimulator::check_is_last(std::uint32_t step_index) const {
  VectorClock all_steps{};
  for (int pipe = 0; pipe < max_pipes; ++pipe) all_steps[pipe] = stream_.queues[pipe].size();
  check_ordered_after(step_index, all_steps, [] { return "ends the run"; });
}

}  // namespace kiln::scratchpad
