#include "runtime/check/thread_checker.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/block_coordinates.h"
#include "runtime/check/report_format.h"
#include "runtime/lane_mask.h"

namespace kiln::runtime {
namespace {

using abi::Word;
using Kind = Probe::Kind;

constexpr Word max_padding_bytes = 12;

AccessKind to_access_kind(Kind kind) {
  constexpr AccessKind access_kinds[] = {AccessKind::Read, AccessKind::Write, AccessKind::AtomicRead,
                                         AccessKind::AtomicWrite, AccessKind::AtomicWrite};
  return access_kinds[static_cast<int>(kind)];
}

[[noreturn]] void throw_checker_error(const char* kind, Remark error, std::vector<Remark> notes = {}) {
  throw KernelError(Diagnostic{kind, std::move(error), std::move(notes)});
}

unsigned find_first_thread(const std::bitset<limits::max_block_threads>& threads) {
  unsigned thread = 0;
  while (!threads[thread]) ++thread;
  return thread;
}

}  // namespace

ThreadChecker::ThreadChecker(const ThreadCode& code, const Grid& grid, const NativeArguments& arguments,
                             int max_reports)
    : code_(code),
      grid_(grid),
      memory_map_(code, grid, arguments),
      order_(compute_volume(*grid.threads)),
      max_reports_(max_reports) {}

std::string ThreadChecker::format_thread(unsigned thread) const { return describe_thread(grid_, block_index_, thread); }

std::string ThreadChecker::describe_accessor(int probe, std::int64_t block, unsigned thread) const {
  const int index = code_.probes[probe].instruction_index;
  return (index >= 0 ? fmt::format("`{}` of ", code_.instructions[index].name) : "") +
         describe_thread(grid_, block, thread);
}

void ThreadChecker::enter_block(const abi::Block& block, bool is_first_entry) {
  block_ = &block;
  cluster_blocks_.resize(get_cluster_size(block));
  for (unsigned rank = 0; rank < cluster_blocks_.size(); ++rank)
    cluster_blocks_[rank] = get_linear_block_index(block, rank);
  block_index_ = cluster_blocks_[block.cluster_rank];
  block_state_ = &block_states_[std::bit_cast<Word>(block.shared)];
  order_.enter_block(cluster_blocks_, block.cluster_rank, block_state_->clocks);
  if (!is_first_entry) return;
  *block_state_ = {.is_running = true};
  shared_shadow_.clear_range(std::bit_cast<Word>(block.shared), code_.dynamic_shared_start + grid_.shared_bytes);
}

void ThreadChecker::finish_block() {
  block_state_->is_running = false;
  const std::int64_t thread_count = compute_volume(*grid_.threads);
  for (const auto& [thread_id, record] : block_state_->remote_accesses) {
    bool is_ordered = false;
    for (unsigned thread = 0; thread < thread_count && !is_ordered; ++thread) {
      order_.begin_access(thread, 0, 0);
      is_ordered = order_.happens_before(record);
    }
    if (is_ordered) continue;
    throw KernelError(make_probe_error(
        "inactive-block", code_.probes[record.site],
        fmt::format(
            "{} accesses the shared memory of block {}, which may finish first; a cluster barrier must order the two",
            describe_accessor(record.site, ThreadOrder::get_block(record), ThreadOrder::get_thread(record)),
            format_coordinates(grid_.blocks, block_index_))));
  }
}

void ThreadChecker::observe(int probe, unsigned first_thread, std::uint64_t lanes, std::array<const Word*, 3> values) {
  const Probe& probe_info = code_.probes[probe];
  const auto [a, b, c] = values;
  const auto active_mask = static_cast<std::uint32_t>(lanes << (first_thread % abi::warp_size));
  if (probe_info.kind <= Kind::AtomicUpdate) return check_gang_access(probe, first_thread, lanes, values);
  if (probe_info.kind == Kind::Branch) return traffic_.record_branch(a, lanes);
  if (probe_info.kind == Kind::Fence) return order_.record_fence();
  std::uint32_t synced_mask = 0;
  for (const int lane : LaneMask{lanes}) {
    const unsigned thread = first_thread + lane;
    if (probe_info.kind <= Kind::SyncWarp) {
      const auto member_mask = static_cast<std::uint32_t>(a[lane]);
      check_member_mask(probe_info, thread, active_mask, member_mask, b[lane]);
      if (probe_info.kind != Kind::SyncWarp || (synced_mask >> (thread % abi::warp_size) & 1U) != 0) continue;
      order_.sync_warp({thread - (thread % abi::warp_size), member_mask & active_mask});
      synced_mask |= member_mask;
    } else if (probe_info.kind == Kind::Allocate) {
      if (a[lane] != 0) global_shadow_.clear_range(a[lane], b[lane]);
    } else if (probe_info.kind == Kind::Return) {
      block_state_->returned_threads.set(thread);
    } else {
      block_state_->arrivals[probe].set(thread);
    }
  }
}

void ThreadChecker::check_gang_access(int probe, unsigned first_thread, std::uint64_t lanes,
                                      std::array<const Word*, 3> values) {
  const Probe& probe_info = code_.probes[probe];
  const auto [addresses, origins, stored_values] = values;
  const Kind kind = probe_info.kind;
  ThreadAccess access{
      .probe = probe,
      .kind = to_access_kind(kind),
      .bytes = probe_info.bytes,
      .alignment = probe_info.alignment,
      .origin = &probe_info.origin,
      .needs_initialized_memory = kind != Kind::Write && kind != Kind::AtomicWrite && !probe_info.ignores_value};
  MemoryRegion region;
  for (const int lane : LaneMask{lanes}) {
    // The shadow memory keeps only the first and the last of the lanes that read one address.
    const bool is_inner_lane = lane > 0 && (lanes >> (lane - 1) & 7U) == 7U;
    if (kind == Kind::Read && probe_info.bytes != 0 && is_inner_lane && addresses[lane - 1] == addresses[lane] &&
        addresses[lane + 1] == addresses[lane])
      continue;
    const bool is_new_origin = origins[lane] != access.origin_address;
    std::tie(access.thread, access.address, access.origin_address) =
        std::tuple(first_thread + lane, addresses[lane], origins[lane]);
    if (probe_info.bytes == 0) {
      access.bytes = stored_values[lane];
    } else if (kind == Kind::Write && access.bytes <= Word{sizeof(Word)}) {
      access.stored_value = stored_values[lane];
    }
    if (kind == Kind::AtomicRead || kind == Kind::AtomicUpdate) order_.record_atomic_read();
    if (is_new_origin || !region.contains(access.address)) region = find_region(access);
    check_access(access, region);
    // The release covers the atomic itself, so a thread that acquires it may overwrite the same location.
    if (access.kind == AccessKind::AtomicWrite) order_.record_atomic_write();
  }
  if (code_.instrumentation == InstrumentationMode::ErrorsAndBranches)
    traffic_.record_access(kind != Kind::Read && kind != Kind::AtomicRead, probe_info.instruction_bytes, region.kind,
                           addresses, static_cast<std::uint32_t>(lanes));
}

Diagnostic ThreadChecker::make_access_error(const char* kind, const ThreadAccess& access, const MemoryRegion& region,
                                            const std::string& problem) const {
  const bool is_shared_address =
      region.kind == Origin::Kind::Unknown && access.origin->kind == Origin::Kind::SharedWindow;
  const std::string target =
      is_shared_address
          ? fmt::format("shared address {:#x}", access.address - std::bit_cast<Word>(block_->cluster_window))
          : region.describe_address(access.address);
  return make_probe_error(kind, code_.probes[access.probe],
                          fmt::format("{} {} {}, {}", describe_accessor(access.probe, block_index_, access.thread),
                                      get_access_verb(access.kind), target, problem));
}

void ThreadChecker::check_bounds(const ThreadAccess& access, const MemoryRegion& region) const {
  const auto throw_access_error = [&](const char* kind, const std::string& problem) {
    throw KernelError(make_access_error(kind, access, region, problem));
  };
  if (region.is_freed) throw_access_error("use-after-free", "which has been freed");
  if (region.kind == Origin::Kind::Unknown) {
    if (access.origin->kind == Origin::Kind::SharedWindow)
      throw_access_error("out-of-bounds", "out of bounds: it is outside all shared arrays");
    if (!access.is_address_trusted && !memory_map_.may_be_valid(*block_, access.address))
      throw_access_error("out-of-bounds", "out of bounds: it is outside all of the kernel's arrays");
  } else if (access.address < region.begin || access.bytes < 0 || access.address > region.end - access.bytes) {
    throw_access_error("out-of-bounds", fmt::format("out of bounds: `{}` has {}", region.name,
                                                    format_count((region.end - region.begin) / region.element_bytes,
                                                                 "element", "elements")));
  }
  if ((access.address & (access.alignment - 1)) != 0)
    throw_access_error("misaligned-access",
                       fmt::format("which is misaligned: its type needs a multiple of {} bytes", access.alignment));
}

void ThreadChecker::check_shared_access(const ThreadAccess& access, const MemoryRegion& region) {
  if (const unsigned rank = *find_cluster_rank(*block_, access.address); rank != block_->cluster_rank) {
    BlockState& owner = block_states_[get_shared_start(*block_, rank)];
    if (!owner.is_running)
      throw KernelError(make_access_error(
          "inactive-block", access, region,
          fmt::format("in block {}, which may have finished or not started; a cluster barrier must order the two",
                      format_coordinates(grid_.blocks, cluster_blocks_[rank]))));
    const AccessRecord record = order_.begin_access(access.thread, access.probe, 0);
    if (access.pending_accesses == nullptr) owner.remote_accesses[record.thread_id] = record;
  }
  const auto follows_written_field = [&] {
    for (Word address = access.address; address >= std::max(access.address - max_padding_bytes, region.begin);
         --address) {
      if (shared_shadow_.is_written(address, 1)) return true;
    }
    return false;
  };
  if (access.needs_initialized_memory && !shared_shadow_.is_written(access.address, access.bytes) &&
      !(code_.probes[access.probe].may_read_padding && follows_written_field()))
    throw KernelError(make_access_error("uninitialized-read", access, region,
                                        "which is uninitialised shared memory: no thread has written it"));
}

void ThreadChecker::check_proxy_fence(const ThreadAccess& access, const MemoryRegion& region) {
  shared_shadow_.visit_records(access.address, access.bytes, AccessKind::Write, [&](const AccessRecord& write) {
    const Probe& write_probe = code_.probes[write.site];
    const bool is_ordinary = write_probe.instruction_index < 0 ||
                             code_.instructions[write_probe.instruction_index].opcode == Opcode::StoreMatrices;
    if (!is_ordinary || order_.is_proxy_fenced(write)) return;
    Diagnostic error = make_access_error("missing-fence", access, region, "but it may not see the last write to it");
    add_probe_note(error, write_probe,
                   describe_accessor(write.site, ThreadOrder::get_block(write), ThreadOrder::get_thread(write)) +
                       " writes it here, with no `fence.proxy.async` between the two");
    throw KernelError(std::move(error));
  });
}

MemoryRegion ThreadChecker::find_region(const ThreadAccess& access) const {
  return memory_map_.find_region(*block_, *access.origin, access.origin_address, access.address,
                                 std::max(code_.probes[access.probe].bytes, 1));
}

void ThreadChecker::check_history(const ThreadAccess& access, const MemoryRegion& region) {
  const bool is_shared = region.kind == Origin::Kind::Shared;
  if (is_shared) check_shared_access(access, region);

  PendingAccesses* pending = access.pending_accesses;
  if (pending != nullptr) {
    if (pending->operation == 0) pending->operation = order_.begin_operation();
    pending->ranges.push_back({access.address, access.bytes, access.kind, is_shared});
  }
  void* memory = std::bit_cast<void*>(access.address);
  const bool is_silent_store = access.stored_value && std::memcmp(memory, &*access.stored_value, access.bytes) == 0;
  const AccessRecord record =
      order_.begin_access(access.thread, access.probe, pending != nullptr ? pending->operation : 0);
  if (const auto conflict =
          (is_shared ? shared_shadow_ : global_shadow_)
              .record_access(access.address, access.bytes, access.kind, record, is_silent_store, order_))
    report_race(access, region, *conflict);
  if (is_shared && access.is_async_proxy && access.kind == AccessKind::Read) check_proxy_fence(access, region);
  // The gang stores only after all its lanes are checked, so store now: the next lane compares against this value.
  if (access.stored_value) std::memcpy(memory, &*access.stored_value, access.bytes);
}

void ThreadChecker::complete_accesses(PendingAccesses& accesses, ThreadOrder::Agent agent, bool only_reads) {
  std::erase_if(accesses.ranges, [&](const PendingAccesses::Range& range) {
    if (only_reads && range.kind != AccessKind::Read) return false;
    (range.is_shared ? shared_shadow_ : global_shadow_)
        .visit_records(range.address, range.bytes, range.kind,
                       [&](AccessRecord& record) { order_.complete_access(record, accesses.operation, agent); });
    return true;
  });
}

void ThreadChecker::report_race(const ThreadAccess& access, const MemoryRegion& region,
                                const ShadowMemory::Conflict& conflict) {
  const AccessRecord& other_access = conflict.record;
  const std::string other_accessor =
      describe_accessor(other_access.site, ThreadOrder::get_block(other_access), ThreadOrder::get_thread(other_access));
  Diagnostic error = make_access_error("data-race", access, region,
                                       fmt::format("in a race with {} in {} memory", other_accessor,
                                                   region.kind == Origin::Kind::Shared ? "shared" : "global"));
  const std::size_t note_index = error.notes.size();
  const bool is_asynchronous = ThreadOrder::get_agent(other_access) != ThreadOrder::issuing_thread;
  add_probe_note(error, code_.probes[other_access.site],
                 fmt::format("{} {} it here, {}", other_accessor, get_access_verb(conflict.access_kind),
                             is_asynchronous ? "asynchronously, with no wait for its completion between the two"
                                             : "with no barrier between the two"));
  const Remark& note = error.notes[note_index];
  if (!reported_lines_.insert({{error.error.file, error.error.line}, {note.file, note.line}}).second) return;
  if (reports_.size() + 1 == max_reports_) throw KernelError(std::move(error));
  reports_.push_back(std::move(error));
}

void ThreadChecker::throw_reports(const Diagnostic* error) const {
  std::vector<Diagnostic> reports = reports_;
  if (error != nullptr) reports.push_back(*error);
  if (reports.empty()) return;
  for (Diagnostic& report : std::span(reports).subspan(1)) {
    report.error.message = fmt::format("another error: {} [{}]", report.error.message, report.kind);
    reports[0].notes.push_back(report.error);
    reports[0].notes.insert(reports[0].notes.end(), report.notes.begin(), report.notes.end());
  }
  throw KernelError(reports[0]);
}

void ThreadChecker::check_member_mask(const Probe& probe, unsigned thread, std::uint32_t active_mask,
                                      std::uint32_t member_mask, unsigned source_lane) const {
  const unsigned lane = thread % abi::warp_size;
  if ((member_mask >> lane & 1U) == 0)
    throw_checker_error("inactive-lane",
                        make_remark(probe.loc, fmt::format("{} is lane {}, which its mask {:#010x} excludes",
                                                           format_thread(thread), lane, member_mask)));
  if (probe.kind != Kind::Shuffle || ((member_mask & active_mask) >> source_lane & 1U) != 0) return;
  const unsigned source_thread = thread - lane + source_lane;
  const std::string reason =
      source_thread >= compute_volume(*grid_.threads) ? "the block has no such thread"
      : (active_mask >> source_lane & 1U) != 0
          ? fmt::format("the mask {:#010x} excludes {}", member_mask, format_thread(source_thread))
          : format_thread(source_thread) + " does not execute this shuffle at the same time";
  throw_checker_error("inactive-lane",
                      make_remark(probe.loc, fmt::format("{} shuffles from lane {}, which is inactive: {}",
                                                         format_thread(thread), source_lane, reason)));
}

void ThreadChecker::release_barrier() {
  if (block_state_->arrivals.empty()) return;
  const auto& [probe, arrived_threads] = *block_state_->arrivals.begin();
  const ThreadSet absent_threads = ~(arrived_threads | block_state_->returned_threads) &
                                   (ThreadSet().set() >> (limits::max_block_threads - compute_volume(*grid_.threads)));
  if (absent_threads.any()) {
    const unsigned missing_thread = find_first_thread(absent_threads);
    std::vector<Remark> notes;
    for (const auto& [other_probe, threads] : block_state_->arrivals) {
      if (threads[missing_thread])
        notes.push_back(
            make_remark(code_.probes[other_probe].loc, format_thread(missing_thread) + " waits at this barrier"));
    }
    throw_checker_error(
        "divergent-barrier",
        make_remark(code_.probes[probe].loc,
                    fmt::format("divergent barrier: {} waits here, but {} does not arrive",
                                format_thread(find_first_thread(arrived_threads)), format_thread(missing_thread))),
        std::move(notes));
  }
  if (code_.probes[probe].kind == Kind::SyncGrid) grid_barrier_probe_ = probe;
  order_.sync_block();
  block_state_->arrivals.clear();
}

void ThreadChecker::release_grid_barrier(const std::vector<unsigned>& wait_reasons) {
  const auto find_block_in_state = [&](unsigned state) {
    return std::ranges::find(wait_reasons, state) - wait_reasons.begin();
  };
  if (!code_.allows_finished_blocks && find_block_in_state(0) < std::ssize(wait_reasons)) {
    throw_checker_error(
        "divergent-barrier",
        make_remark(code_.probes[grid_barrier_probe_].loc,
                    fmt::format("divergent barrier: block {} waits here for the grid, but block {} has finished",
                                format_coordinates(grid_.blocks, find_block_in_state(abi::AtGridBarrier)),
                                format_coordinates(grid_.blocks, find_block_in_state(0)))));
  }
  order_.sync_grid();
}

}  // namespace kiln::runtime
