#include "runtime/instructions/mbarriers.h"

#include <fmt/ranges.h>

namespace kiln::runtime {
namespace {

constexpr std::int64_t max_mbarrier_count = (1 << 20) - 1;

}  // namespace

void Mbarriers::check_address(const WarpCall& call, int lane, abi::Word address, AccessKind kind,
                              std::optional<abi::Word> stored_value) {
  call.check_shared_range(lane, address, sizeof(State));
  call.check_alignment(lane, "the mbarrier's address", address, sizeof(State));
  ThreadAccess access = call.make_access(lane, AddressSpace::Shared, kind, address, sizeof(State));
  access.stored_value = stored_value;
  call.check_access(access);
}

Mbarriers::History& Mbarriers::access_mbarrier(const WarpCall& call, int lane, abi::Word address, AccessKind kind) {
  check_address(call, lane, address, kind);
  const auto history = histories_.find(address);
  if (history == histories_.end() || get_state(address).expected_count == 0)
    call.throw_error(lane, "invalid-operand", "`mbarrier.init` has not initialized the mbarrier");
  return history->second;
}

void Mbarriers::initialize(const WarpCall& call) {
  for (const int lane : call.get_lanes()) {
    const abi::Word address = call.get_wide_operand(0, lane);
    const std::uint32_t count = call.get_operand(2, lane);
    if (count < 1 || count > max_mbarrier_count)
      call.throw_error(lane, "invalid-operand",
                       fmt::format("its count {} is not from 1 to {}", count, max_mbarrier_count));
    const State state{0, count, count, 0};
    // Threads may initialize an mbarrier together with the same count.
    check_address(call, lane, address, AccessKind::Write, std::bit_cast<abi::Word>(state));
    get_state(address) = state;
    History& history = histories_[address];
    history = {history.agent != 0 ? history.agent : next_agent_++};
  }
}

void Mbarriers::invalidate(const WarpCall& call) {
  for (const int lane : call.get_lanes()) {
    const abi::Word address = call.get_wide_operand(0, lane);
    access_mbarrier(call, lane, address, AccessKind::Write);
    get_state(address) = {};
  }
}

void Mbarriers::advance(const WarpCall& call, int lane, abi::Word address, std::int64_t arrival_count,
                        std::int64_t byte_change) {
  State& state = get_state(address);
  if (arrival_count > state.pending_count)
    call.throw_error(lane, "invalid-operand",
                     fmt::format("that exceeds the {} arrivals of a phase of the mbarrier, which {}",
                                 std::uint64_t{state.expected_count}, describe_state(address)));
  if (std::abs(state.pending_bytes + byte_change) > max_mbarrier_count)
    call.throw_error(lane, "invalid-operand",
                     fmt::format("the mbarrier's byte count then exceeds {}", max_mbarrier_count));
  state.pending_count -= arrival_count;
  state.pending_bytes += byte_change;
  if (state.pending_count != 0 || state.pending_bytes != 0) return;
  state.parity ^= 1;
  state.pending_count = static_cast<std::int64_t>(state.expected_count);
  if (call.checker == nullptr) return;
  History& history = histories_[address];
  call.checker->order().release(history.agent, history.arrived_clock);
  history.completed_clock = history.arrived_clock;
}

void Mbarriers::update(const WarpCall& call) {
  call.for_each_group([&](int lane) { return call.get_wide_operand(0, lane); },
                      [&](int first_lane, std::uint32_t mask) {
                        const abi::Word address = call.get_wide_operand(0, first_lane);
                        History* history = nullptr;
                        for (const int lane : LaneMask{mask})
                          history = &access_mbarrier(call, lane, address, AccessKind::AtomicWrite);
                        if (call.checker != nullptr)
                          call.checker->order().release({call.first_thread, mask}, history->arrived_clock);
                        for (const int lane : LaneMask{mask}) {
                          call.set_wide_result(0, lane, std::bit_cast<std::uint64_t>(get_state(address)));
                          get_state(address).expected_count -= call.get_operand(4, lane);
                          advance(call, lane, address, call.get_operand(2, lane),
                                  static_cast<std::int32_t>(call.get_operand(3, lane)));
                        }
                      });
}

void Mbarriers::complete_transaction(const WarpCall& call, int lane, abi::Word address) {
  History& history = histories_[address];
  const auto transaction =
      std::next(history.transactions.begin(), static_cast<std::ptrdiff_t>(random_() % history.transactions.size()));
  if (call.checker != nullptr) call.checker->complete_accesses(transaction->accesses, history.agent);
  history.arrived_clock.join(transaction->clock);
  advance(call, lane, address, 0, -transaction->bytes);
  history.transactions.erase(transaction);
  call.block.has_progressed = 1;
}

abi::Word Mbarriers::poll(const WarpCall& call) {
  abi::Word awaited_address = 0;
  const auto get_key = [&](int lane) {
    return std::pair(call.get_wide_operand(0, lane), call.get_operand(2, lane) % 2);
  };
  call.for_each_group(get_key, [&](int first_lane, std::uint32_t mask) {
    const auto [address, parity] = get_key(first_lane);
    const History& history = access_mbarrier(call, first_lane, address, AccessKind::AtomicRead);
    if (get_state(address).parity == parity && !history.transactions.empty())
      complete_transaction(call, first_lane, address);
    const bool is_complete = get_state(address).parity != parity;
    for (const int lane : LaneMask{mask}) call.set_result(0, lane, is_complete ? 1 : 0);
    if (!is_complete) awaited_address = address;
    if (is_complete && call.checker != nullptr)
      call.checker->order().acquire({call.first_thread, mask}, history.completed_clock);
  });
  return awaited_address;
}

Mbarriers::Transaction& Mbarriers::begin_transaction(const WarpCall& call, int lane, abi::Word address) {
  Transaction& transaction = access_mbarrier(call, lane, address, AccessKind::AtomicRead).transactions.emplace_back();
  if (call.checker != nullptr) call.checker->order().release({call.first_thread, 1U << lane}, transaction.clock);
  return transaction;
}

void Mbarriers::arrive_after(const WarpCall& call, int lane, abi::Word address, std::span<PendingAccesses> accesses,
                             int arrival_count) {
  History& history = access_mbarrier(call, lane, address, AccessKind::AtomicWrite);
  if (call.checker != nullptr) {
    for (PendingAccesses& group : accesses) call.checker->complete_accesses(group, history.agent);
    call.checker->order().release({call.first_thread, 1U << lane}, history.arrived_clock);
  }
  if (arrival_count != 0) advance(call, lane, address, arrival_count, 0);
}

std::string Mbarriers::describe_state(abi::Word address) {
  const State state = get_state(address);
  std::vector<std::string> facts;
  if (state.pending_count != 0)
    facts.push_back(
        fmt::format("lacks {} of {} arrivals", std::int64_t{state.pending_count}, std::uint64_t{state.expected_count}));
  if (state.pending_bytes > 0) facts.push_back(fmt::format("expects {} more bytes", std::int64_t{state.pending_bytes}));
  if (state.pending_bytes < 0)
    facts.push_back(fmt::format("has received {} bytes more than it expects", -std::int64_t{state.pending_bytes}));
  return fmt::to_string(fmt::join(facts, " and "));
}

}  // namespace kiln::runtime
