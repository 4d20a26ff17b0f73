// Lets the lanes of a gang make progress while others spin. In lockstep, a lane that has acquired a lock would wait at
// the loop's exit for the lanes that spin on that lock. So the kernel becomes a state machine for each lane:
//   A; while (locked) {} B; shuffle; C   =>   do {
//                                               if (state == 0) { A; state = 1 }
//                                               else if (state == 1) { if (!locked) { B; state = 2 } }
//                                               else if (state == 2 && all members are here) { shuffle; C; state = done
//                                               }
//                                             } while (state != done)
// A lane is suspended before each barrier and warp operation, and on the back edge of each loop that contains one of
// those or spins, which keeps the control flow reducible. All calls of one kind of warp operation share a state, so
// lanes from two branches pair up. Values that live across a suspension are no longer uniform, so only kernels that
// could deadlock are transformed.
#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/SmallVectorExtras.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/SSAUpdater.h>

#include "jit/cuda/thread_calls.h"
#include "spmd/shapes.h"

namespace kiln::spmd {
namespace {

using namespace llvm;

using BlockList = SmallSetVector<const BasicBlock*, 16>;

constexpr unsigned all_lanes = ~0U;
constexpr unsigned done_state = ~0U;

bool is_barrier(StringRef callee) { return callee == builtin::sync_block || callee == builtin::sync_grid; }

/// Returns whether `instruction` may end the wait of another thread.
bool is_signal(const Instruction& instruction) {
  if (is_instruction_call(&instruction)) return !cast<CallInst>(instruction).hasFnAttr(builtin::polls_attribute);
  return get_callee_name(&instruction) == builtin::fence ||
         (!isa<LoadInst>(instruction) && (instruction.isAtomic() || instruction.isVolatile())) ||
         (is_external_call(&instruction) && !cast<CallInst>(instruction).doesNotReturn() &&
          !get_callee_name(&instruction).starts_with("kiln_"));
}

/// Returns whether lanes could signal a spinning thread between the start of one of `blocks` and the next barrier.
bool may_signal(BlockList blocks) {
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const BasicBlock* block = blocks[i];
    const auto barrier =
        find_if(*block, [](const Instruction& instruction) { return is_barrier(get_callee_name(&instruction)); });
    if (std::any_of(block->begin(), barrier, is_signal)) return true;
    if (barrier == block->end()) blocks.insert_range(successors(block));
  }
  return false;
}

/// Returns `blocks` and those that follow them without a back edge.
BlockList add_later_blocks(const Linearization& linearization, BlockList blocks) {
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    for (const BasicBlock* successor : successors(blocks[i])) {
      if (linearization.contains(successor) &&
          linearization.get_position(successor) > linearization.get_position(blocks[i]))
        blocks.insert(successor);
    }
  }
  return blocks;
}

/// Returns whether lanes in lockstep could wait for lanes of their own gang that are pending elsewhere.
bool may_deadlock(const Job& job) {
  const Analyses analyses(*job.kernel);
  const ShapeAnalysis shapes(*job.kernel, analyses, job.gang);
  const Linearization& linearization = shapes.linearization();
  for (const Linearization::Node& node : linearization.nodes()) {
    BlockList pending_blocks;
    for (const int position : node.pending_blocks) pending_blocks.insert(linearization.nodes()[position].block);
    // Tests the other sides of the branches that lead to `start`, up to where they join its own.
    const auto is_in_sibling = [&](const BasicBlock* start, function_ref<bool(const Instruction&)> matches) {
      const BlockList later_blocks = add_later_blocks(linearization, BlockList(&start, &start + 1));
      return any_of(add_later_blocks(linearization, pending_blocks),
                    [&](const BasicBlock* block) { return !later_blocks.contains(block) && any_of(*block, matches); });
    };
    SmallSetVector<StringRef, 4> warp_operations;
    for (const Instruction& instruction : *node.block) {
      const StringRef callee = get_callee_name(&instruction);
      if (has_member_mask(callee)) warp_operations.insert(callee);
      if (callee != builtin::yield) continue;
      if (cast<CallInst>(instruction).hasFnAttr(memory_poll_attribute)
              ? may_signal(pending_blocks)
              : is_in_sibling(analyses.loops[node.block]->getHeader(), is_signal))
        return true;
    }
    if (!pending_blocks.empty() && !warp_operations.empty() && is_in_sibling(node.block, [&](const Instruction& other) {
          return warp_operations.contains(get_callee_name(&other));
        }))
      return true;
  }
  return false;
}

struct SuspensionPoint {
  Instruction* next_instruction;  ///< The first instruction after the suspension point.
  WeakTrackingVH member_mask;     ///< The lanes that must have arrived or returned before this one resumes.
  bool is_barrier = false;
  int rendezvous = 0;  ///< For a warp operation or its probe, a number from 1 that is equal for those that can pair up.
  bool is_spinning = false;
};

/// The number of kinds of warp operation, times two for their probes. Their states precede those of the points.
constexpr int rendezvous_count = 6;

/// The one call that executes a kind of warp operation for the lanes at any of its call sites.
struct Rendezvous {
  SmallVector<AllocaInst*> operands;
  AllocaInst* result = nullptr;
  AllocaInst* member_mask = nullptr;
  AllocaInst* next_state = nullptr;
};

class LaneScheduler {
 public:
  explicit LaneScheduler(Job& job) : job_(job), kernel_(*job.kernel), builder_(kernel_.getContext()) {}

  void transform_kernel() {
    find_suspension_points();
    BasicBlock& entry = kernel_.getEntryBlock();
    // The values that stay in the entry block dominate the loop, and so keep their shapes.
    BasicBlock* body = entry.splitBasicBlock(find_if(entry, [&](const Instruction& instruction) {
      return instruction.isTerminator() ||
             std::ranges::count(points_, &instruction, &SuspensionPoint::next_instruction) > 0;
    }));
    const SmallVector<ReturnInst*> returns = collect_instructions<ReturnInst>(kernel_);
    create_dispatch_loop(body);
    for (ReturnInst* instruction : returns) emit_suspension(instruction->getParent(), builder_.getInt32(done_state));
    for (const auto [index, point] : enumerate(points_))
      split_at_point(point, builder_.getInt32(rendezvous_count + index + 1));
    repair_ssa();
  }

 private:
  /// Returns the suspension point for a barrier, a warp operation or the checker's probe of one, and otherwise nullopt.
  std::optional<SuspensionPoint> as_suspension_point(Instruction& instruction) {
    using Kind = runtime::Probe::Kind;
    const StringRef callee = get_callee_name(&instruction);
    const SuspensionPoint barrier{&instruction, builder_.getInt32(all_lanes), true};
    if (is_barrier(callee)) return barrier;
    if (has_member_mask(callee))
      return SuspensionPoint{&instruction, instruction.getOperand(0), false,
                             callee == builtin::shuffle  ? 1
                             : callee == builtin::ballot ? 2
                                                         : 3};
    if (is_instruction_call(&instruction) && instruction.getOperand(1) != builder_.getInt32(0))
      return SuspensionPoint{&instruction, instruction.getOperand(1)};
    const auto* probe = callee == builtin::observe ? dyn_cast<ConstantInt>(instruction.getOperand(0)) : nullptr;
    if (probe == nullptr) return std::nullopt;
    const Kind kind = job_.code.probes[probe->getZExtValue()].kind;
    if (kind == Kind::SyncBlock || kind == Kind::SyncGrid) return barrier;
    if (!is_contained({Kind::Shuffle, Kind::Vote, Kind::SyncWarp}, kind)) return std::nullopt;
    return SuspensionPoint{&instruction,
                           IRBuilder<>(&instruction).CreateTrunc(instruction.getOperand(1), builder_.getInt32Ty()),
                           false, 4 + static_cast<int>(kind) - static_cast<int>(Kind::Shuffle)};
  }

  static bool is_spin_loop(const Loop* loop) {
    return loop != nullptr && any_of(*loop->getLoopLatch(), [](const Instruction& instruction) {
             return get_callee_name(&instruction) == builtin::yield;
           });
  }

  /// Collects the suspension points. Warp operations get the lowest states, so they are preferred after a stall.
  void find_suspension_points() {
    const Analyses analyses(kernel_);
    const Linearization linearization(kernel_, analyses);
    SmallSetVector<const Loop*, 8> loops;
    for (const Linearization::Node& node : linearization.nodes()) {
      for (Instruction& instruction : *node.block) {
        const auto point = as_suspension_point(instruction);
        if (point) points_.emplace_back(*point).is_spinning = is_spin_loop(analyses.loops[node.block]);
        if (!point && get_callee_name(&instruction) != builtin::yield) continue;
        for (const Loop* loop = analyses.loops[node.block]; loop != nullptr; loop = loop->getParentLoop())
          loops.insert(loop);
      }
    }
    const auto barriers = std::ranges::stable_partition(points_, std::logical_not(), &SuspensionPoint::is_barrier);
    first_barrier_state_ = barriers.begin() - points_.begin() + rendezvous_count + 1;
    SmallVector<std::tuple<BasicBlock*, BasicBlock*, bool>> back_edges;
    for (const Loop* loop : loops) back_edges.emplace_back(loop->getLoopLatch(), loop->getHeader(), is_spin_loop(loop));
    for (auto [latch, header, is_spinning] : back_edges)
      points_.push_back({.next_instruction = SplitBlockPredecessors(header, latch, "")->getTerminator(),
                         .member_mask = builder_.getInt32(0),
                         .is_spinning = is_spinning});
  }

  BasicBlock* create_block() { return BasicBlock::Create(kernel_.getContext(), "", &kernel_); }

  Value* emit_ballot(Value* vote) {
    return create_call(builder_, builtin::ballot, builder_.getInt32Ty(),
                       {builder_.getInt32(all_lanes), builder_.CreateZExt(vote, builder_.getInt32Ty())});
  }

  void create_dispatch_loop(BasicBlock* body) {
    Type* word_type = builder_.getInt32Ty();
    BasicBlock& entry = kernel_.getEntryBlock();
    BasicBlock* header = create_block();
    BasicBlock* exit = create_block();
    latch_ = create_block();
    entry.getTerminator()->setSuccessor(0, header);
    IRBuilder<>(exit).CreateRetVoid();

    builder_.SetInsertPoint(latch_);
    next_state_ = builder_.CreatePHI(word_type, 0);
    next_blocked_among_ = builder_.CreatePHI(word_type, 0);
    builder_.CreateCondBr(builder_.CreateICmpEQ(next_state_, builder_.getInt32(done_state)), exit, header);

    builder_.SetInsertPoint(header);
    const auto create_phi = [&](Value* next_value) {
      PHINode* phi = builder_.CreatePHI(word_type, 2);
      phi->addIncoming(builder_.getInt32(0), &entry);
      phi->addIncoming(next_value, latch_);
      return phi;
    };
    Value* state = create_phi(next_state_);
    Value* blocked_among = create_phi(next_blocked_among_);
    live_lanes_ = create_call(builder_, builtin::active_lanes, word_type);
    // If every lane was blocked and none has returned since, a member mask includes lanes that will never arrive. One
    // suspension point then proceeds without them, as it does in lockstep.
    Value* is_stalled = builder_.CreateIsNull(emit_ballot(builder_.CreateICmpNE(blocked_among, live_lanes_)));
    Value* candidates = emit_ballot(builder_.CreateICmpULT(state, builder_.getInt32(first_barrier_state_)));
    candidates = builder_.CreateSelect(builder_.CreateIsNull(candidates), live_lanes_, candidates);
    Value* leader = builder_.CreateBinaryIntrinsic(Intrinsic::cttz, candidates, builder_.getFalse());
    Value* leader_state = create_call(builder_, builtin::shuffle, word_type, {live_lanes_, state, leader});
    forced_state_ = builder_.CreateSelect(is_stalled, leader_state, builder_.getInt32(done_state));
    dispatch_ = builder_.CreateSwitch(state, body);
  }

  /// Ends `block` with a jump to the latch, which sets the lane's next state to `state`.
  void emit_suspension(BasicBlock* block, Value* state, Value* blocked_among = nullptr) {
    if (Instruction* terminator = block->getTerminator()) terminator->eraseFromParent();
    IRBuilder<>(block).CreateBr(latch_);
    next_state_->addIncoming(state, block);
    next_blocked_among_->addIncoming(blocked_among != nullptr ? blocked_among : builder_.getInt32(0), block);
  }

  /// Continues in a new block for `state`.
  void begin_state(ConstantInt* state) {
    builder_.SetInsertPoint(create_block());
    dispatch_->addCase(state, builder_.GetInsertBlock());
  }

  /// Branches to `ready_block` if every live lane of `member_mask` is among `present_lanes`, or else stays in `state`.
  void emit_readiness_test(ConstantInt* state, Value* member_mask, Value* present_lanes, BasicBlock* ready_block) {
    BasicBlock* blocked_block = create_block();
    emit_suspension(blocked_block, state, live_lanes_);
    Value* is_ready =
        builder_.CreateIsNull(builder_.CreateAnd(member_mask, builder_.CreateXor(live_lanes_, present_lanes)));
    builder_.CreateCondBr(builder_.CreateOr(is_ready, builder_.CreateICmpEQ(forced_state_, state)), ready_block,
                          blocked_block);
  }

  /// Returns the active lanes whose `member_mask` equals this lane's.
  Value* emit_peer_search(Value* member_mask) {
    Type* word_type = builder_.getInt32Ty();
    BasicBlock* loop = create_block();
    BasicBlock* exit = create_block();
    builder_.CreateBr(loop);
    builder_.SetInsertPoint(loop);
    Value* lanes = create_call(builder_, builtin::active_lanes, word_type);
    Value* leader = builder_.CreateBinaryIntrinsic(Intrinsic::cttz, lanes, builder_.getFalse());
    Value* is_peer = builder_.CreateICmpEQ(
        member_mask, create_call(builder_, builtin::shuffle, word_type, {lanes, member_mask, leader}));
    Value* peers = emit_ballot(is_peer);
    builder_.CreateCondBr(is_peer, exit, loop);
    builder_.SetInsertPoint(exit);
    return peers;
  }

  Rendezvous create_rendezvous(CallInst& call, ConstantInt* state) {
    IRBuilder<> entry_builder(&kernel_.getEntryBlock(), kernel_.getEntryBlock().begin());
    const auto create_variable = [&](Type* type) { return entry_builder.CreateAlloca(type); };
    const auto load = [&](AllocaInst* variable) -> Value* {
      return builder_.CreateLoad(variable->getAllocatedType(), variable);
    };
    Rendezvous rendezvous{
        map_to_vector(call.args(), [&](const Value* operand) { return create_variable(operand->getType()); }),
        call.getType()->isVoidTy() ? nullptr : create_variable(call.getType()), create_variable(builder_.getInt32Ty()),
        create_variable(builder_.getInt32Ty())};
    begin_state(state);
    Value* member_mask = load(rendezvous.member_mask);
    BasicBlock* call_block = create_block();
    emit_readiness_test(state, member_mask, emit_peer_search(member_mask), call_block);
    builder_.SetInsertPoint(call_block);
    Value* result = builder_.CreateCall(call.getCalledFunction(), map_to_vector(rendezvous.operands, load));
    if (rendezvous.result != nullptr) builder_.CreateStore(result, rendezvous.result);
    emit_suspension(call_block, load(rendezvous.next_state));
    return rendezvous;
  }

  /// Replaces the call at `point` by a visit to its rendezvous, which continues in `next_state`.
  void join_rendezvous(const SuspensionPoint& point, BasicBlock* suspend_block, ConstantInt* next_state) {
    auto& call = cast<CallInst>(*point.next_instruction);
    ConstantInt* state = builder_.getInt32(point.rendezvous);
    if (!rendezvous_.contains(point.rendezvous)) rendezvous_[point.rendezvous] = create_rendezvous(call, state);
    const Rendezvous& rendezvous = rendezvous_[point.rendezvous];
    emit_suspension(suspend_block, state);
    builder_.SetInsertPoint(suspend_block->getTerminator());
    for (const auto [operand, variable] : zip(call.args(), rendezvous.operands))
      builder_.CreateStore(operand, variable);
    builder_.CreateStore(point.member_mask, rendezvous.member_mask);
    builder_.CreateStore(next_state, rendezvous.next_state);
    dispatch_->addCase(next_state, call.getParent());
    builder_.SetInsertPoint(&call);
    if (rendezvous.result != nullptr) call.replaceAllUsesWith(builder_.CreateLoad(call.getType(), rendezvous.result));
    call.eraseFromParent();
  }

  void split_at_point(const SuspensionPoint& point, ConstantInt* state) {
    BasicBlock* suspend_block = point.next_instruction->getParent();
    BasicBlock* resume_block = suspend_block->splitBasicBlock(point.next_instruction);
    if (point.rendezvous != 0) {
      join_rendezvous(point, suspend_block, state);
    } else {
      emit_suspension(suspend_block, state);
      begin_state(state);
      emit_readiness_test(state, point.member_mask, create_call(builder_, builtin::active_lanes, builder_.getInt32Ty()),
                          resume_block);
    }
    builder_.SetInsertPoint(resume_block->getFirstInsertionPt());
    if (job_.code.may_spin && !point.is_spinning)
      create_call(builder_, builtin::progress, builder_.getVoidTy(), builder_.getTrue());
  }

  void repair_ssa() {
    const DominatorTree dominators(kernel_);
    for (Instruction* value : collect_instructions<Instruction>(kernel_)) {
      const auto uses = to_vector(make_filter_range(
          make_pointer_range(value->uses()), [&](const Use* use) { return !dominators.dominates(value, *use); }));
      if (uses.empty()) continue;
      SSAUpdater updater;
      updater.Initialize(value->getType(), "");
      updater.AddAvailableValue(value->getParent(), value);
      for (Use* use : uses) updater.RewriteUse(*use);
    }
  }

  Job& job_;
  Function& kernel_;
  IRBuilder<> builder_;
  std::vector<SuspensionPoint> points_;
  unsigned first_barrier_state_ = 0;
  BasicBlock* latch_ = nullptr;
  SwitchInst* dispatch_ = nullptr;
  PHINode* next_state_ = nullptr;
  PHINode* next_blocked_among_ = nullptr;  ///< The live lanes if this lane could not resume, otherwise zero.
  Value* live_lanes_ = nullptr;
  Value* forced_state_ = nullptr;
  std::map<int, Rendezvous> rendezvous_;
};

}  // namespace

void schedule_lanes(Job& job) {
  const bool has_warp_operations = any_of(job.module, [](const Function& function) {
    return has_member_mask(function.getName()) && !function.use_empty();
  });
  job.has_lane_scheduler = (job.code.may_spin || has_warp_operations) && job.gang.lane_count > 1 && may_deadlock(job);
  if (job.has_lane_scheduler) LaneScheduler(job).transform_kernel();
}

}  // namespace kiln::spmd
