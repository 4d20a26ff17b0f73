// Detects errors that a GPU does not report, in a kernel whose probes announce each thread's next operation.
#pragma once

#include <bitset>
#include <map>
#include <set>

#include "runtime/check/memory_map.h"
#include "runtime/check/thread_order.h"
#include "runtime/check/traffic.h"

namespace kiln::runtime {

/// The accesses of asynchronous operations that complete together.
struct PendingAccesses {
  struct Range {
    abi::Word address, bytes;
    AccessKind kind;
    bool is_shared;
  };

  ThreadOrder::Time operation = 0;
  std::vector<Range> ranges;
};

/// One thread's access to a range of memory.
struct ThreadAccess {
  int probe;
  unsigned thread;
  AccessKind kind;
  abi::Word address, bytes;
  int alignment = 1;
  const Origin* origin;
  abi::Word origin_address = 0;
  bool needs_initialized_memory = false;
  bool is_async_proxy = false;            ///< Whether it sees ordinary writes only after a proxy fence.
  bool is_address_trusted = false;        ///< Whether the host supplied the address, so that it needs no known region.
  std::optional<abi::Word> stored_value;  ///< The value of a small ordinary write.
  PendingAccesses* pending_accesses = nullptr;  ///< Set for an asynchronous access, which is added to it.
};

/// Checks the events of one launch. Each method throws KernelError for an error that it detects, except for the first
/// `max_reports - 1` races.
class ThreadChecker {
 public:
  ThreadChecker(const ThreadCode& code, const Grid& grid, const NativeArguments& arguments, int max_reports);

  void enter_block(const abi::Block& block, bool is_first_entry);
  /// Checks that the current block, which has finished, outlived all accesses of other blocks to its shared memory.
  void finish_block();
  void observe(int probe, unsigned first_thread, std::uint64_t lanes, std::array<const abi::Word*, 3> values);
  void check_access(const ThreadAccess& access) { check_access(access, find_region(access)); }
  /// Completes the reads among `accesses` and, unless `only_reads`, the writes, as accesses of `agent`.
  void complete_accesses(PendingAccesses& accesses, ThreadOrder::Agent agent, bool only_reads = false);
  void release_barrier();
  /// Releases a grid barrier. `wait_reasons` holds the `abi::Wait` of each block.
  void release_grid_barrier(const std::vector<unsigned>& wait_reasons);
  /// Throws KernelError with the races that were collected, followed by `error`, unless there is neither.
  void throw_reports(const Diagnostic* error = nullptr) const;

  ThreadOrder& order() { return order_; }
  Traffic& traffic() { return traffic_; }

 private:
  using ThreadSet = std::bitset<limits::max_block_threads>;

  struct BlockState {
    bool is_running = false;
    std::map<int, ThreadSet> arrivals;  ///< The threads waiting at each barrier, keyed by probe index.
    ThreadSet returned_threads;
    ThreadOrder::BlockClocks clocks;
    std::unordered_map<std::uint64_t, AccessRecord> remote_accesses;  ///< The latest of each thread of another block.
  };

  void check_access(const ThreadAccess& access, const MemoryRegion& region) {
    if (access.bytes == 0) return;
    const bool is_inside =
        access.bytes > 0 && access.address >= region.begin && access.address <= region.end - access.bytes;
    if (!is_inside || region.is_freed || (access.address & (access.alignment - 1)) != 0) check_bounds(access, region);
    if (region.kind != Origin::Kind::Local && region.is_written) check_history(access, region);
  }
  void check_gang_access(int probe, unsigned first_thread, std::uint64_t lanes, std::array<const abi::Word*, 3> values);
  [[nodiscard]] MemoryRegion find_region(const ThreadAccess& access) const;
  /// Checks an access within the bounds of `region`, which the kernel may write, against the earlier ones.
  void check_history(const ThreadAccess& access, const MemoryRegion& region);
  void check_bounds(const ThreadAccess& access, const MemoryRegion& region) const;
  void check_shared_access(const ThreadAccess& access, const MemoryRegion& region);
  void check_proxy_fence(const ThreadAccess& access, const MemoryRegion& region);
  void report_race(const ThreadAccess& access, const MemoryRegion& region, const ShadowMemory::Conflict& conflict);
  void check_member_mask(const Probe& probe, unsigned thread, std::uint32_t active_mask, std::uint32_t member_mask,
                         unsigned source_lane) const;
  /// Returns the error of `kind` for `access`, with a message that ends in `problem`.
  [[nodiscard]] Diagnostic make_access_error(const char* kind, const ThreadAccess& access, const MemoryRegion& region,
                                             const std::string& problem) const;
  /// Returns a description such as "thread 3 of block 0", or "`cp.async` of thread 3 of block 0".
  [[nodiscard]] std::string describe_accessor(int probe, std::int64_t block, unsigned thread) const;
  [[nodiscard]] std::string format_thread(unsigned thread) const;

  const ThreadCode& code_;
  const Grid& grid_;
  MemoryMap memory_map_;
  ShadowMemory global_shadow_, shared_shadow_;
  ThreadOrder order_;
  Traffic traffic_;

  const abi::Block* block_ = nullptr;
  std::int64_t block_index_ = 0;
  std::vector<std::int64_t> cluster_blocks_;
  /// Keyed by the address of the block's shared memory, which a later block reuses unless all blocks are resident.
  std::map<abi::Word, BlockState> block_states_;
  BlockState* block_state_ = nullptr;
  int grid_barrier_probe_ = 0;

  std::size_t max_reports_;
  std::vector<Diagnostic> reports_;
  std::set<std::set<std::pair<std::string, int>>> reported_lines_;  ///< Each element has the lines of one race.
};

}  // namespace kiln::runtime
