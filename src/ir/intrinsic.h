// The functions of the targets' preludes that lowering calls, with their signatures and effects.
#pragma once

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/op.h"
#include "kiln/dtype.h"

namespace kiln::ir {

/// A prelude function that a `Call` can name. Each comment shows its signature as `<immediates>(operands)`.
enum class Intrinsic : std::uint8_t {
  // All targets.
  Argsort,               ///< (keys, order, scratch, count)
  TileArgument,          ///< (elements, extents...): a tile in memory, as a value of a `Print`.
  AtomicLoad,            ///< <dtype>(address)
  AtomicAdd,             ///< (address, value). Like the next four, it returns the previous value.
  AtomicMax,             ///< (address, value)
  AtomicMin,             ///< (address, value)
  AtomicExchange,        ///< (address, value)
  AtomicCas,             ///< (address, expected, value)
                         // CPU only.
  LanesBelow,            ///< <lane count>(first, end): the mask of `first + lane < end`, where the sum does not wrap.
  Prefetch,              ///< <for writing, locality>(address)
  CountToNextCacheLine,  ///< (address): the number of elements before the next cache line.
  Transpose,             ///< <prefetches>(to, stride, first row, second row, row count, column count)
  ConsumeCycles,         ///< (cycles): false if the host has stopped the launch.
                         // GPU only.
  MergedIndex,           ///< (keys, order, index, run length, count): one step of a parallel merge sort.
  ExportTile,            ///< (elements, count): copies a tile to memory that the host can read.
  LoadVector,            ///< <width>(to, from), or (to, from, condition, other)
  StoreVector,           ///< <width>(to, from)
  CopyAsync,             ///< <width>(to, from, condition)
  CommitCopies,          ///< ()
  WaitForCopies,         ///< <maximum pending groups>()
  StoreInCluster,        ///< <block count>(address, value)
  LoadMatrices,          ///< <transposed>(to, row)
  ToTf32,                ///< (value)
  MultiplyFloat16,       ///< (a, b, four accumulators): one tensor core instruction, like the next two.
  MultiplyBFloat16,
  MultiplyTf32,
};

/// A compile-time operand. It prints as a template argument.
using Immediate = std::variant<std::int64_t, bool, Op, DType>;

enum class OperandKind : std::uint8_t { ReadAddress, WrittenAddress, Index, Condition, Scalar };

enum class IntrinsicEffect : std::uint8_t {
  None,         ///< The result depends only on the operands.
  ReadsMemory,  ///< Reads through its address operands. An unused call may be removed.
  SideEffects,  ///< The call must not be moved, duplicated or removed.
};

struct IntrinsicInfo {
  Intrinsic intrinsic;
  std::string_view name;  ///< The function's name in the prelude.
  IntrinsicEffect effect;
  std::size_t immediate_count;
  std::vector<OperandKind> operands;
  std::vector<OperandKind> optional_operands;  ///< A call has any prefix of these after `operands`.
};

const IntrinsicInfo& get_intrinsic_info(Intrinsic intrinsic);

}  // namespace kiln::ir
