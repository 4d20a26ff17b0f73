#include "runtime/instructions/cluster_state.h"

#include "runtime/instructions/fragments.h"

namespace kiln::runtime {
namespace {

void reduce_members(const WarpCall& call) {
  call.for_each_group([&](int lane) { return call.get_operand(0, lane); },
                      [&](int first_lane, std::uint32_t mask) {
                        std::uint32_t value = call.get_operand(1, first_lane);
                        for (const int lane : LaneMask{mask & (mask - 1)})
                          value = apply_reduction(*call.instruction.reduction, call.instruction.type, value,
                                                  call.get_operand(1, lane));
                        for (const int lane : LaneMask{mask}) call.set_result(0, lane, value);
                      });
}

void match_members(const WarpCall& call) {
  call.for_each_group([&](int lane) { return call.get_wide_operand(1, lane); },
                      [&](int /*first_lane*/, std::uint32_t mask) {
                        for (const int lane : LaneMask{mask})
                          call.set_result(0, lane, mask & call.get_operand(0, lane));
                      });
}

}  // namespace

void ClusterState::execute(const WarpCall& call) {
  switch (call.instruction.opcode) {
    case Opcode::Reduce: return reduce_members(call);
    case Opcode::Match: return match_members(call);
    case Opcode::LoadMatrices: return transfer_matrices(call, false);
    case Opcode::StoreMatrices: return transfer_matrices(call, true);
    case Opcode::Mma: return execute_mma(call);
    case Opcode::WarpgroupMma: return warpgroups_.multiply(call);
    case Opcode::WarpgroupFence: return warpgroups_.fence(call);
    case Opcode::WarpgroupCommit: return warpgroups_.commit(call);
    case Opcode::WarpgroupWait: return warpgroups_.poll(call);
    case Opcode::UseAccumulator: return warpgroups_.check_accumulator_use(call);
    case Opcode::BarrierArrive: return barriers_.arrive_at_named_barrier(call);
    case Opcode::BarrierWait: return barriers_.poll_named_barrier(call);
    case Opcode::ClusterArrive: return barriers_.arrive_at_cluster_barrier(call);
    case Opcode::ClusterWait: return barriers_.poll_cluster_barrier(call);
    case Opcode::MbarrierInit: return mbarriers_.initialize(call);
    case Opcode::MbarrierInvalidate: return mbarriers_.invalidate(call);
    case Opcode::MbarrierUpdate: return mbarriers_.update(call);
    case Opcode::MbarrierWait:
      if (const abi::Word address = mbarriers_.poll(call))
        awaited_mbarriers_[(call.block.cluster_rank * warp_count_) + call.get_warp()] = address;
      return;
    case Opcode::Copy: return copies_.copy(call);
    case Opcode::CopyCommit: return copies_.commit_groups(call, false);
    case Opcode::CopyWait: return copies_.wait_for_groups(call, false);
    case Opcode::CopyArrive: return copies_.arrive_after_copies(call);
    case Opcode::BulkCopy: return copies_.copy_bulk(call);
    case Opcode::TensorCopy: return copies_.copy_tensor(call);
    case Opcode::StoreAsync: return copies_.store_async(call);
    case Opcode::BulkCommit: return copies_.commit_groups(call, true);
    case Opcode::BulkWait: return copies_.wait_for_groups(call, true);
    case Opcode::ProxyFence:
      if (call.checker != nullptr) call.checker->order().record_proxy_fence({call.first_thread, call.mask});
      return;
  }
}

std::string ClusterState::describe_wait(Opcode opcode, const abi::Block& block, unsigned warp,
                                        const MemoryMap& memory_map) const {
  if (opcode == Opcode::BarrierWait) return barriers_.describe_named_wait(block.cluster_rank, warp);
  if (opcode == Opcode::ClusterWait) return barriers_.describe_cluster_wait(block.cluster_rank, warp);
  if (opcode == Opcode::WarpgroupWait) return "the other warps of the warpgroup to commit their `wgmma`";
  const abi::Word address = awaited_mbarriers_[(block.cluster_rank * warp_count_) + warp];
  if (address == 0) return "an mbarrier";
  const MemoryRegion region = memory_map.find_region(block, {Origin::Kind::SharedWindow}, 0, address, 1);
  return fmt::format("the mbarrier at {}, which {}", region.describe_address(address),
                     Mbarriers::describe_state(address));
}

}  // namespace kiln::runtime
