// Distributes clusters of blocks over cores, and resumes those that wait.
#include "runtime/launch/thread_launch.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "runtime/launch/deadlock.h"
#include "runtime/launch/native_launch.h"
#include "runtime/launch/running_block.h"
#include "support/memory.h"
#include "support/number.h"

namespace kiln::runtime {
namespace {

using abi::Word;

constexpr std::int64_t max_cluster_size = 16;

/// Points `block` at the block that has `rank` in `cluster`.
void select_block(const ThreadLaunch& launch, const RunningCluster& cluster, unsigned rank, abi::Block& block) {
  char* memory = cluster.memory + (rank * launch.layout.bytes);
  block.states = reinterpret_cast<unsigned*>(memory);
  block.shared = memory + launch.layout.shared_offset;
  block.frames = memory + launch.layout.frames_offset;
  block.frames_end = memory + launch.layout.frames_end;
  block.cluster_window = cluster.memory + launch.layout.shared_offset - abi::first_shared_address;
  block.cluster_rank = rank;
  for (int axis = 0; axis < 3; ++axis) block.index[axis] = cluster.position[axis] * block.cluster[axis];
  for (int axis = 0; rank != 0; rank /= block.cluster[axis++]) block.index[axis] += rank % block.cluster[axis];
}

Extents get_cluster_position(const ThreadLaunch& launch, Word id) {
  const Extents& counts = launch.cluster_counts;
  return {id % counts[0], id / counts[0] % counts[1], id / counts[0] / counts[1]};
}

RunningCluster get_resident_cluster(ThreadLaunch& launch, Word id) {
  return {id, get_cluster_position(launch, id),
          launch.resident_memory + (id * launch.cluster_size * launch.layout.bytes),
          &launch.wait_reasons[id * launch.cluster_size], &launch.cluster_states[id]};
}

abi::Block make_block(const ThreadLaunch& launch) {
  abi::Block block{.arguments = reinterpret_cast<const char*>(launch.arguments.words.data()),
                   .dynamic_shared_bytes = static_cast<unsigned>(launch.grid.shared_bytes),
                   .poll_budget = abi::initial_poll_budget};
  std::ranges::copy(launch.grid.blocks, block.grid);
  std::ranges::copy(*launch.grid.threads, block.threads);
  std::ranges::copy(launch.cluster, block.cluster);
  return block;
}

void add_waiting_blocks(const ThreadLaunch& launch, const RunningCluster& cluster, DeadlockReport& report) {
  abi::Block block = make_block(launch);
  for (unsigned rank = 0; rank < launch.cluster_size; ++rank) {
    select_block(launch, cluster, rank, block);
    report.add_block(block, cluster.state->get());
  }
}

/// Creates the state that PTX instructions need. They read the states of gangs that have not run yet.
void start_cluster(const ThreadLaunch& launch, const RunningCluster& cluster) {
  const std::int64_t thread_count = compute_volume(*launch.grid.threads);
  *cluster.state =
      std::make_unique<ClusterState>(launch.cluster_size, launch.code.count_gangs(thread_count), cluster.id);
  for (Word rank = 0; rank < launch.cluster_size; ++rank)
    std::fill_n(reinterpret_cast<unsigned*>(cluster.memory + (rank * launch.layout.bytes)),
                launch.code.count_frames(thread_count), abi::NotStarted);
}

/// Resumes each block of the running cluster that waits for `resume_reason`. Returns the union of their wait reasons.
unsigned resume_cluster(RunningBlock& block, unsigned resume_reason) {
  const ThreadLaunch& launch = *block.launch;
  const RunningCluster& cluster = block.running_cluster;
  const bool is_first_entry = resume_reason == abi::NotStarted;
  if (is_first_entry && !launch.code.instructions.empty())
    run_or_exit_kernel([&](ThreadLaunch&) { start_cluster(launch, cluster); });
  unsigned wait_reasons = 0;
  for (unsigned rank = 0; rank < launch.cluster_size; wait_reasons |= cluster.wait_reasons[rank++]) {
    if (!is_first_entry && cluster.wait_reasons[rank] != resume_reason) continue;
    select_block(launch, cluster, rank, block);
    if (launch.checker) run_or_exit_kernel([&](ThreadLaunch&) { launch.checker->enter_block(block, is_first_entry); });
    if (launch.code.is_checked() || launch.code.may_print) abi::kiln_poll();
    cluster.wait_reasons[rank] = launch.code.entry(&block, resume_reason);
    if (!launch.checker || cluster.wait_reasons[rank] != 0) continue;
    run_or_exit_kernel([&](ThreadLaunch&) {
      launch.checker->finish_block();
      if (*cluster.state) (*cluster.state)->copies().check_finished_block(launch.code, launch.grid, block);
    });
  }
  return wait_reasons;
}

/// Resumes the running cluster, whose threads have yielded, until it finishes.
void finish_cluster(RunningBlock& block) {
  ThreadLaunch& launch = *block.launch;
  StallTimer timer(launch.code.polls_global_memory);
  for (bool is_finished = false; !is_finished;) {
    block.has_progressed = 0;
    is_finished = resume_cluster(block, abi::Yielded) == 0;
    const bool was_stalled = timer.is_stalled();
    if (was_stalled && launch.active_worker_count > 0) timer.extend_timeout();
    const bool is_deadlocked = timer.record_round(is_finished || block.has_progressed != 0);
    if (launch.code.polls_global_memory && timer.is_stalled() != was_stalled)
      launch.active_worker_count += was_stalled ? 1 : -1;
    if (!is_deadlocked) continue;
    run_or_exit_kernel([&](ThreadLaunch&) {
      DeadlockReport report(launch.code, launch.grid, launch.arguments);
      add_waiting_blocks(launch, block.running_cluster, report);
      report.throw_error();
    });
  }
}

[[gnu::noinline]] void run_cluster_range(RunningBlock& block, Word first, Word last) {
  ThreadLaunch& launch = *block.launch;
  RunningCluster& cluster = block.running_cluster;
  if (launch.resident_memory != nullptr) {
    for (Word id = first; id < last; ++id) {
      cluster = get_resident_cluster(launch, id);
      resume_cluster(block, launch.resume_reason);
    }
    if (block.has_progressed != 0) launch.has_progressed = true;
    return;
  }
  if (launch.code.polls_global_memory) ++launch.active_worker_count;
  cluster.position = get_cluster_position(launch, first);
  for (cluster.id = first; cluster.id < last; ++cluster.id) {
    if (resume_cluster(block, abi::NotStarted) != 0) finish_cluster(block);
    for (int axis = 0; axis < 3 && ++cluster.position[axis] == launch.cluster_counts[axis]; ++axis)
      cluster.position[axis] = 0;
  }
  if (launch.code.polls_global_memory) --launch.active_worker_count;
}

/// Returns the memory for `cluster_count` clusters. Throws KernelError if there is too little.
char* allocate_clusters(const ThreadLaunch& launch, Word cluster_count, abi::Worker* worker) {
  const Word bytes = (cluster_count * launch.cluster_size * launch.layout.bytes) + BlockLayout::alignment;
  void* memory = worker->services->scratch(worker, 0, bytes, 1);
  if (memory == nullptr) throw_out_of_memory({});
  return std::bit_cast<char*>(round_up(std::bit_cast<Word>(memory), BlockLayout::alignment));
}

bool run_clusters(const void* closure, Word first, Word last, abi::Worker* worker) {
  ThreadLaunch& launch = **static_cast<ThreadLaunch* const*>(closure);
  std::array<unsigned, max_cluster_size> wait_reasons{};
  std::unique_ptr<ClusterState> cluster_state;
  RunningBlock block;
  static_cast<abi::Block&>(block) = make_block(launch);
  block.stack_limit = static_cast<char*>(__builtin_frame_address(0)) - max_stack_bytes;
  block.launch = &launch;
  block.worker = worker;
  block.running_cluster = {.wait_reasons = wait_reasons.data(), .state = &cluster_state};
  RunningBlock* const outer_block = std::exchange(current_block, &block);
  if (setjmp(block.exit_point) == 0) {
    run_or_exit_kernel([&](ThreadLaunch&) {
      if (launch.resident_memory == nullptr) block.running_cluster.memory = allocate_clusters(launch, 1, worker);
    });
    run_cluster_range(block, first, last);
  }
  current_block = outer_block;
  return !launch.has_failed.load(std::memory_order_relaxed);
}

/// Runs or resumes every cluster once. Returns false if the launch has failed.
bool run_round(ThreadLaunch* launch, abi::Worker* worker) {
  const ThreadCode& code = launch->code;
  const Word count = compute_volume(launch->cluster_counts);
  const Word cluster_cycles =
      code.gang_cycles * code.count_gangs(compute_volume(*launch->grid.threads)) * launch->cluster_size;
  const void* closure = static_cast<const void*>(&launch);
  const bool has_succeeded = code.may_print || code.is_checked()
                                 ? run_clusters(closure, 0, count, worker)
                                 : worker->services->parallel_for(worker, run_clusters, closure, count, cluster_cycles);
  return has_succeeded && !launch->has_failed;
}

void run_resident_grid(ThreadLaunch& launch, abi::Worker* worker) {
  const Word cluster_count = compute_volume(launch.cluster_counts);
  launch.resident_memory = allocate_clusters(launch, cluster_count, worker);
  launch.wait_reasons.resize(cluster_count * launch.cluster_size);
  launch.cluster_states.resize(cluster_count);
  StallTimer timer(launch.code.polls_global_memory);
  while (run_round(&launch, worker)) {
    launch.resume_reason =
        std::ranges::count(launch.wait_reasons, abi::Yielded) > 0 ? abi::Yielded : abi::AtGridBarrier;
    if (std::ranges::count(launch.wait_reasons, launch.resume_reason) == 0 || !worker->services->poll(worker)) return;
    if (launch.checker && launch.resume_reason == abi::AtGridBarrier)
      launch.checker->release_grid_barrier(launch.wait_reasons);
    if (!timer.record_round(launch.has_progressed.exchange(false) || launch.resume_reason == abi::AtGridBarrier))
      continue;
    DeadlockReport report(launch.code, launch.grid, launch.arguments);
    for (Word id = 0; id < cluster_count; ++id) add_waiting_blocks(launch, get_resident_cluster(launch, id), report);
    report.throw_error();
  }
}

bool run_grid(const Word* address, abi::Worker* worker) {
  ThreadLaunch* const launch = std::bit_cast<ThreadLaunch*>(*address);
  const Grid& grid = launch->grid;
  if (launch->code.has_grid_barrier ||
      (launch->code.polls_global_memory && compute_volume(grid.blocks) <= compute_max_resident_blocks(*grid.threads))) {
    run_resident_grid(*launch, worker);
  } else {
    run_round(launch, worker);
  }
  return true;
}

void check_cluster(const Grid& grid, const Extents& cluster) {
  if (std::ranges::min(cluster) < 1 || std::ranges::max(cluster) > max_cluster_size ||
      compute_volume(cluster) > max_cluster_size)
    throw_error<LaunchError>({}, "launch-limit", "a cluster must have 1 to {} blocks, but its extents are ({})",
                             max_cluster_size, fmt::join(cluster, ", "));
  for (int axis = 0; axis < 3; ++axis) {
    if (grid.blocks[axis] % cluster[axis] != 0)
      throw_error<LaunchError>({}, "launch-limit", "the grid ({}) is not a multiple of the cluster ({})",
                               fmt::join(grid.blocks, ", "), fmt::join(cluster, ", "));
  }
}

}  // namespace

void launch_threads(const ThreadCode& code, const Grid& grid, const NativeArguments& arguments, Host& host,
                    const Simulation& simulation) {
  check_shared_bytes(code.static_shared_bytes, grid.shared_bytes, simulation.shared_bytes);
  if (code.has_grid_barrier) check_resident_blocks(grid, compute_max_resident_blocks(*grid.threads));
  const Extents cluster = simulation.cluster.value_or(code.cluster);
  check_cluster(grid, cluster);
  if (compute_volume(grid.blocks) == 0) return;
  ThreadLaunch launch{code, grid, arguments, host, cluster};
  if (code.is_checked())
    launch.checker = std::make_unique<ThreadChecker>(code, grid, arguments, simulation.max_reports);
  const auto address = std::bit_cast<Word>(&launch);
  try {
    launch_native(run_grid, &address, {}, host);
    if (launch.error) std::rethrow_exception(launch.error);
  } catch (const KernelError& error) {
    if (launch.checker) launch.checker->throw_reports(&error.diagnostic());
    throw;
  }
  if (launch.checker) launch.checker->throw_reports();
  if (simulation.statistics != nullptr) launch.checker->traffic().add_to(*simulation.statistics);
}

}  // namespace kiln::runtime
