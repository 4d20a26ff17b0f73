// Turns the kernel of one thread into `kiln_gang`, which runs a gang of threads in the order of the linearization.
//
// Each pending block has variables for the mask of the lanes that have reached it and for the values of its phis. Only
// a join blends them. A loop header does not, since a lane that has exited has already stored its values for the exit.
#include <llvm/IR/MDBuilder.h>

#include "jit/cuda/thread_calls.h"
#include "spmd/convergence_check.h"
#include "spmd/gang_builder.h"

namespace kiln::spmd {
namespace {

using namespace llvm;
using Positions = Linearization::Positions;

constexpr std::size_t max_grouped_stores = 4;

/// A mutable stack variable that holds a `GangValue` of one type and shape.
class GangVariable {
 public:
  GangVariable() = default;
  GangVariable(GangBuilder& out, Type* type, const Shape& shape)
      : zero_(out.to_shape(out.make_uniform(Constant::getNullValue(type)), shape)) {
    for (const Value* value : flatten_value(zero_)) slots_.push_back(out.create_alloca(value->getType()));
  }

  void store(GangBuilder& out, const GangValue& lanes) const {
    for (const auto [value, slot] : zip_equal(flatten_value(out.to_shape(lanes, zero_.shape)), slots_))
      out.CreateStore(value, slot);
  }

  void clear(GangBuilder& out) const { store(out, zero_); }

  GangValue load(GangBuilder& out) const {
    GangValue lanes{zero_.type, zero_.shape};
    for (AllocaInst* slot : slots_) lanes.values.push_back(out.CreateLoad(slot->getAllocatedType(), slot));
    if (zero_.bits != nullptr) lanes.bits = lanes.values.pop_back_val();
    return lanes;
  }

 private:
  static Values flatten_value(GangValue lanes) {
    if (lanes.bits != nullptr) lanes.values.push_back(lanes.bits);
    return lanes.values;
  }

  GangValue zero_;
  SmallVector<AllocaInst*, 4> slots_;
};

class GangVectorizer {
 public:
  GangVectorizer(const Job& job, Analyses& analyses, const ShapeAnalysis& shapes, Function& function)
      : out_(job, shapes, function),
        analyses_(analyses),
        linearization_(shapes.linearization()),
        convergence_check_(out_, out_.to_bits(emit_entry_mask())) {}

  void emit_function() {
    for (const Linearization::Node& node : linearization_.nodes()) {
      BlockState& state = block_states_.emplace_back(out_.create_block(), out_.create_block(),
                                                     GangVariable(out_, out_.getInt1Ty(), {}));
      for (PHINode& phi : node.block->phis()) state.phis.emplace_back(out_, phi.getType(), out_.shapes.get_shape(&phi));
    }
    block_states_[0].arrived_mask.store(out_, emit_entry_mask());
    out_.CreateBr(block_states_[0].body_block);
    for (int position = 0; position < std::ssize(block_states_); ++position) emit_block(position);
  }

 private:
  struct BlockState {
    BasicBlock* test_block;  ///< Skips the block if no lane has arrived.
    BasicBlock* body_block;
    GangVariable arrived_mask;
    std::vector<GangVariable> phis;
    GangValue mask;
  };

  GangValue emit_entry_mask() {
    if (out_.gang.is_full) return out_.make_uniform(out_.getTrue());
    Value* remaining_threads =
        out_.CreateZExt(out_.CreateSub(out_.get_thread_count(), out_.get_first_thread()), out_.getInt64Ty());
    Value* absent_lane_count =
        out_.CreateBinaryIntrinsic(Intrinsic::usub_sat, out_.getInt64(out_.gang.lane_count), remaining_threads);
    return out_.from_bits(out_.CreateLShr(out_.make_full_mask(out_.gang.lane_count), absent_lane_count));
  }

  void emit_block(int position) {
    const Linearization::Node& node = linearization_.nodes()[position];
    BlockState& state = block_states_[position];
    out_.SetInsertPoint(state.test_block);
    if (node.may_be_empty) {
      emit_branch(
          out_.CreateIsNotNull(state.arrived_mask.load(out_).bits), [&] { out_.CreateBr(state.body_block); },
          [&] { jump_to_next_block(node.pending_blocks); });
    } else {
      out_.CreateBr(state.body_block);
    }
    out_.SetInsertPoint(state.body_block);
    if (position == 0 || out_.gang.lane_count == 1) {
      state.mask = out_.to_shape(emit_entry_mask(), {});
    } else {
      state.mask =
          node.same_lanes_as == position ? state.arrived_mask.load(out_) : block_states_[node.same_lanes_as].mask;
    }
    out_.mask = state.mask;
    for (const auto [phi, variable] : zip_equal(node.block->phis(), state.phis))
      out_.set_value(&phi, variable.load(out_));
    for (Instruction& instruction :
         make_range(node.block->getFirstNonPHIIt(), node.block->getTerminator()->getIterator())) {
      if (instruction.mayReadOrWriteMemory() && !isa<StoreInst>(instruction)) flush_stores();
      emit_instruction(instruction);
    }
    flush_stores();
    emit_terminator(position);
  }

  void emit_instruction(Instruction& instruction) {
    out_.start_instruction();
    if (auto* store = dyn_cast<StoreInst>(&instruction)) {
      buffer_store(*store);
    } else if (auto* load = dyn_cast<LoadInst>(&instruction)) {
      emit_load(out_, *load);
    } else if (auto* call = dyn_cast<CallInst>(&instruction)) {
      convergence_check_.emit_check(*call);
      emit_call(out_, *call);
    } else if (instruction.isAtomic()) {
      emit_atomic(out_, instruction);
    } else {
      emit_operation(out_, instruction);
    }
  }

  /// Buffers `store`, so that stores to adjacent fields of one struct are emitted together.
  void buffer_store(StoreInst& store) {
    if (!stores_.empty()) {
      ScalarEvolution& evolution = analyses_.evolution;
      StoreInst& last_store = *stores_.back();
      const auto get_bit_width = [&](const StoreInst& access) {
        return out_.layout.getTypeSizeInBits(getLoadStoreType(&access)).getFixedValue();
      };
      const auto distance = evolution.computeConstantDifference(evolution.getSCEV(store.getPointerOperand()),
                                                                evolution.getSCEV(last_store.getPointerOperand()));
      const bool is_adjacent = store.isSimple() && last_store.isSimple() &&
                               get_bit_width(store) == get_bit_width(last_store) &&
                               is_contained({8U, 16U, 32U, 64U}, get_bit_width(store)) && distance &&
                               *distance == get_bit_width(store) / 8 &&
                               !out_.shapes.get_shape(last_store.getPointerOperand()).is_run_uniform();
      if (!is_adjacent || stores_.size() == max_grouped_stores) flush_stores();
    }
    stores_.push_back(&store);
  }

  void flush_stores() {
    if (!stores_.empty()) emit_stores(out_, stores_);
    stores_.clear();
  }

  template <class Then, class Otherwise>
  void emit_branch(Value* condition, const Then& emit_then, const Otherwise& emit_else, MDNode* weights = nullptr) {
    BasicBlock* then_block = out_.create_block();
    BasicBlock* else_block = out_.create_block();
    out_.CreateCondBr(condition, then_block, else_block, weights);
    out_.SetInsertPoint(then_block);
    emit_then();
    out_.SetInsertPoint(else_block);
    emit_else();
  }

  void emit_terminator(int position) {
    const Linearization::Node& node = linearization_.nodes()[position];
    const auto* branch = dyn_cast<BranchInst>(node.block->getTerminator());
    if (branch == nullptr) return jump_to_next_block(node.pending_blocks);
    BasicBlock* then_block = branch->getSuccessor(0);
    BasicBlock* else_block = branch->getSuccessor(branch->getNumSuccessors() - 1);
    if (then_block == else_block) return emit_uniform_jump(position, then_block);
    const GangValue condition = out_.get_value(branch->getCondition());
    if (!linearization_.contains(then_block) || !linearization_.contains(else_block)) {
      const bool is_then_fatal = !linearization_.contains(then_block);
      Value* flags = out_.to_bits(condition);
      Value* failing_lanes = out_.CreateAnd(out_.mask.bits, is_then_fatal ? flags : out_.CreateNot(flags));
      Value* has_failure = out_.CreateIsNotNull(failing_lanes);
      if (out_.shapes.is_uniform(branch->getCondition()))
        has_failure = is_then_fatal ? condition.values[0] : out_.CreateNot(condition.values[0]);
      emit_branch(
          has_failure, [&] { emit_failure(node.block, is_then_fatal ? then_block : else_block, failing_lanes); },
          [&] { emit_uniform_jump(position, is_then_fatal ? else_block : then_block); },
          MDBuilder(out_.getContext()).createUnlikelyBranchWeights());
    } else if (const Loop* loop = analyses_.loops[node.block];
               node.is_divergent && loop != nullptr && loop->isLoopExiting(node.block)) {
      // In most iterations no lane exits. That path needs only the scalar mask bits, and blends nothing.
      const bool is_then_in_loop = loop->contains(then_block);
      Value* flags = out_.to_bits(condition);
      Value* exiting_lanes = out_.CreateAnd(out_.mask.bits, is_then_in_loop ? out_.CreateNot(flags) : flags);
      emit_branch(
          out_.CreateIsNull(exiting_lanes),
          [&] { emit_uniform_jump(position, is_then_in_loop ? then_block : else_block); },
          [&] {
            out_.mask = out_.from_bits(out_.mask.bits);
            emit_divergent_jump(position, out_.from_bits(flags), linearization_.get_position(then_block),
                                linearization_.get_position(else_block));
          },
          MDBuilder(out_.getContext()).createBranchWeights(15, 1));
    } else if (node.is_divergent) {
      emit_divergent_jump(position, condition, linearization_.get_position(then_block),
                          linearization_.get_position(else_block));
    } else {
      emit_branch(
          condition.values[0], [&] { emit_uniform_jump(position, then_block); },
          [&] { emit_uniform_jump(position, else_block); });
    }
  }

  void emit_uniform_jump(int position, BasicBlock* block) {
    const Linearization::Node& node = linearization_.nodes()[position];
    if (!linearization_.contains(block)) return emit_failure(node.block, block, out_.mask.bits);
    const int next_position = linearization_.get_position(block);
    transfer_lanes(position, next_position, out_.mask);
    Positions pending_blocks = node.pending_blocks;
    pending_blocks.insert(next_position);
    jump_to_next_block(pending_blocks, next_position);
  }

  void emit_divergent_jump(int position, const GangValue& condition, int then_position, int else_position) {
    const GangValue then_lanes = out_.combine_masks(Instruction::And, out_.mask, condition);
    const GangValue else_lanes = out_.combine_masks(Instruction::And, out_.mask, out_.invert_mask(condition));
    transfer_lanes(position, then_position, then_lanes);
    transfer_lanes(position, else_position, else_lanes);
    Positions pending_blocks = linearization_.nodes()[position].pending_blocks;
    pending_blocks.insert({then_position, else_position});
    const int header = std::min(then_position, else_position);
    if (header > position) return jump_to_next_block(pending_blocks);
    emit_branch(
        out_.CreateIsNotNull((header == then_position ? then_lanes : else_lanes).bits),
        [&] { jump_to_next_block(pending_blocks, header); },
        [&] {
          pending_blocks.erase(header);
          jump_to_next_block(pending_blocks);
        });
  }

  /// Adds `lanes` of the block at `position`, and their phi values, to the state of the block at `next_position`.
  void transfer_lanes(int position, int next_position, const GangValue& lanes) {
    const Linearization::Node& node = linearization_.nodes()[position];
    const BlockState& state = block_states_[next_position];
    const bool is_pending = node.pending_blocks.contains(next_position);
    state.arrived_mask.store(
        out_, is_pending ? out_.combine_masks(Instruction::Or, state.arrived_mask.load(out_), lanes) : lanes);
    for (const auto [phi, variable] : zip_equal(linearization_.nodes()[next_position].block->phis(), state.phis)) {
      const GangValue value = out_.get_value(phi.getIncomingValueForBlock(node.block));
      // The block's full mask suffices: a lane that branches elsewhere overwrites this value if it arrives later.
      variable.store(out_, is_pending ? out_.select(out_.mask, value, variable.load(out_)) : value);
    }
  }

  /// Jumps to the first of `pending_blocks`. `nonempty_position` is a block that is known to have lanes.
  void jump_to_next_block(const Positions& pending_blocks, std::optional<int> nonempty_position = std::nullopt) {
    if (pending_blocks.empty()) {
      out_.CreateRet(out_.getInt32(0));
      return;
    }
    const int next_position = *pending_blocks.begin();
    for (const int other_position : linearization_.nodes()[next_position].pending_blocks) {
      if (pending_blocks.contains(other_position)) continue;
      block_states_[other_position].arrived_mask.clear(out_);
      for (const GangVariable& variable : block_states_[other_position].phis) variable.clear(out_);
    }
    out_.CreateBr(next_position == nonempty_position ? block_states_[next_position].body_block
                                                     : block_states_[next_position].test_block);
  }

  /// Emits the fatal `block` as scalar code for the first of `lanes`.
  void emit_failure(const BasicBlock* predecessor, BasicBlock* block, Value* lanes) {
    Value* lane = out_.find_first_lane(lanes);
    out_.set_current_lane(lane);
    DenseMap<const Value*, Value*> scalar_values;
    const auto map_operand = [&](Value* scalar) {
      if (get_callee_name(scalar) == builtin::block) return out_.get_block();
      out_.start_instruction();
      return scalar_values.contains(scalar) ? scalar_values[scalar]
                                            : out_.make_lane_reader(out_.get_value(scalar))(lane);
    };
    for (; block != nullptr; predecessor = std::exchange(block, block->getSingleSuccessor())) {
      for (Instruction& instruction : make_range(block->begin(), block->getTerminator()->getIterator())) {
        const auto* phi = dyn_cast<PHINode>(&instruction);
        Value* value = phi != nullptr ? map_operand(phi->getIncomingValueForBlock(predecessor))
                                      : out_.clone_instruction(instruction, map_operand);
        scalar_values[&instruction] = value;
      }
    }
    out_.CreateRet(out_.getInt32(0));
  }

  GangBuilder out_;
  Analyses& analyses_;
  const Linearization& linearization_;
  ConvergenceCheck convergence_check_;
  std::vector<BlockState> block_states_;
  SmallVector<StoreInst*, max_grouped_stores> stores_;
};

}  // namespace

void vectorize(Job& job) {
  Function& kernel = *job.kernel;
  widen_indices(kernel, ShapeAnalysis(kernel, Analyses(kernel), job.gang));
  LLVMContext& context = kernel.getContext();
  Type* int32_type = Type::getInt32Ty(context);
  Type* pointer_type = PointerType::getUnqual(context);
  Function* gang = Function::Create(
      FunctionType::get(int32_type, {pointer_type, int32_type, int32_type, pointer_type, pointer_type, int32_type},
                        false),
      GlobalValue::ExternalLinkage, "kiln_gang", job.module);
  {
    Analyses analyses(kernel);
    const ShapeAnalysis shapes(kernel, analyses, job.gang);
    GangVectorizer(job, analyses, shapes, *gang).emit_function();
  }
  kernel.eraseFromParent();
  job.kernel = gang;
}

}  // namespace kiln::spmd
