// Runs a kernel's threads one at a time until each finishes or suspends, then resumes those at a collective operation.
#include "interp/interpreter.h"

#include <algorithm>
#include <list>

#include "interp/thread.h"
#include "support/number.h"

namespace kiln::interp {
namespace {

using ir::Primitive;
using Threads = std::span<const std::unique_ptr<Thread>>;

constexpr std::int64_t warp_size = 32;

bool is_waiting_at(const std::unique_ptr<Thread>& thread, Primitive primitive) {
  return thread->suspension && thread->suspension->invoke->primitive == primitive;
}

std::int64_t compute_source_lane(Primitive primitive, std::int64_t lane, std::int64_t operand) {
  const std::int64_t lane_operand = operand & (warp_size - 1);
  if (primitive == Primitive::Shuffle) return lane_operand;
  if (primitive == Primitive::ShuffleXor) return lane ^ lane_operand;
  const std::int64_t source = primitive == Primitive::ShuffleUp ? lane - lane_operand : lane + lane_operand;
  return source >= 0 && source < warp_size ? source : lane;
}

Number compute_warp_result(Threads warp, const std::vector<std::int64_t>& active_lanes, std::int64_t lane,
                           const MultiIndex& point) {
  const Thread::Suspension& suspension = *warp[lane]->suspension;
  const Primitive primitive = suspension.invoke->primitive;
  if (primitive < Primitive::Ballot) {
    const std::int64_t source = compute_source_lane(primitive, lane, suspension.operands[1].at(point).bits);
    return warp[std::ranges::count(active_lanes, source) > 0 ? source : lane]->suspension->operands[0].at(point);
  }
  std::uint32_t votes = 0;
  for (const std::int64_t active_lane : active_lanes)
    votes |= static_cast<std::uint32_t>(warp[active_lane]->suspension->operands[0].at(point).bits) << active_lane;
  if (primitive == Primitive::Ballot) return make_integer(DType::UInt32, votes);
  return make_integer(DType::Bool,
                      primitive == Primitive::WarpAny ? votes != 0 : std::popcount(votes) == std::ssize(active_lanes));
}

/// Completes one warp operation. Returns false if no lane of `warp` is waiting at one.
bool step_warp(Threads warp) {
  const auto leader = std::ranges::find_if(warp, [](const auto& thread) {
    return thread->suspension && !is_waiting_at(thread, Primitive::SyncThreads) &&
           !is_waiting_at(thread, Primitive::SyncGrid);
  });
  if (leader == warp.end()) return false;
  std::vector<std::int64_t> active_lanes;
  for (std::int64_t lane = 0; lane < std::ssize(warp); ++lane) {
    if (warp[lane]->suspension && warp[lane]->suspension->invoke == (*leader)->suspension->invoke)
      active_lanes.push_back(lane);
  }
  for (const std::int64_t lane : active_lanes) {
    Thread::Suspension& suspension = *warp[lane]->suspension;
    if (suspension.invoke->result)
      suspension.result = Tensor(suspension.operands[0].shape, [&](const MultiIndex& point) {
        return compute_warp_result(warp, active_lanes, lane, point);
      });
  }
  for (const std::int64_t lane : active_lanes) warp[lane]->resume();
  return true;
}

/// Resumes the threads that wait at `barrier`. Returns whether there were any.
bool release_barrier(Threads threads, Primitive barrier) {
  bool has_released = false;
  for (const auto& thread : threads) {
    if (!is_waiting_at(thread, barrier)) continue;
    has_released = true;
    thread->resume();
  }
  return has_released;
}

struct ThreadBlock {
  MemoryMap shared_memory;
  std::vector<std::unique_ptr<Thread>> threads;

  /// Runs until all threads finish or reach a grid barrier. Returns whether any thread is waiting at one.
  bool run_to_grid_barrier() {
    do {
      for (std::int64_t first_thread = 0; first_thread < std::ssize(threads); first_thread += warp_size) {
        while (step_warp(
            Threads(threads).subspan(first_thread, std::min(warp_size, std::ssize(threads) - first_thread)))) {
        }
      }
    } while (release_barrier(threads, Primitive::SyncThreads));
    return std::ranges::any_of(threads, [](const auto& thread) { return thread->suspension.has_value(); });
  }
};

template <class Visit>
void for_each_position(const Extents& extents, const Visit& visit) {
  for_each_index({extents[2], extents[1], extents[0]}, [&](const MultiIndex& reversed_index) {
    visit(Extents{reversed_index[2], reversed_index[1], reversed_index[0]});
  });
}

}  // namespace

void interpret_function(const ir::Function& function, Grid grid, Arguments arguments, Host& host) {
  const Launch launch{function, grid, arguments, host};
  std::list<ThreadBlock> waiting_blocks;
  for_each_position(grid.blocks, [&](const Extents& position) {
    ThreadBlock& block = waiting_blocks.emplace_back();
    for_each_position(grid.threads.value_or(Extents{1, 1, 1}), [&](const Extents& thread) {
      block.threads.emplace_back(start_thread(launch, position, thread, block.shared_memory))->resume();
    });
    if (!block.run_to_grid_barrier()) waiting_blocks.pop_back();
  });
  while (!waiting_blocks.empty())
    waiting_blocks.remove_if([](ThreadBlock& block) {
      return release_barrier(block.threads, Primitive::SyncGrid), !block.run_to_grid_barrier();
    });
}

}  // namespace kiln::interp
