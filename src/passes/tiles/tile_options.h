// The target properties that tile lowering depends on.
#pragma once

#include "ir/stmt.h"
#include "passes/simd.h"

namespace kiln::passes {

class LoopNestBuilder;

/// The interface for lowering tiles that the threads of a block compute cooperatively. Operands are element-wise.
class CooperativeTileLowering {
 public:
  virtual ~CooperativeTileLowering() = default;

  /// Returns whether the thread block has the capacity to store `tile`.
  [[nodiscard]] virtual bool can_store(const ir::Expr& tile) const = 0;
  virtual ir::Region lower_operation(LoopNestBuilder& builder, const ir::Reduce& node) const = 0;
  virtual ir::Region lower_operation(LoopNestBuilder& builder, const ir::Scan& node) const = 0;
  virtual ir::Region lower_operation(LoopNestBuilder& builder, const ir::Argsort& node) const = 0;
  virtual void lower_operation(LoopNestBuilder& builder, const ir::Matmul& node, const ir::Region& result) const = 0;
};

/// Options for `lower_tiles`. The defaults describe one scalar thread.
struct TileOptions {
  Simd simd{8, 16};
  int thread_count = 1;         ///< The number of cores that one operation may be distributed across.
  bool use_prefetches = false;  ///< Set if the arguments are too large for a core's caches.
  /// If set, tiles are computed cooperatively by the thread block, except in loops that satisfy `is_per_thread`.
  const CooperativeTileLowering* cooperative_lowering = nullptr;
};

/// Returns whether each iteration of `loop` runs in one thread of a block.
inline bool is_per_thread(const ir::For& loop) {
  return loop.binding >= ir::Binding::ThreadX || loop.role != ir::LoopRole::None;
}

}  // namespace kiln::passes
