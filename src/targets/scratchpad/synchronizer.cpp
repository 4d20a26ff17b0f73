#include "targets/scratchpad/synchronizer.h"

#include <utility>

namespace kiln::scratchpad {

VectorClock Synchronizer::get_start_clock(int pipe) const {
  VectorClock known_clock{};
  for (const int source_pipe : {pipe, issue_pipe}) {
    if (!stream.queues[source_pipe].empty()) join_clocks(known_clock, clocks_[stream.queues[source_pipe].back()]);
  }
  return known_clock;
}

std::uint32_t Synchronizer::add_step(const Step& step, std::span<const MemoryAccess> accesses) {
  VectorClock required_clock{};
  const auto record_accesses = [&](std::uint32_t instruction_number) {
    for (const MemoryAccess& access : accesses)
      shadow_.record_access(access, step.pipe, instruction_number, required_clock);
  };
  const std::uint32_t queue_length = stream.queues[step.pipe].size();
  if (step.pipe == issue_pipe && !stream.steps.empty() && stream.steps.back().pipe == issue_pipe) {
    record_accesses(queue_length);
    join_clocks(required_clock, clocks_.back());
    // Below this limit, a float represents cycle counts exactly.
    if (required_clock == clocks_.back() && stream.steps.back().cycles < 0x1p23F) {
      stream.steps.back().cycles += step.issue_cycles + step.cycles;
      return stream.steps.size() - 1;
    }
  }
  record_accesses(queue_length + 1);
  return add_step_after(step, required_clock);
}

std::uint32_t Synchronizer::add_final_step(const Step& step) {
  VectorClock all_steps{};
  for (int pipe = 0; pipe < max_pipes; ++pipe) all_steps[pipe] = stream.queues[pipe].size();
  return add_step_after(step, all_steps);
}

std::uint32_t Synchronizer::add_step_after(Step step, VectorClock required_clock) {
  const int pipe = step.pipe;
  const int relay_pipe = machine_.relay_pipe;
  VectorClock known_clock = get_start_clock(pipe);
  required_clock[pipe] = 0;
  for (int other_pipe = 0; other_pipe < max_pipes; ++other_pipe) {
    if (required_clock[other_pipe] <= known_clock[other_pipe]) required_clock[other_pipe] = 0;
    if (required_clock[other_pipe] == 0 || relay_pipe < 0 || pipe == relay_pipe || other_pipe == relay_pipe) continue;
    const auto& relay_queue = stream.queues[relay_pipe];
    const auto first_relay = std::ranges::partition_point(relay_queue, [&](std::uint32_t step_index) {
      return clocks_[step_index][other_pipe] < required_clock[other_pipe];
    });
    const auto instruction_number = static_cast<std::uint32_t>(first_relay - relay_queue.begin() + 1);
    VectorClock relay_dependence{};
    relay_dependence[other_pipe] = std::exchange(required_clock[other_pipe], 0);
    if (first_relay == relay_queue.end())
      add_step_after({.pipe = static_cast<std::uint8_t>(relay_pipe), .site_index = step.site_index}, relay_dependence);
    required_clock[relay_pipe] = std::max(required_clock[relay_pipe], instruction_number);
  }
  for (int other_pipe = 0; other_pipe < max_pipes; ++other_pipe) {
    bool is_implied = required_clock[other_pipe] <= known_clock[other_pipe];
    for (int third_pipe = 0; third_pipe < max_pipes; ++third_pipe)
      is_implied |= third_pipe != other_pipe && required_clock[third_pipe] != 0 &&
                    get_clock(third_pipe, required_clock[third_pipe])[other_pipe] >= required_clock[other_pipe];
    if (is_implied) continue;
    std::uint32_t producer_step = stream.queues[other_pipe][required_clock[other_pipe] - 1];
    auto& consumers = flag_consumers_[other_pipe][pipe];
    // If the flag queue were full the producer would stall, so the latest instruction of its pipe sets the flag
    // instead.
    if (consumers.size() + 1 >= machine_.max_pending_flags &&
        consumers[consumers.size() + 1 - machine_.max_pending_flags] > producer_step)
      producer_step = stream.queues[other_pipe].back();
    if (machine_.max_pending_flags != SIZE_MAX) consumers.push_back(stream.steps.size());
    stream.flags[other_pipe][pipe].push_back(producer_step);
    step.wait_mask |= 1 << other_pipe;
    join_clocks(known_clock, clocks_[producer_step]);
  }
  known_clock[pipe] = stream.queues[pipe].size() + 1;
  clocks_.push_back(known_clock);
  return stream.append_step(step);
}

}  // namespace kiln::scratchpad
