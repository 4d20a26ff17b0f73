#include "spmd/linearization.h"

#include <llvm/ADT/PostOrderIterator.h>

#include "jit/cuda/thread_calls.h"

namespace kiln::spmd {

using namespace llvm;

bool is_fatal(const BasicBlock* block) {
  constexpr int max_chain_length = 4;
  const auto needs_gang = [](const Instruction& instruction) {
    const StringRef callee = get_callee_name(&instruction);
    return is_wait(callee) || is_warp_operation(callee) || callee == builtin::observe;
  };
  SmallVector<const BasicBlock*, max_chain_length> chain{block};
  while (chain.size() < max_chain_length && chain.back()->getSingleSuccessor() != nullptr)
    chain.push_back(chain.back()->getSingleSuccessor());
  return isa<UnreachableInst>(chain.back()->getTerminator()) && !block->isEntryBlock() &&
         none_of(chain, [&](const BasicBlock* chain_block) { return any_of(*chain_block, needs_gang); });
}

Linearization::Linearization(Function& function, const Analyses& analyses) : analyses_(analyses) {
  order_blocks(function);
}

/// Orders the blocks in a preorder of the dominator tree, where a loop's exits are children of its header, after its
/// body.
void Linearization::order_blocks(Function& function) {
  DenseMap<const BasicBlock*, SmallVector<BasicBlock*, 2>> children;
  for (BasicBlock* block : ReversePostOrderTraversal(&function)) {
    if (block->isEntryBlock() || is_fatal(block)) continue;
    const BasicBlock* parent = analyses_.dominators[block]->getIDom()->getBlock();
    for (const Loop* loop = analyses_.loops[parent]; loop != nullptr && !loop->contains(block);
         loop = loop->getParentLoop())
      parent = loop->getHeader();
    children[parent].push_back(block);
  }
  for (SmallVector<BasicBlock*> worklist{&function.getEntryBlock()}; !worklist.empty();) {
    BasicBlock* block = worklist.pop_back_val();
    positions_[block] = static_cast<int>(nodes_.size());
    nodes_.push_back({block});
    auto& block_children = children[block];
    if (const Loop* loop = analyses_.loops[block])
      std::stable_partition(block_children.begin(), block_children.end(),
                            [&](const BasicBlock* child) { return loop->contains(child); });
    append_range(worklist, reverse(block_children));
  }
}

SmallVector<int, 2> Linearization::get_successors(int position) const {
  SmallVector<int, 2> targets;
  for (const BasicBlock* successor : successors(nodes_[position].block)) {
    if (contains(successor) && !is_contained(targets, positions_.at(successor)))
      targets.push_back(positions_.at(successor));
  }
  return targets;
}

/// Runs one propagation pass. Returns whether the pending set of a loop header grew, which requires another pass.
bool Linearization::propagate_pending_blocks() {
  bool has_changed = false;
  for (int position = 0; position < std::ssize(nodes_); ++position) {
    const Node& node = nodes_[position];
    // A loop header can only be the first of the pending blocks, reached by a back edge.
    const auto propagate_to_next = [&](Positions pending_positions) {
      while (!pending_positions.empty()) {
        const int next_position = pending_positions.extract(pending_positions.begin()).value();
        Positions& next_pending = nodes_[next_position].pending_blocks;
        const std::size_t old_size = next_pending.size();
        next_pending.insert(pending_positions.begin(), pending_positions.end());
        if (next_position > position) return;
        has_changed |= next_pending.size() != old_size;
      }
    };
    propagate_to_next(node.pending_blocks);
    Positions pending_after = node.pending_blocks;
    for (const int target : get_successors(position)) {
      nodes_[target].is_join |= node.pending_blocks.contains(target);
      if (!node.is_divergent) pending_after = node.pending_blocks;
      pending_after.insert(target);
      if (!node.is_divergent) propagate_to_next(pending_after);
    }
    if (node.is_divergent) propagate_to_next(pending_after);
  }
  return has_changed;
}

/// Returns the nearest dominator in the same loop, if all of its lanes reach `position` within the same iteration.
std::optional<int> Linearization::find_dominator_with_same_lanes(int position) const {
  const BasicBlock* block = nodes_[position].block;
  const Loop* loop = analyses_.loops[block];
  if (loop != nullptr && loop->getHeader() == block) return std::nullopt;
  const DomTreeNode* node = analyses_.dominators[block]->getIDom();
  while (node != nullptr && analyses_.loops[node->getBlock()] != loop) node = node->getIDom();
  if (node == nullptr) return std::nullopt;
  const int start = positions_.at(node->getBlock());
  Positions visited_positions{start, position};
  for (SmallVector<int> worklist{start}; !worklist.empty();) {
    const auto targets = get_successors(worklist.pop_back_val());
    if (targets.empty()) return std::nullopt;
    for (const int next_position : targets) {
      if (next_position > position || next_position <= start) return std::nullopt;
      if (visited_positions.insert(next_position).second) worklist.push_back(next_position);
    }
  }
  return start;
}

void Linearization::find_equal_masks() {
  // A loop header has the mask of the lanes that entered the loop, until this set records that some may exit early.
  Positions divergent_headers;
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (int position = 1; position < std::ssize(nodes_); ++position) {
      Node& node = nodes_[position];
      if (const auto dominator = find_dominator_with_same_lanes(position)) {
        node.same_lanes_as = nodes_[*dominator].same_lanes_as;
        node.may_be_empty = false;
        continue;
      }
      Positions sources;
      for (const BasicBlock* predecessor : predecessors(node.block)) {
        if (contains(predecessor) && positions_.at(predecessor) < position)
          sources.insert(nodes_[positions_.at(predecessor)].is_divergent
                             ? position
                             : nodes_[positions_.at(predecessor)].same_lanes_as);
      }
      node.same_lanes_as =
          sources.size() == 1 && !node.is_join && !divergent_headers.contains(position) ? *sources.begin() : position;
      node.may_be_empty = true;
    }
    for (const Loop* loop : analyses_.loops.getLoopsInPreorder()) {
      const int header = positions_.at(loop->getHeader());
      const Node& latch = nodes_[positions_.at(loop->getLoopLatch())];
      if (latch.is_divergent || latch.same_lanes_as != nodes_[header].same_lanes_as)
        has_changed |= divergent_headers.insert(header).second;
    }
  }
}

void Linearization::update_divergence(function_ref<bool(const Value*)> is_uniform) {
  for (int position = 0; position < std::ssize(nodes_); ++position) {
    Node& node = nodes_[position];
    node.is_divergent = get_successors(position).size() == 2 &&
                        !is_uniform(cast<BranchInst>(node.block->getTerminator())->getCondition());
  }
  while (propagate_pending_blocks()) {
  }
  find_equal_masks();
}

}  // namespace kiln::spmd
