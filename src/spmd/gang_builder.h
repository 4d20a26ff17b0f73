// An IR builder for a whole gang. It emits each value in every representation, and dead code elimination drops the
// unused.
#pragma once

#include <llvm/ADT/SmallVectorExtras.h>
#include <llvm/Analysis/InstSimplifyFolder.h>
#include <llvm/IR/IRBuilder.h>

#include "spmd/shapes.h"

namespace kiln::spmd {

using Values = llvm::SmallVector<llvm::Value*, 4>;

/// The most operands or results that a PTX instruction has, which are those of `wgmma`.
inline constexpr std::size_t max_instruction_slots = runtime::WarpgroupMmaSlot::accumulators + 128;

/// The values of one scalar of the kernel in all lanes of a gang.
struct GangValue {
  llvm::Type* type = nullptr;
  Shape shape;
  /// The base of each run or, if varying, one vector per part. Without mask registers, a bool is 32 bits wide.
  Values values;
  llvm::Value* bits = nullptr;  ///< For a varying bool: an i64 with one bit per lane.
};

class GangBuilder : public llvm::IRBuilder<llvm::InstSimplifyFolder> {
 public:
  GangBuilder(const Job& kernel_job, const ShapeAnalysis& kernel_shapes, llvm::Function& function);

  [[nodiscard]] GangValue get_value(llvm::Value* scalar) const;
  void set_value(const llvm::Value* scalar, GangValue lanes) { values_[scalar] = std::move(lanes); }

  // Conversions between the representations of a value.

  [[nodiscard]] GangValue make_uniform(llvm::Value* value) const {
    return {value->getType(), {gang.lane_count}, {value}};
  }
  /// Returns a varying value from `vectors`, one per part, whose elements have `type`.
  GangValue make_varying(llvm::Type* type, Values vectors);
  GangValue from_bits(llvm::Value* bits);
  /// Converts `lanes` to the representation of `shape`, which must be valid for it.
  GangValue to_shape(const GangValue& lanes, const Shape& shape);
  /// Returns one vector of `lanes.type` per part.
  Values to_vectors(const GangValue& lanes);
  llvm::Value* to_bits(const GangValue& lanes);
  /// Returns the scalar in `lane` of a value that is not varying.
  llvm::Value* get_lane(const GangValue& lanes, int lane);
  /// Returns a function that extracts the lane with a run-time index. It is valid until the next `start_instruction`.
  std::function<llvm::Value*(llvm::Value* lane)> make_lane_reader(const GangValue& lanes);

  /// Applies `op`, which is `And`, `Or` or `Xor`, to the bools `a` and `b`.
  GangValue combine_masks(llvm::Instruction::BinaryOps op, const GangValue& a, const GangValue& b);
  GangValue invert_mask(const GangValue& flags) {
    return combine_masks(llvm::Instruction::Xor, flags, make_uniform(getTrue()));
  }
  GangValue select(const GangValue& condition, const GangValue& true_value, const GangValue& false_value);

  /// Inserts a copy of the scalar `instruction`, with its operands replaced through `map_operand`.
  llvm::Value* clone_instruction(const llvm::Instruction& instruction,
                                 llvm::function_ref<llvm::Value*(llvm::Value*)> map_operand);
  /// Returns the constant vector whose element `i` is `first + i * stride`.
  llvm::Constant* ramp(llvm::Type* type, std::int64_t first, std::int64_t stride);
  [[nodiscard]] llvm::VectorType* get_vector_type(llvm::Type* type) const {
    return llvm::FixedVectorType::get(type, gang.width);
  }
  llvm::Value* splat(llvm::Value* value) { return CreateVectorSplat(gang.width, value); }

  template <class MakePart>
  Values map_parts(const MakePart& make_part) {
    Values results;
    for (int part = 0; part < gang.get_part_count(); ++part) results.push_back(make_part(part));
    return results;
  }

  // Masks and control flow.

  llvm::Value* make_full_mask(int lane_count) { return getInt64(llvm::maskTrailingOnes<std::uint64_t>(lane_count)); }
  llvm::Value* is_full() { return CreateICmpEQ(mask.bits, make_full_mask(gang.lane_count)); }
  llvm::Value* find_first_lane(llvm::Value* bits) {
    return CreateBinaryIntrinsic(llvm::Intrinsic::cttz, bits, getTrue());
  }
  /// Emits a test of whether `flags`, one vector per part, is true in every active lane.
  llvm::Value* is_true_in_active_lanes(const Values& flags);
  llvm::BasicBlock* create_block() { return llvm::BasicBlock::Create(getContext(), "", &function_); }
  /// Emits an if-else, and returns phis of its results. `emit_then` and `emit_else` must return equally many values.
  Values emit_if(llvm::Value* condition, llvm::function_ref<Values()> emit_then,
                 llvm::function_ref<Values()> emit_else);
  /// Emits a loop that runs `body` for each active lane in ascending order. The lane index is an i64.
  void for_each_lane(llvm::function_ref<void(llvm::Value* lane)> body);
  /// Stores the thread index of `lane` in `abi::Block::thread`, for the scalar code that follows.
  void set_current_lane(llvm::Value* lane);

  // Stack memory.

  llvm::AllocaInst* create_alloca(llvm::Type* type);
  /// Returns a buffer that can hold any value for all lanes. It is valid until the next `start_instruction`.
  llvm::Value* allocate_scratch();
  void start_instruction() { used_scratch_count_ = 0; }
  /// Returns the array for the operands of a PTX instruction, which `max_instruction_slots` later has its results.
  llvm::Value* get_instruction_slots();
  /// Stores `lanes` to `array`, or to a new scratch array, and returns its address. Bools are stored as bytes.
  llvm::Value* spill_value(const GangValue& lanes, llvm::Value* array = nullptr);
  GangValue reload_value(llvm::Type* type, llvm::Value* array);
  llvm::Type* get_memory_type(llvm::Type* type) { return type->isIntegerTy(1) ? getInt8Ty() : type; }

  // The parameters of `kiln_gang`.
  [[nodiscard]] llvm::Value* get_block() const { return function_.getArg(0); }
  [[nodiscard]] llvm::Value* get_first_thread() const { return function_.getArg(1); }
  [[nodiscard]] llvm::Value* get_thread_count() const { return function_.getArg(2); }
  [[nodiscard]] llvm::Value* get_locals() const { return function_.getArg(3); }

  const Job& job;
  const Gang gang;
  const ShapeAnalysis& shapes;
  const llvm::DataLayout& layout;
  GangValue mask;  ///< The active lanes. At least one lane is always active.

 private:
  llvm::Value* as_mask(llvm::Value* flags);

  llvm::Function& function_;
  llvm::DenseMap<const llvm::Value*, GangValue> values_;
  Values scratch_;
  llvm::AllocaInst* instruction_slots_ = nullptr;
  std::size_t used_scratch_count_ = 0;
};

// Each of these functions emits the code for one kind of instruction, and records its value in `out`.

void emit_operation(GangBuilder& out, llvm::Instruction& instruction);
void emit_call(GangBuilder& out, llvm::CallInst& call);
void emit_load(GangBuilder& out, llvm::LoadInst& load);
/// Emits `stores`, which must have equal sizes and adjacent addresses in ascending order.
void emit_stores(GangBuilder& out, llvm::ArrayRef<llvm::StoreInst*> stores);
void emit_atomic(GangBuilder& out, llvm::Instruction& atomic);
/// Emits `instruction` once per run. It must have no side effects and must not be varying.
void emit_by_runs(GangBuilder& out, llvm::Instruction& instruction);
/// Emits `instruction` once per active lane, which is correct for any instruction.
void emit_by_lanes(GangBuilder& out, llvm::Instruction& instruction);

/// Returns whether `pointer` is into shared or local memory, which only this core accesses and which is padded.
bool is_on_chip(const llvm::Value* pointer);

}  // namespace kiln::spmd
