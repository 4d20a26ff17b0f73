// One execution of a PTX instruction by the active lanes of a warp.
#pragma once

#include "runtime/block_coordinates.h"
#include "runtime/check/thread_checker.h"
#include "runtime/lane_mask.h"

namespace kiln::runtime {

/// The memory that an address operand must be in.
enum class AddressSpace : std::uint8_t { Shared, Global };

struct WarpCall {
  const ThreadCode& code;
  const Grid& grid;
  abi::Block& block;
  ThreadChecker* checker;  ///< Null in an unchecked launch.
  int probe;
  const Instruction& instruction;
  unsigned first_thread;
  std::uint32_t mask;
  const std::uint32_t* operands;
  std::uint32_t* results;

  [[nodiscard]] LaneMask get_lanes() const { return {mask}; }
  [[nodiscard]] int get_first_lane() const { return *get_lanes(); }
  [[nodiscard]] unsigned get_warp() const { return first_thread / abi::warp_size; }
  [[nodiscard]] std::uint32_t get_operand(int slot, int lane) const { return operands[(slot * abi::warp_size) + lane]; }
  /// Returns the 64-bit operand in `slot` and the next one.
  [[nodiscard]] abi::Word get_wide_operand(int slot, int lane) const {
    return static_cast<abi::Word>(get_operand(slot, lane) | std::uint64_t{get_operand(slot + 1, lane)} << 32);
  }
  void set_result(int slot, int lane, std::uint32_t value) const { results[(slot * abi::warp_size) + lane] = value; }
  void set_wide_result(int slot, int lane, std::uint64_t value) const {
    set_result(slot, lane, value);
    set_result(slot + 1, lane, value >> 32);
  }
  void set_uniform_result(int slot, std::uint32_t value) const {
    std::fill_n(results + (slot * std::ptrdiff_t{abi::warp_size}), abi::warp_size, value);
  }

  /// Calls `visit(lane, mask)` for each set of active lanes on which `get_key` is equal. `lane` is its first one.
  template <class GetKey, class Visit>
  void for_each_group(const GetKey& get_key, const Visit& visit) const {
    for (std::uint32_t remaining_mask = mask; remaining_mask != 0;) {
      const int first_lane = std::countr_zero(remaining_mask);
      std::uint32_t group_mask = 0;
      for (const int lane : LaneMask{remaining_mask})
        group_mask |= std::uint32_t{get_key(lane) == get_key(first_lane)} << lane;
      visit(first_lane, group_mask);
      remaining_mask &= ~group_mask;
    }
  }

  /// Returns the description of an access of `lane`, to adjust and pass to `check_access`.
  [[nodiscard]] ThreadAccess make_access(int lane, AddressSpace space, AccessKind kind, abi::Word address,
                                         abi::Word bytes, PendingAccesses* pending_accesses = nullptr) const;
  void check_access(const ThreadAccess& access) const {
    if (checker != nullptr) checker->check_access(access);
  }
  /// Counts an access of `bytes` bytes by each lane of `lane_mask`, at the address in `slot`.
  void record_traffic(AddressSpace space, bool is_store, int slot, int bytes, std::uint32_t lane_mask) const;

  // The following checks apply with or without the checker, because a GPU faults or hangs where they fail.

  /// Throws KernelError with a message that ends in `problem`.
  [[noreturn]] void throw_error(int lane, const char* kind, const std::string& problem) const;
  void check_full_warp() const;
  /// Throws unless `value`, which is `description`, is a multiple of `alignment` bytes.
  void check_alignment(int lane, std::string_view description, abi::Word value, int alignment) const;
  /// Throws unless the `bytes` bytes at `address` are in the shared memory of a block of the cluster.
  void check_shared_range(int lane, abi::Word address, abi::Word bytes) const;
};

/// Returns the address that the hardware accesses for `address` in a tile that is swizzled over `swizzle_bytes`. It
/// permutes the 16-byte chunks of each 128 bytes. The pattern starts `first_row` times 128 bytes past a multiple of
/// 1024.
inline abi::Word apply_swizzle(abi::Word address, int swizzle_bytes, int first_row = 0) {
  return swizzle_bytes <= 16 ? address : address ^ (((address >> 7) - first_row) & ((swizzle_bytes / 16) - 1)) << 4;
}

}  // namespace kiln::runtime
