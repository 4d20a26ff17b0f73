// Asynchronous copies: `cp.async`, `cp.async.bulk`, their tensor and reduction forms, and `st.async`.
#pragma once

#include "runtime/instructions/mbarriers.h"

namespace kiln::runtime {

/// Each copy moves its data when it is issued. The checker treats its accesses as in flight until a wait covers them,
/// so it reports a missing wait whatever the timing.
class Copies {
 public:
  explicit Copies(Mbarriers& mbarriers) : mbarriers_(mbarriers) {}

  void copy(const WarpCall& call);
  void arrive_after_copies(const WarpCall& call);
  void copy_bulk(const WarpCall& call);
  void copy_tensor(const WarpCall& call);
  void store_async(const WarpCall& call);
  void commit_groups(const WarpCall& call, bool is_bulk);
  void wait_for_groups(const WarpCall& call, bool is_bulk);

  /// Throws KernelError if a bulk store may still read the shared memory of `block`, which has finished.
  void check_finished_block(const ThreadCode& code, const Grid& grid, const abi::Block& block) const;

 private:
  /// A thread's copies, which only the checker needs.
  struct Groups {
    std::vector<PendingAccesses> accesses{1};  ///< The committed groups from the oldest, and then the open one.
    int last_probe = 0;
  };

  Groups& get_groups(const WarpCall& call, int lane, bool is_bulk);
  /// Returns the open group of `lane`, or null in an unchecked launch.
  PendingAccesses* join_open_group(const WarpCall& call, int lane, bool is_bulk);
  /// Calls `transfer(address, accesses)` for each destination of a bulk copy of `bytes` bytes to `address`.
  void for_each_destination(const WarpCall& call, int lane, abi::Word address, abi::Word bytes,
                            const std::function<void(abi::Word, PendingAccesses*)>& transfer);

  Mbarriers& mbarriers_;
  /// Indexed by whether they are bulk groups, and keyed by the thread's index in the cluster.
  std::array<std::unordered_map<unsigned, Groups>, 2> groups_;
};

}  // namespace kiln::runtime
