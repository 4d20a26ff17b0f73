#include "runtime/instructions/warp_call.h"

#include "runtime/check/report_format.h"

namespace kiln::runtime {

ThreadAccess WarpCall::make_access(int lane, AddressSpace space, AccessKind kind, abi::Word address, abi::Word bytes,
                                   PendingAccesses* pending_accesses) const {
  static const Origin shared_origin{Origin::Kind::SharedWindow};
  static const Origin unknown_origin;
  return {.probe = probe,
          .thread = first_thread + lane,
          .kind = kind,
          .address = address,
          .bytes = bytes,
          .origin = space == AddressSpace::Shared ? &shared_origin : &unknown_origin,
          .needs_initialized_memory = kind != AccessKind::Write,
          .pending_accesses = pending_accesses};
}

void WarpCall::record_traffic(AddressSpace space, bool is_store, int slot, int bytes, std::uint32_t lane_mask) const {
  if (checker == nullptr || code.instrumentation != InstrumentationMode::ErrorsAndBranches) return;
  std::array<abi::Word, abi::warp_size> addresses{};
  for (const int lane : LaneMask{lane_mask}) addresses[lane] = get_wide_operand(slot, lane);
  checker->traffic().record_access(is_store, bytes,
                                   space == AddressSpace::Shared ? Origin::Kind::Shared : Origin::Kind::Parameter,
                                   addresses.data(), lane_mask);
}

void WarpCall::throw_error(int lane, const char* kind, const std::string& problem) const {
  throw KernelError(make_probe_error(
      kind, code.probes[probe],
      fmt::format("{} executes `{}`, but {}", describe_thread(grid, get_linear_block_index(block), first_thread + lane),
                  instruction.name, problem)));
}

void WarpCall::check_full_warp() const {
  if (mask != ~0U)
    throw_error(
        get_first_lane(), "divergent-warp",
        fmt::format("lane {} does not; all 32 lanes of the warp must execute it together", std::countr_one(mask)));
}

void WarpCall::check_alignment(int lane, std::string_view description, abi::Word value, int alignment) const {
  if (const abi::Word remainder = value & (alignment - 1); remainder != 0)
    throw_error(lane, "misaligned-access",
                fmt::format("{} is {} bytes past a multiple of {}", description, remainder, alignment));
}

void WarpCall::check_shared_range(int lane, abi::Word address, abi::Word bytes) const {
  const auto rank = find_cluster_rank(block, address);
  if (!rank) throw_error(lane, "out-of-bounds", "its address is not in the shared memory of any block of the cluster");
  const abi::Word offset = address - get_shared_start(block, *rank);
  const abi::Word shared_bytes = code.dynamic_shared_start + grid.shared_bytes;
  if (offset < 0 || offset + bytes > shared_bytes)
    throw_error(lane, "out-of-bounds",
                fmt::format("it accesses {} bytes at offset {} of shared memory, which has {} bytes", bytes, offset,
                            shared_bytes));
}

}  // namespace kiln::runtime
