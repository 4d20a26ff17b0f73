#include "runtime/instructions/barriers.h"

namespace kiln::runtime {
namespace {

bool has_warp_finished(const abi::Block& block, unsigned rank, unsigned warp) {
  const auto rank_distance = std::ptrdiff_t{rank} - block.cluster_rank;
  return block.states[(rank_distance * std::ptrdiff_t{abi::block_window_bytes / sizeof(unsigned)}) + warp] == 0;
}

}  // namespace

void Barriers::complete_if_ready(const WarpCall& call, unsigned number) {
  auto& phase = named_barriers_[call.block.cluster_rank][number];
  unsigned expected_threads = phase->expected_threads;
  for (unsigned warp = 0; phase->expected_threads == 0 && warp < warp_count_; ++warp)
    expected_threads += has_warp_finished(call.block, call.block.cluster_rank, warp) ? 0 : abi::warp_size;
  if (phase->arrived_threads < expected_threads) return;
  phase->is_complete = true;
  phase = nullptr;
}

void Barriers::arrive_at_named_barrier(const WarpCall& call) {
  const int first_lane = call.get_first_lane();
  const unsigned number = call.get_operand(0, first_lane);
  const unsigned thread_count = call.get_operand(1, first_lane);
  if (number >= named_barrier_count)
    call.throw_error(first_lane, "invalid-operand",
                     fmt::format("its barrier number {} is not below {}", number, named_barrier_count));
  if (thread_count % abi::warp_size != 0)
    call.throw_error(first_lane, "invalid-operand",
                     fmt::format("its thread count {} is not a multiple of 32", thread_count));
  auto& phase = named_barriers_[call.block.cluster_rank][number];
  if (!phase) phase = std::make_shared<Phase>(Phase{number, thread_count});
  if (phase->expected_threads != thread_count && thread_count != 0 && phase->expected_threads != 0)
    call.throw_error(first_lane, "invalid-operand",
                     fmt::format("its thread count is {}, and an earlier arrival at barrier {} gave {}", thread_count,
                                 number, phase->expected_threads));
  phase->arrived_threads += abi::warp_size;
  for (const int lane : call.get_lanes()) ++(call.get_operand(2, lane) != 0 ? phase->true_count : phase->false_count);
  if (call.checker != nullptr) call.checker->order().release({call.first_thread, call.mask}, phase->clock);
  get_warp(call).phase = phase;
  complete_if_ready(call, number);
}

void Barriers::poll_named_barrier(const WarpCall& call) {
  const Phase& phase = *get_warp(call).phase;
  if (!phase.is_complete) complete_if_ready(call, phase.number);
  call.set_uniform_result(0, phase.is_complete ? 1 : 0);
  call.set_uniform_result(1, phase.true_count);
  call.set_uniform_result(2, phase.false_count);
  if (phase.is_complete && call.checker != nullptr)
    call.checker->order().acquire({call.first_thread, call.mask}, phase.clock);
}

void Barriers::arrive_at_cluster_barrier(const WarpCall& call) {
  const unsigned phase = ++get_warp(call).cluster_arrival_count;
  if (call.checker != nullptr && (!call.instruction.is_relaxed || call.checker->order().has_fenced()))
    call.checker->order().release({call.first_thread, call.mask}, cluster_clocks_[phase % 2]);
}

void Barriers::poll_cluster_barrier(const WarpCall& call) {
  Warp& warp = get_warp(call);
  if (warp.cluster_arrival_count == 0)
    call.throw_error(call.get_first_lane(), "invalid-operand", "it has not executed `barrier.cluster.arrive`");
  std::size_t& index = warp.awaited_warp = 0;
  while (index < warps_.size() && (warps_[index].cluster_arrival_count >= warp.cluster_arrival_count ||
                                   has_warp_finished(call.block, index / warp_count_, index % warp_count_)))
    ++index;
  call.set_uniform_result(0, index == warps_.size() ? 1 : 0);
  if (index == warps_.size() && call.checker != nullptr)
    call.checker->order().acquire({call.first_thread, call.mask}, cluster_clocks_[warp.cluster_arrival_count % 2]);
}

std::string Barriers::describe_named_wait(unsigned rank, unsigned warp) const {
  const Phase& phase = *warps_[(rank * warp_count_) + warp].phase;
  return fmt::format("barrier {}, at which {} of {} threads have arrived", phase.number, phase.arrived_threads,
                     phase.expected_threads != 0 ? std::to_string(phase.expected_threads) : "the block's");
}

std::string Barriers::describe_cluster_wait(unsigned rank, unsigned warp) const {
  const std::size_t index = warps_[(rank * warp_count_) + warp].awaited_warp;
  return fmt::format("warp {} of the block with rank {} to arrive at the cluster barrier", index % warp_count_,
                     index / warp_count_);
}

}  // namespace kiln::runtime
