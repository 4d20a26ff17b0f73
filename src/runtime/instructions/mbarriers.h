// The mbarriers in the shared memory of a cluster.
#pragma once

#include <list>
#include <random>

#include "runtime/instructions/warp_call.h"

namespace kiln::runtime {

/// An asynchronous operation moves its data when it is issued, but signals its mbarrier as late as possible: each poll
/// that fails completes one of that mbarrier's operations, in a seeded order.
class Mbarriers {
 public:
  /// An operation that has not yet signalled its mbarrier.
  struct Transaction {
    abi::Word bytes = 0;
    PendingAccesses accesses;
    ThreadOrder::Clock clock;  ///< What happened before it was issued.
  };

  /// The checker's agents from `first_agent` on are available for mbarriers.
  Mbarriers(ThreadOrder::Agent first_agent, std::int64_t seed) : next_agent_(first_agent), random_(seed + 1) {}

  void initialize(const WarpCall& call);
  void invalidate(const WarpCall& call);
  void update(const WarpCall& call);
  /// Returns the address of an mbarrier for which the poll fails, or zero.
  abi::Word poll(const WarpCall& call);

  /// Returns a new transaction of `lane` on the mbarrier at `address`, for the caller to fill in.
  Transaction& begin_transaction(const WarpCall& call, int lane, abi::Word address);
  /// Completes `accesses` of `lane` on the mbarrier at `address`, and then makes `arrival_count` arrivals there.
  void arrive_after(const WarpCall& call, int lane, abi::Word address, std::span<PendingAccesses> accesses,
                    int arrival_count);

  /// Returns the state of the mbarrier at `address`: "lacks 1 of 2 arrivals".
  [[nodiscard]] static std::string describe_state(abi::Word address);

 private:
  /// The contents of an mbarrier's eight bytes.
  struct State {
    std::uint64_t parity : 1;
    std::uint64_t expected_count : 20;
    std::int64_t pending_count : 21;
    std::int64_t pending_bytes : 22;
  };

  struct History {
    ThreadOrder::Agent agent = 0;
    std::list<Transaction> transactions;
    ThreadOrder::Clock arrived_clock, completed_clock;  ///< Of all arrivals, and of those in completed phases.
  };

  static State& get_state(abi::Word address) { return *std::bit_cast<State*>(address); }
  static void check_address(const WarpCall& call, int lane, abi::Word address, AccessKind kind,
                            std::optional<abi::Word> stored_value = std::nullopt);
  /// Returns the history of the mbarrier that `lane` accesses, which must be initialized.
  History& access_mbarrier(const WarpCall& call, int lane, abi::Word address, AccessKind kind);
  /// Applies arrivals and a change in the expected bytes, and completes the phase if nothing remains pending.
  void advance(const WarpCall& call, int lane, abi::Word address, std::int64_t arrival_count, std::int64_t byte_change);
  void complete_transaction(const WarpCall& call, int lane, abi::Word address);

  std::unordered_map<abi::Word, History> histories_;
  ThreadOrder::Agent next_agent_;
  std::minstd_rand random_;
};

}  // namespace kiln::runtime
