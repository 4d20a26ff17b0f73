// The PTX instructions that the runtime executes for a whole warp, because they exchange data between threads or have
// state outside the kernel. All other instructions become ordinary code.
#pragma once

#include <string>

#include "runtime/ptx_types.h"

namespace kiln::runtime {

/// Each comment gives the operands and, after the arrow, the results. They are passed in 32-bit slots. An address or a
/// value marked with a star takes two slots, the low half first. A polling instruction never blocks: its first result
/// says whether its condition holds.
enum class Opcode : std::uint8_t {
  Reduce,  ///< member mask, value -> value
  Match,   ///< member mask, value* -> the mask of the members with that value

  LoadMatrices,   ///< row address -> one register per matrix
  StoreMatrices,  ///< row address, one register per matrix
  Mma,            ///< the registers of A, B and C -> those of D

  WarpgroupMma,  ///< see `WarpgroupMmaSlot` -> the registers of D, the 1-based number of its group
  WarpgroupFence,
  WarpgroupCommit,
  WarpgroupWait,   ///< the number of groups that may stay pending; polls
  UseAccumulator,  ///< the number of the group that computes the register, or zero

  BarrierArrive,  ///< barrier number, thread count or zero for the block, predicate
  BarrierWait,    ///< polls -> the number of true predicates, the number of false ones
  ClusterArrive,
  ClusterWait,  ///< polls

  MbarrierInit,        ///< address, arrival count
  MbarrierInvalidate,  ///< address
  MbarrierUpdate,      ///< address, arrivals, change in expected bytes, dropped arrivals -> previous state*
  MbarrierWait,        ///< address, phase parity; polls

  Copy,  ///< destination address, source address, bytes, bytes to read
  CopyCommit,
  CopyWait,    ///< the number of groups that may stay pending
  CopyArrive,  ///< mbarrier address, arrivals

  BulkCopy,    ///< mbarrier address or null, multicast mask, destination address, source address, bytes
  TensorCopy,  ///< mbarrier address or null, multicast mask, shared address, tensor map address, coordinates
  StoreAsync,  ///< mbarrier address, zero, destination address, values
  BulkCommit,
  BulkWait,  ///< the number of groups that may stay pending
  ProxyFence,
};

/// The operand slots of `Opcode::WarpgroupMma`.
struct WarpgroupMmaSlot {
  static constexpr int input_group = 0;  ///< The group that computes the accumulators, or zero.
  static constexpr int a = 1;            ///< A descriptor, or four registers.
  static constexpr int b = 5;            ///< A descriptor.
  static constexpr int accumulates = 7;
  static constexpr int scales = 8;       ///< 1 or -1, for A and for B.
  static constexpr int transposes = 10;  ///< Whether A and B are MN-major.
  static constexpr int accumulators = 12;
};

struct Instruction {
  Opcode opcode;
  std::string name;  ///< The text of its opcode and modifiers.
  PtxType type;      ///< The type of a reduction's elements, or of D.
  PtxType a_type, b_type, c_type;
  int m = 0, n = 0, k = 0;
  int count = 0;  ///< The number of matrices, coordinates or values.
  std::optional<Reduction> reduction;
  bool is_transposed = false;
  bool saturates = false;
  bool has_register_operand = false;  ///< Whether A is in registers.
  bool reads_shared_memory = false;   ///< Whether the source of a bulk copy is in shared memory.
  bool writes_global_memory = false;
  bool waits_only_for_reads = false;
  bool is_relaxed = false;  ///< Whether it orders memory only after a fence.
};

}  // namespace kiln::runtime
