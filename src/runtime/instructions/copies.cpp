#include "runtime/instructions/copies.h"

#include <atomic>
#include <cmath>
#include <cstring>

#include "runtime/check/report_format.h"
#include "runtime/tensor_map.h"

namespace kiln::runtime {
namespace {

using abi::Word;

constexpr int chunk_bytes = 16;

template <class T>
void reduce_elements(const Instruction& instruction, const PtxType& type, Word destination, const void* source,
                     Word bytes) {
  for (Word offset = 0; offset < bytes; offset += sizeof(T)) {
    T operand = 0;
    std::memcpy(&operand, static_cast<const char*>(source) + offset, sizeof(T));
    // Blocks on other cores may reduce into the same element.
    const std::atomic_ref element(*std::bit_cast<T*>(destination + offset));
    for (T value = element.load(std::memory_order_relaxed);
         !element.compare_exchange_weak(value, apply_reduction(*instruction.reduction, type, value, operand));) {
    }
  }
}

/// Copies `bytes` bytes to `destination`, or combines them with its elements of `type` if `instruction` is a reduction.
void store_bytes(const Instruction& instruction, const PtxType& type, Word destination, const void* source,
                 Word bytes) {
  if (!instruction.reduction) {
    std::memmove(std::bit_cast<void*>(destination), source, bytes);
    return;
  }
  const auto reduce = type.bits == 8    ? reduce_elements<std::uint8_t>
                      : type.bits == 16 ? reduce_elements<std::uint16_t>
                      : type.bits == 32 ? reduce_elements<std::uint32_t>
                                        : reduce_elements<std::uint64_t>;
  reduce(instruction, type, destination, source, bytes);
}

ThreadAccess make_bulk_access(const WarpCall& call, int lane, AddressSpace space, bool is_write, Word address,
                              Word bytes, PendingAccesses* accesses) {
  const AccessKind write_kind = call.instruction.reduction ? AccessKind::AtomicWrite : AccessKind::Write;
  ThreadAccess access =
      call.make_access(lane, space, is_write ? write_kind : AccessKind::Read, address, bytes, accesses);
  access.is_async_proxy = true;
  return access;
}

/// The copy of one box between a tensor and shared memory, in which its rows are consecutive before swizzling.
class BoxTransfer {
 public:
  BoxTransfer(const WarpCall& call, int lane, const TensorMapRequest& map)
      : call_(call),
        lane_(lane),
        map_(map),
        type_(map.get_element_type()),
        element_bytes_(type_.bits / 8),
        row_bytes_(map.box[0] * element_bytes_),
        is_store_(call.instruction.writes_global_memory) {
    for (int axis = 0; axis < map.rank; ++axis)
      start_[axis] = static_cast<std::int32_t>(call.get_operand(7 + axis, lane));
    for (int axis = 1; axis < map.rank; ++axis) row_count_ *= count_steps(axis);
    call.check_alignment(lane, "the box's start along the contiguous axis", start_[0] * element_bytes_, chunk_bytes);
    if (is_store_ && std::ranges::min(start_) < 0)
      call.throw_error(lane, "invalid-operand", fmt::format("its coordinate {} is negative", std::ranges::min(start_)));
    if (map.swizzle_bytes != 0 && row_bytes_ != map.swizzle_bytes)
      call.throw_error(
          lane, "invalid-operand",
          fmt::format("a row of its box has {} bytes, and the swizzle spans {}", row_bytes_, map.swizzle_bytes));
  }

  [[nodiscard]] Word get_bytes() const { return row_count_ * row_bytes_; }

  void transfer_rows(Word shared_address, PendingAccesses* accesses) const {
    const auto width = static_cast<Word>(map_.shape[0]);
    const Word first_byte = std::clamp<Word>(-start_[0], 0, map_.box[0]) * element_bytes_;
    const Word end_byte = std::clamp<Word>(width - start_[0], 0, map_.box[0]) * element_bytes_;
    for (Word row = 0; row < row_count_; ++row, shared_address += row_bytes_) {
      const std::optional<Word> row_address = find_row_address(row);
      const Word valid_bytes = row_address ? std::max<Word>(end_byte - first_byte, 0) : 0;
      const Word global_address = row_address.value_or(0) + first_byte;
      ThreadAccess shared_access =
          make_bulk_access(call_, lane_, AddressSpace::Shared, !is_store_, shared_address, row_bytes_, accesses);
      shared_access.needs_initialized_memory &= valid_bytes == row_bytes_;
      call_.check_access(shared_access);
      ThreadAccess global_access =
          make_bulk_access(call_, lane_, AddressSpace::Global, is_store_, global_address, valid_bytes, accesses);
      global_access.is_address_trusted = true;
      call_.check_access(global_access);
      RowBuffer buffer;
      if (is_store_) {
        copy_swizzled_row(shared_address, buffer);
        store_bytes(call_.instruction, type_, global_address, buffer.data() + first_byte, valid_bytes);
      } else {
        if (valid_bytes != row_bytes_) fill_row(buffer);
        if (valid_bytes != 0)
          std::memcpy(buffer.data() + first_byte, std::bit_cast<const void*>(global_address), valid_bytes);
        if (type_.mantissa_bits == 10 && type_.bits == 32) round_to_tf32(buffer);
        copy_swizzled_row(shared_address, buffer);
      }
    }
  }

 private:
  using RowBuffer = std::array<char, 256 * sizeof(double)>;

  [[nodiscard]] Word count_steps(int axis) const { return (map_.box[axis] + map_.steps[axis] - 1) / map_.steps[axis]; }

  /// Returns the address of the first element of `row` of the box, or nullopt if the row is outside the tensor.
  [[nodiscard]] std::optional<Word> find_row_address(Word row) const {
    Word address = std::bit_cast<Word>(map_.data) + (start_[0] * element_bytes_);
    for (int axis = 1; axis < map_.rank; row /= count_steps(axis++)) {
      const Word index = start_[axis] + (row % count_steps(axis) * map_.steps[axis]);
      if (index < 0 || index >= static_cast<Word>(map_.shape[axis])) return std::nullopt;
      address += index * static_cast<Word>(map_.strides[axis]);
    }
    return address;
  }

  void fill_row(RowBuffer& buffer) const {
    const std::uint64_t fill_bits = map_.fills_with_nan ? encode_float(type_, std::nan("")) : 0;
    for (Word offset = 0; offset < row_bytes_; offset += element_bytes_)
      std::memcpy(&buffer[offset], &fill_bits, element_bytes_);
  }

  void round_to_tf32(RowBuffer& buffer) const {
    for (Word offset = 0; offset < row_bytes_; offset += element_bytes_) {
      float value = 0;
      std::memcpy(&value, &buffer[offset], sizeof(value));
      const auto bits = static_cast<std::uint32_t>(encode_float(type_, value));
      std::memcpy(&buffer[offset], &bits, sizeof(bits));
    }
  }

  void copy_swizzled_row(Word shared_address, RowBuffer& buffer) const {
    for (Word offset = 0; offset < row_bytes_; offset += chunk_bytes) {
      char* chunk = std::bit_cast<char*>(apply_swizzle(shared_address + offset, map_.swizzle_bytes));
      std::memcpy(is_store_ ? &buffer[offset] : chunk, is_store_ ? chunk : &buffer[offset], chunk_bytes);
    }
  }

  const WarpCall& call_;
  int lane_;
  const TensorMapRequest& map_;
  PtxType type_;
  Word element_bytes_, row_bytes_, row_count_ = 1;
  bool is_store_;
  std::array<Word, TensorMapRequest::max_rank> start_{};
};

}  // namespace

Copies::Groups& Copies::get_groups(const WarpCall& call, int lane, bool is_bulk) {
  return groups_[is_bulk ? 1 : 0][(call.block.cluster_rank * limits::max_block_threads) + call.first_thread + lane];
}

PendingAccesses* Copies::join_open_group(const WarpCall& call, int lane, bool is_bulk) {
  if (call.checker == nullptr) return nullptr;
  Groups& groups = get_groups(call, lane, is_bulk);
  groups.last_probe = call.probe;
  return &groups.accesses.back();
}

void Copies::copy(const WarpCall& call) {
  std::uint32_t reading_mask = 0;
  const auto bytes = static_cast<int>(call.get_operand(4, call.get_first_lane()));
  if (bytes != 4 && bytes != 8 && bytes != 16)
    call.throw_error(call.get_first_lane(), "invalid-operand", fmt::format("its size {} is not 4, 8 or 16", bytes));
  for (const int lane : call.get_lanes()) {
    const Word destination = call.get_wide_operand(0, lane);
    const Word source = call.get_wide_operand(2, lane);
    const Word source_bytes = call.get_operand(5, lane);
    if (source_bytes > bytes)
      call.throw_error(lane, "invalid-operand",
                       fmt::format("its source size {} exceeds its size {}", source_bytes, bytes));
    call.check_shared_range(lane, destination, bytes);
    call.check_alignment(lane, "its destination", destination, bytes);
    PendingAccesses* accesses = join_open_group(call, lane, false);
    call.check_access(call.make_access(lane, AddressSpace::Shared, AccessKind::Write, destination, bytes, accesses));
    std::memset(std::bit_cast<void*>(destination), 0, bytes);
    if (source_bytes == 0) continue;
    call.check_alignment(lane, "its source", source, bytes);
    call.check_access(call.make_access(lane, AddressSpace::Global, AccessKind::Read, source, source_bytes, accesses));
    std::memcpy(std::bit_cast<void*>(destination), std::bit_cast<const void*>(source), source_bytes);
    reading_mask |= 1U << lane;
  }
  call.record_traffic(AddressSpace::Shared, true, 0, bytes, call.mask);
  call.record_traffic(AddressSpace::Global, false, 2, bytes, reading_mask);
}

void Copies::arrive_after_copies(const WarpCall& call) {
  for (const int lane : call.get_lanes()) {
    const auto accesses =
        call.checker != nullptr ? get_groups(call, lane, false).accesses : std::span<PendingAccesses>();
    mbarriers_.arrive_after(call, lane, call.get_wide_operand(0, lane), accesses,
                            static_cast<int>(call.get_operand(2, lane)));
  }
}

void Copies::for_each_destination(const WarpCall& call, int lane, Word address, Word bytes,
                                  const std::function<void(Word, PendingAccesses*)>& transfer) {
  if (call.instruction.writes_global_memory) return transfer(address, join_open_group(call, lane, true));
  call.check_shared_range(lane, address, bytes);
  const Word mbarrier = call.get_wide_operand(0, lane);
  const unsigned addressed_rank = *find_cluster_rank(call.block, address);
  if (find_cluster_rank(call.block, mbarrier) != addressed_rank)
    call.throw_error(lane, "invalid-operand", "its destination and its mbarrier are not in the same block");
  const std::uint32_t multicast_mask = call.get_operand(2, lane);
  if (multicast_mask >> get_cluster_size(call.block) != 0)
    call.throw_error(lane, "invalid-operand",
                     fmt::format("its multicast mask {:#x} exceeds the {} blocks of the cluster", multicast_mask,
                                 get_cluster_size(call.block)));
  for (const int rank : LaneMask{multicast_mask != 0 ? multicast_mask : 1U << addressed_rank}) {
    const Word distance = (Word{rank} - addressed_rank) * abi::block_window_bytes;
    Mbarriers::Transaction& transaction = mbarriers_.begin_transaction(call, lane, mbarrier + distance);
    transaction.bytes = bytes;
    transfer(address + distance, &transaction.accesses);
  }
}

void Copies::copy_bulk(const WarpCall& call) {
  const Instruction& instruction = call.instruction;
  for (const int lane : call.get_lanes()) {
    const Word destination = call.get_wide_operand(3, lane);
    const Word source = call.get_wide_operand(5, lane);
    const Word bytes = call.get_operand(7, lane);
    call.check_alignment(lane, "its destination", destination, chunk_bytes);
    call.check_alignment(lane, "its source", source, chunk_bytes);
    call.check_alignment(lane, "its size", bytes, chunk_bytes);
    if (instruction.reads_shared_memory) call.check_shared_range(lane, source, bytes);
    const auto get_space = [](bool is_shared) { return is_shared ? AddressSpace::Shared : AddressSpace::Global; };
    for_each_destination(call, lane, destination, bytes, [&](Word address, PendingAccesses* accesses) {
      call.check_access(
          make_bulk_access(call, lane, get_space(instruction.reads_shared_memory), false, source, bytes, accesses));
      call.check_access(
          make_bulk_access(call, lane, get_space(!instruction.writes_global_memory), true, address, bytes, accesses));
      store_bytes(instruction, instruction.type, address, std::bit_cast<const void*>(source), bytes);
    });
  }
}

void Copies::copy_tensor(const WarpCall& call) {
  for (const int lane : call.get_lanes()) {
    const Word shared_address = call.get_wide_operand(3, lane);
    const Word map_address = call.get_wide_operand(5, lane);
    call.check_access(call.make_access(lane, AddressSpace::Global, AccessKind::Read, map_address, tensor_map_bytes));
    const auto map = decode_tensor_map(std::bit_cast<const void*>(map_address));
    if (!map)
      call.throw_error(lane, "invalid-operand",
                       "its tensor map is not the result of `cuTensorMapEncodeTiled` or `kiln.TensorMap`");
    if (map->rank != call.instruction.count)
      call.throw_error(lane, "invalid-operand",
                       fmt::format("its tensor map has {}", format_count(map->rank, "axis", "axes")));
    const BoxTransfer box(call, lane, *map);
    call.check_alignment(lane, "its shared address", shared_address, 128);
    call.check_shared_range(lane, shared_address, box.get_bytes());
    for_each_destination(call, lane, shared_address, box.get_bytes(),
                         [&](Word address, PendingAccesses* accesses) { box.transfer_rows(address, accesses); });
  }
}

void Copies::store_async(const WarpCall& call) {
  const int bytes = call.instruction.count * 4;
  for (const int lane : call.get_lanes()) {
    std::array<std::uint32_t, 4> words{};
    for (int i = 0; i < call.instruction.count; ++i) words[i] = call.get_operand(5 + i, lane);
    call.check_alignment(lane, "its destination", call.get_wide_operand(3, lane), bytes);
    for_each_destination(
        call, lane, call.get_wide_operand(3, lane), bytes, [&](Word address, PendingAccesses* accesses) {
          call.check_access(make_bulk_access(call, lane, AddressSpace::Shared, true, address, bytes, accesses));
          store_bytes(call.instruction, call.instruction.type, address, words.data(), bytes);
        });
  }
}

void Copies::commit_groups(const WarpCall& call, bool is_bulk) {
  if (call.checker == nullptr) return;
  for (const int lane : call.get_lanes()) get_groups(call, lane, is_bulk).accesses.emplace_back();
}

void Copies::wait_for_groups(const WarpCall& call, bool is_bulk) {
  if (call.checker == nullptr) return;
  for (const int lane : call.get_lanes()) {
    std::vector<PendingAccesses>& groups = get_groups(call, lane, is_bulk).accesses;
    const auto end =
        groups.end() - std::min<std::ptrdiff_t>(std::ptrdiff_t{call.get_operand(0, lane)} + 1, std::ssize(groups));
    for (PendingAccesses& group : std::span(groups.begin(), end))
      call.checker->complete_accesses(group, ThreadOrder::issuing_thread, call.instruction.waits_only_for_reads);
    groups.erase(std::remove_if(groups.begin(), end, [](const PendingAccesses& group) { return group.ranges.empty(); }),
                 end);
  }
}

void Copies::check_finished_block(const ThreadCode& code, const Grid& grid, const abi::Block& block) const {
  const auto reads_shared_memory = [](const PendingAccesses& group) {
    return std::ranges::any_of(group.ranges, &PendingAccesses::Range::is_shared);
  };
  for (const auto& [thread, groups] : groups_[1]) {
    if (thread / limits::max_block_threads != block.cluster_rank ||
        std::ranges::none_of(groups.accesses, reads_shared_memory))
      continue;
    throw KernelError(make_probe_error(
        "missing-wait", code.probes[groups.last_probe],
        fmt::format("a bulk store of {} may still read shared memory when the block finishes; commit it, and wait with "
                    "`cp.async.bulk.wait_group.read`",
                    describe_thread(grid, get_linear_block_index(block), thread % limits::max_block_threads))));
  }
}

}  // namespace kiln::runtime
