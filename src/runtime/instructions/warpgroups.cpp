#include "runtime/instructions/warpgroups.h"

#include <cstring>

#include "runtime/check/report_format.h"
#include "runtime/instructions/fragments.h"

namespace kiln::runtime {
namespace {

/// An operand in shared memory, as its 64-bit descriptor gives it. It consists of core matrices of 8 rows of 16 bytes.
/// The rows run along k in a K-major operand, and along m or n in an MN-major one.
class SharedOperand {
 public:
  SharedOperand(const WarpCall& call, int descriptor_slot, int transpose_slot, const PtxType& type)
      : call_(call),
        decoder_(type),
        chunk_elements_(128 / type.bits),
        is_mn_major_(call.get_operand(transpose_slot, 0) != 0) {
    const auto descriptor = static_cast<std::uint64_t>(call.get_wide_operand(descriptor_slot, 0));
    const auto get_offset = [&](int first_bit) {
      return static_cast<abi::Word>(descriptor >> first_bit & 0x3FFF) * 16;
    };
    start_ = std::bit_cast<abi::Word>(call.block.shared) - abi::first_shared_address + get_offset(0);
    leading_bytes_ = get_offset(16);
    stride_bytes_ = get_offset(32);
    first_swizzle_row_ = static_cast<int>(descriptor >> 49 & 7);
    row_bytes_ = std::array{16, 128, 64, 32}[descriptor >> 62];
    for (const int lane : call.get_lanes()) {
      if (call.get_wide_operand(descriptor_slot, lane) != static_cast<abi::Word>(descriptor))
        call.throw_error(lane, "invalid-operand", "its descriptor differs from that of lane 0");
    }
  }

  /// Calls `store(mn, k, value)` for `mn_count` rows or columns from `first_mn` on, which `mn` counts from zero.
  template <class Store>
  void read_elements(int first_mn, int mn_count, PendingAccesses* accesses, const Store& store) const {
    const int mn_step = is_mn_major_ ? chunk_elements_ : 1;
    const int k_step = is_mn_major_ ? 1 : chunk_elements_;
    const int width = decoder_.get_elements_per_word();
    for (int mn = 0; mn < mn_count; mn += mn_step) {
      for (int k = 0; k < call_.instruction.k; k += k_step) {
        const abi::Word address =
            apply_swizzle(start_ + compute_offset(first_mn + mn, k), row_bytes_, first_swizzle_row_);
        std::array<std::uint32_t, 4> words{};
        call_.check_shared_range(0, address, sizeof(words));
        ThreadAccess access =
            call_.make_access(0, AddressSpace::Shared, AccessKind::Read, address, sizeof(words), accesses);
        access.is_async_proxy = true;
        call_.check_access(access);
        std::memcpy(words.data(), std::bit_cast<const void*>(address), sizeof(words));
        for (int i = 0; i < chunk_elements_; ++i)
          store(is_mn_major_ ? mn + i : mn, is_mn_major_ ? k : k + i, decoder_.decode(words[i / width], i % width));
      }
    }
  }

 private:
  /// Returns the offset, before swizzling, of the 16 bytes that start at element (`mn`, `k`).
  [[nodiscard]] abi::Word compute_offset(abi::Word mn, abi::Word k) const {
    const bool is_swizzled = row_bytes_ > 16;
    if (!is_mn_major_)
      return (mn / 8 * stride_bytes_) + (mn % 8 * row_bytes_) +
             (k / chunk_elements_ * (is_swizzled ? 16 : leading_bytes_));
    const abi::Word mn_bytes = mn / chunk_elements_ * 16;
    return (mn_bytes / row_bytes_ * (is_swizzled ? leading_bytes_ : stride_bytes_)) + (mn_bytes % row_bytes_) +
           (k / 8 * (is_swizzled ? stride_bytes_ : leading_bytes_)) + (k % 8 * row_bytes_);
  }

  const WarpCall& call_;
  ElementDecoder decoder_;
  int chunk_elements_;
  bool is_mn_major_;
  abi::Word start_, leading_bytes_, stride_bytes_;
  int first_swizzle_row_, row_bytes_;
};

}  // namespace

Warpgroups::Group& Warpgroups::Warpgroup::get_group(unsigned index) {
  groups.resize(std::max<std::size_t>(groups.size(), index - dropped_count + 1));
  return groups[index - dropped_count];
}

void Warpgroups::multiply(const WarpCall& call) {
  using Slot = WarpgroupMmaSlot;
  call.check_full_warp();
  if ((call.first_thread | ((warps_per_group * abi::warp_size) - 1)) >= compute_volume(*call.grid.threads))
    call.throw_error(0, "divergent-warp", "its warpgroup has fewer than 128 threads");
  const Instruction& instruction = call.instruction;
  Warp& warp = get_warp(call);
  warp.last_probe = call.probe;
  PendingAccesses* accesses = nullptr;
  if (call.checker != nullptr) {
    if (!warp.is_fenced && call.get_operand(Slot::input_group, 0) == 0)
      call.throw_error(0, "missing-fence",
                       "no `wgmma.fence` orders it after the thread's own writes to its accumulators");
    accesses = &warpgroups_[get_index(call)].get_group(warp.committed_count).accesses;
  }
  WarpProduct product;
  std::tie(product.m, product.n, product.k) = std::tuple(WarpProduct::max_m, instruction.n, instruction.k);
  if (instruction.has_register_operand) {
    product.read_a(call, Slot::a);
  } else {
    SharedOperand(call, Slot::a, Slot::transposes, instruction.a_type)
        .read_elements(static_cast<int>(call.get_warp() % warps_per_group) * product.m, product.m, accesses,
                       [&](int row, int k, float value) { product.a[row][k] = value; });
  }
  SharedOperand(call, Slot::b, Slot::transposes + 1, instruction.b_type)
      .read_elements(0, product.n, accesses, [&](int column, int k, float value) { product.get_b(k, column) = value; });
  product.write_result(call, Slot::accumulators,
                       call.get_operand(Slot::scales, 0) == call.get_operand(Slot::scales + 1, 0) ? 1 : -1,
                       call.get_operand(Slot::accumulates, 0) != 0);
  call.set_uniform_result(instruction.n * instruction.type.bits / 64, warp.committed_count + 1);
}

void Warpgroups::complete_groups(const WarpCall& call, unsigned count) {
  Warpgroup& warpgroup = warpgroups_[get_index(call)];
  const ThreadOrder::Agent agent = get_index(call) + 1;
  for (unsigned& index = get_warp(call).completed_count; index < count; ++index) {
    Group& group = warpgroup.get_group(index);
    if (group.completion_clock.visible.empty()) {
      call.checker->complete_accesses(group.accesses, agent);
      call.checker->order().release(agent, group.completion_clock);
    }
    call.checker->order().acquire({call.first_thread, call.mask}, group.completion_clock);
  }
  const unsigned common_count = std::ranges::min(warpgroup.warps, {}, &Warp::completed_count).completed_count;
  for (; warpgroup.dropped_count < common_count; ++warpgroup.dropped_count) warpgroup.groups.pop_front();
}

void Warpgroups::poll(const WarpCall& call) {
  Warp& warp = get_warp(call);
  const unsigned count =
      warp.committed_count - std::min(warp.committed_count, call.get_operand(0, call.get_first_lane()));
  const bool is_complete = std::ranges::all_of(
      warpgroups_[get_index(call)].warps, [&](const Warp& other_warp) { return other_warp.committed_count >= count; });
  call.set_uniform_result(0, is_complete ? 1 : 0);
  if (!is_complete || call.checker == nullptr) return;
  warp.is_fenced = false;
  complete_groups(call, count);
}

void Warpgroups::check_accumulator_use(const WarpCall& call) {
  const Warp& warp = get_warp(call);
  for (const int lane : call.get_lanes()) {
    const unsigned group = call.get_operand(0, lane);
    if (group <= warp.completed_count) continue;
    Diagnostic error = make_probe_error(
        "missing-wait", call.code.probes[call.probe],
        fmt::format("{} uses an accumulator that `wgmma` may still write; {} must come first",
                    describe_thread(call.grid, get_linear_block_index(call.block), call.first_thread + lane),
                    group > warp.committed_count ? "`wgmma.commit_group` and `wgmma.wait_group`"
                                                 : fmt::format("`wgmma.wait_group {}`", warp.committed_count - group)));
    add_probe_note(error, call.code.probes[warp.last_probe], "the warp's latest `wgmma` is here");
    throw KernelError(std::move(error));
  }
}

}  // namespace kiln::runtime
