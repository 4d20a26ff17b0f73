// Partial control-flow linearization: the order in which a gang runs a kernel's basic blocks.
//
// A uniform branch stays a branch. At a divergent branch both successors become pending, and the gang continues with
// the first pending block in a fixed order, which is topological apart from back edges and keeps loops contiguous. So
// divergent lanes reconverge as early as possible. This follows Moll and Hack, "Partial Control-Flow Linearization"
// (PLDI 2018), except that a block with no active lane is always skipped.
#pragma once

#include <set>

#include "spmd/job.h"

namespace kiln::spmd {

/// Returns whether the launch fails in `block` or directly after it, so that its lanes never need to reconverge.
bool is_fatal(const llvm::BasicBlock* block);

class Linearization {
 public:
  /// A set of positions in the block order.
  using Positions = std::set<int>;

  struct Node {
    llvm::BasicBlock* block;
    Positions pending_blocks;   ///< The other blocks that may have lanes pending when this one starts.
    bool is_divergent = false;  ///< Whether its terminator is a divergent branch.
    bool is_join = false;       ///< Whether lanes may arrive at different times.
    bool may_be_empty = true;
    int same_lanes_as = 0;  ///< The position of the earliest block that always has the same active lanes.
  };

  /// Orders the blocks of `function`, whose loops must be in loop-simplify and LCSSA form.
  Linearization(llvm::Function& function, const Analyses& analyses);

  /// Recomputes the nodes' properties, with `is_uniform` classifying the branch conditions.
  void update_divergence(llvm::function_ref<bool(const llvm::Value*)> is_uniform);

  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }
  [[nodiscard]] int get_position(const llvm::BasicBlock* block) const { return positions_.at(block); }
  [[nodiscard]] bool contains(const llvm::BasicBlock* block) const { return positions_.contains(block); }

 private:
  void order_blocks(llvm::Function& function);
  [[nodiscard]] llvm::SmallVector<int, 2> get_successors(int position) const;
  bool propagate_pending_blocks();
  [[nodiscard]] std::optional<int> find_dominator_with_same_lanes(int position) const;
  void find_equal_masks();

  const Analyses& analyses_;
  std::vector<Node> nodes_;
  llvm::DenseMap<const llvm::BasicBlock*, int> positions_;
};

}  // namespace kiln::spmd
