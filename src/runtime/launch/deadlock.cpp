#include "runtime/launch/deadlock.h"

#include "runtime/check/report_format.h"

namespace kiln::runtime {

bool StallTimer::record_round(bool has_progressed) {
  if (has_progressed) {
    idle_round_count_ = 0;
  } else if (!is_stalled() && ++idle_round_count_ == max_idle_rounds) {
    extend_timeout();
  }
  return is_stalled() &&
         (!polls_global_memory_ || std::chrono::steady_clock::now() - stall_start_ > global_memory_timeout);
}

void DeadlockReport::add_block(const abi::Block& block, const ClusterState* cluster) {
  const std::int64_t thread_count = compute_volume(*grid_.threads);
  const std::int64_t gang_count = code_.count_gangs(thread_count);
  const auto get_probe = [&](std::int64_t gang) {
    return code_.resume_probes[(block.states[gang] >> abi::wait_bits) - 1];
  };
  const auto describe_wait = [&](std::int64_t gang) -> std::string {
    if (gang == gang_count || block.states[gang] == 0) return "";
    if ((block.states[gang] & abi::AtBarrier) != 0) return "the rest of the block";
    if ((block.states[gang] & abi::AtGridBarrier) != 0) return "the rest of the grid";
    const int index = get_probe(gang) >= 0 ? code_.probes[get_probe(gang)].instruction_index : -1;
    return index >= 0 ? cluster->describe_wait(code_.instructions[index].opcode, block, gang, memory_map_)
                      : "this memory to change";
  };
  for (std::int64_t gang = 0, end = 1; gang < gang_count && error_.notes.size() < max_notes; gang = end++) {
    const std::string wait = describe_wait(gang);
    if (wait.empty()) continue;
    while (describe_wait(end) == wait && get_probe(end) == get_probe(gang)) ++end;
    const std::int64_t first_thread = gang * code_.lane_count;
    const std::int64_t last_thread = std::min(end * code_.lane_count, thread_count) - 1;
    const auto format_thread = [&](std::int64_t thread) { return format_coordinates(*grid_.threads, thread); };
    const std::string block_name = format_coordinates(grid_.blocks, get_linear_block_index(block));
    const std::string message =
        first_thread == last_thread
            ? fmt::format("thread {} of block {} waits here for {}", format_thread(first_thread), block_name, wait)
            : fmt::format("threads {} to {} of block {} wait here for {}", format_thread(first_thread),
                          format_thread(last_thread), block_name, wait);
    const Probe probe = get_probe(gang) >= 0 ? code_.probes[get_probe(gang)] : Probe{};
    if (error_.kind.empty()) {
      error_ = make_probe_error("deadlock", probe, "deadlock: " + message);
    } else {
      add_probe_note(error_, probe, message);
    }
  }
}

}  // namespace kiln::runtime
