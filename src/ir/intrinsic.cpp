#include "ir/intrinsic.h"

#include "kiln/array.h"
#include "support/diagnostic.h"

namespace kiln::ir {

const IntrinsicInfo& get_intrinsic_info(Intrinsic intrinsic) {
  using enum Intrinsic;
  using enum IntrinsicEffect;
  using enum OperandKind;
  static const std::vector multiply_operands{ReadAddress,    ReadAddress,    WrittenAddress,
                                             WrittenAddress, WrittenAddress, WrittenAddress};
  static const IntrinsicInfo table[] = {
      {Argsort, "argsort", SideEffects, 0, {ReadAddress, WrittenAddress, WrittenAddress, Index}},
      {TileArgument, "tile", ReadsMemory, 0, {Scalar}, std::vector(max_rank, Index)},
      {AtomicLoad, "atomic_load", SideEffects, 1, {ReadAddress}},
      {AtomicAdd, "atomic_add", SideEffects, 0, {WrittenAddress, Scalar}},
      {AtomicMax, "atomic_max", SideEffects, 0, {WrittenAddress, Scalar}},
      {AtomicMin, "atomic_min", SideEffects, 0, {WrittenAddress, Scalar}},
      {AtomicExchange, "atomic_exchange", SideEffects, 0, {WrittenAddress, Scalar}},
      {AtomicCas, "atomic_cas", SideEffects, 0, {WrittenAddress, Scalar, Scalar}},
      {LanesBelow, "lanes_below", None, 1, {Index, Index}},
      {Prefetch, "prefetch", SideEffects, 2, {ReadAddress}},
      {CountToNextCacheLine, "to_next_line", None, 0, {ReadAddress}},
      {Transpose, "transpose", SideEffects, 1, {WrittenAddress, Index, ReadAddress, ReadAddress, Index, Index}},
      {ConsumeCycles, "spend", SideEffects, 0, {Index}},
      {MergedIndex, "merged_index", ReadsMemory, 0, {ReadAddress, ReadAddress, Index, Index, Index}},
      {ExportTile, "keep", SideEffects, 0, {ReadAddress, Index}},
      {LoadVector, "load_vector", SideEffects, 1, {WrittenAddress, ReadAddress}, {Condition, Scalar}},
      {StoreVector, "store_vector", SideEffects, 1, {WrittenAddress, ReadAddress}},
      {CopyAsync, "copy_async", SideEffects, 1, {WrittenAddress, ReadAddress, Condition}},
      {CommitCopies, "commit_copies", SideEffects, 0, {}},
      {WaitForCopies, "wait_for_copies", SideEffects, 1, {}},
      {StoreInCluster, "store_in_cluster", SideEffects, 1, {WrittenAddress, Scalar}},
      {LoadMatrices, "load_matrices", SideEffects, 1, {WrittenAddress, ReadAddress}},
      {ToTf32, "to_tf32", None, 0, {Scalar}},
      {MultiplyFloat16, "multiply_float16", SideEffects, 0, multiply_operands},
      {MultiplyBFloat16, "multiply_bfloat16", SideEffects, 0, multiply_operands},
      {MultiplyTf32, "multiply_tf32", SideEffects, 0, multiply_operands},
  };
  static_assert(std::size(table) == static_cast<std::size_t>(MultiplyTf32) + 1);
  const IntrinsicInfo& entry = table[static_cast<std::size_t>(intrinsic)];
  check_invariant(entry.intrinsic == intrinsic, "the table of intrinsics is out of order");
  return entry;
}

}  // namespace kiln::ir
