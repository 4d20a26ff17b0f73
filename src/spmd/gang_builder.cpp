#include "spmd/gang_builder.h"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/MDBuilder.h>

#include "jit/cuda/thread_calls.h"

namespace kiln::spmd {

using namespace llvm;

namespace {

constexpr int max_value_bytes = 16;

/// Replaces undef and poison in `value` by zero. An inactive lane may hold any value, but poison would spread into
/// masks.
Value* remove_poison(Value* value) {
  auto* constant = dyn_cast<Constant>(value);
  if (constant == nullptr || constant->getType()->isAggregateType()) return value;
  return Constant::replaceUndefsWith(constant, Constant::getNullValue(constant->getType()->getScalarType()));
}

}  // namespace

GangBuilder::GangBuilder(const Job& kernel_job, const ShapeAnalysis& kernel_shapes, Function& function)
    : IRBuilder(function.getContext(), InstSimplifyFolder(function.getDataLayout())),
      job(kernel_job),
      gang(kernel_job.gang),
      shapes(kernel_shapes),
      layout(function.getDataLayout()),
      function_(function) {
  SetInsertPoint(create_block());
}

GangValue GangBuilder::get_value(Value* scalar) const {
  return isa<Instruction>(scalar) ? values_.at(scalar) : make_uniform(remove_poison(scalar));
}

Value* GangBuilder::as_mask(Value* flags) {
  return gang.has_mask_registers() ? flags : CreateSExt(flags, get_vector_type(getInt32Ty()));
}

GangValue GangBuilder::make_varying(Type* type, Values vectors) {
  GangValue lanes{type, {}, std::move(vectors)};
  for (Value*& part : lanes.values) part = remove_poison(part);
  if (!type->isIntegerTy(1)) return lanes;
  lanes.bits = getInt64(0);
  for (int part = 0; part < gang.get_part_count(); ++part) {
    Value* part_bits = CreateZExt(CreateBitCast(lanes.values[part], getIntNTy(gang.width)), getInt64Ty());
    lanes.bits = CreateOr(lanes.bits, CreateShl(part_bits, static_cast<std::uint64_t>(part) * gang.width));
    lanes.values[part] = as_mask(lanes.values[part]);
  }
  return lanes;
}

GangValue GangBuilder::from_bits(Value* bits) {
  const Values parts = map_parts([&](int part) {
    const int first_lane = part * gang.width;
    if (gang.has_mask_registers())
      return CreateBitCast(CreateTrunc(CreateLShr(bits, first_lane), getIntNTy(gang.width)),
                           get_vector_type(getInt1Ty()));
    Value* lane_bits = CreateShl(splat(getInt32(1)), ramp(getInt32Ty(), first_lane, 1));
    return as_mask(CreateICmpEQ(CreateAnd(splat(CreateTrunc(bits, getInt32Ty())), lane_bits), lane_bits));
  });
  return {getInt1Ty(), {}, parts, bits};
}

Constant* GangBuilder::ramp(Type* type, std::int64_t first, std::int64_t stride) {
  SmallVector<Constant*> elements;
  for (std::uint64_t lane = 0; lane < static_cast<std::uint64_t>(gang.width); ++lane)
    elements.push_back(ConstantInt::get(type, first + (lane * stride), true, true));
  return ConstantVector::get(elements);
}

Value* GangBuilder::get_lane(const GangValue& lanes, int lane) {
  Value* base = lanes.values[lane / lanes.shape.span];
  const std::uint64_t offset = static_cast<std::uint64_t>(lanes.shape.stride) * (lane % lanes.shape.span);
  if (offset == 0) return base;
  return lanes.type->isPointerTy() ? CreatePtrAdd(base, getInt64(offset))
                                   : CreateAdd(base, ConstantInt::get(lanes.type, offset, true, true));
}

Values GangBuilder::to_vectors(const GangValue& lanes) {
  const auto [span, stride, base_zeros] = lanes.shape;
  return map_parts([&](int part) {
    if (span == 0) {
      Value* part_vector = lanes.values[part];
      return lanes.bits != nullptr && !gang.has_mask_registers() ? CreateIsNeg(part_vector) : part_vector;
    }
    Value* base = lanes.values[part * gang.width / span];
    if (stride == 0) return splat(base);
    const auto first_offset =
        static_cast<std::int64_t>(static_cast<std::uint64_t>(stride) * (part * gang.width % span));
    return lanes.type->isPointerTy() ? CreatePtrAdd(base, ramp(getInt64Ty(), first_offset, stride))
                                     : CreateAdd(splat(base), ramp(lanes.type, first_offset, stride));
  });
}

Value* GangBuilder::to_bits(const GangValue& lanes) {
  if (lanes.shape.is_varying()) return lanes.bits;
  Value* mask_bits = getInt64(0);
  for (const auto [run, flag] : enumerate(lanes.values))
    mask_bits =
        CreateOr(mask_bits,
                 CreateSelect(flag, CreateShl(make_full_mask(lanes.shape.span), run * lanes.shape.span), getInt64(0)));
  return mask_bits;
}

GangValue GangBuilder::to_shape(const GangValue& lanes, const Shape& shape) {
  if (lanes.shape.is_varying()) return lanes;
  GangValue result{lanes.type, shape};
  if (!shape.is_varying()) {
    for (int lane = 0; lane < gang.lane_count; lane += shape.span) result.values.push_back(get_lane(lanes, lane));
  } else if (lanes.type->isIntegerTy(1)) {
    result.values = map_parts([&](int part) {
      Value* flag = get_lane(lanes, part * gang.width);
      return splat(gang.has_mask_registers() ? flag : CreateSExt(flag, getInt32Ty()));
    });
    result.bits = to_bits(lanes);
  } else {
    result.values = to_vectors(lanes);
  }
  return result;
}

std::function<Value*(Value*)> GangBuilder::make_lane_reader(const GangValue& lanes) {
  if (lanes.shape.span == gang.lane_count) {
    return [this, lanes](Value* lane) {
      if (lanes.shape.stride == 0) return lanes.values[0];
      Value* offset = CreateMul(lane, getInt64(lanes.shape.stride));
      return lanes.type->isPointerTy() ? CreatePtrAdd(lanes.values[0], offset)
                                       : CreateAdd(lanes.values[0], CreateTrunc(offset, lanes.type));
    };
  }
  if (lanes.type->isIntegerTy(1))
    return [this, flags = to_bits(lanes)](Value* lane) { return CreateTrunc(CreateLShr(flags, lane), getInt1Ty()); };
  return [this, type = lanes.type, array = spill_value(lanes)](Value* lane) -> Value* {
    return CreateTrunc(CreateLoad(get_memory_type(type), CreateGEP(get_memory_type(type), array, lane)), type);
  };
}

GangValue GangBuilder::combine_masks(Instruction::BinaryOps op, const GangValue& a, const GangValue& b) {
  const GangValue lhs = to_shape(a, {});
  const GangValue rhs = to_shape(b, {});
  if (op == Instruction::And && lhs.bits == make_full_mask(gang.lane_count)) return rhs;
  return {getInt1Ty(),
          {},
          map_parts([&](int part) { return CreateBinOp(op, lhs.values[part], rhs.values[part]); }),
          CreateBinOp(op, lhs.bits, rhs.bits)};
}

GangValue GangBuilder::select(const GangValue& condition, const GangValue& true_value, const GangValue& false_value) {
  if (true_value.type->isIntegerTy(1)) {
    return combine_masks(Instruction::Or, combine_masks(Instruction::And, condition, true_value),
                         combine_masks(Instruction::And, invert_mask(condition), false_value));
  }
  const Values flags = to_vectors(condition);
  const Values a = to_vectors(true_value);
  const Values b = to_vectors(false_value);
  return make_varying(true_value.type,
                      map_parts([&](int part) { return CreateSelect(flags[part], a[part], b[part]); }));
}

Value* GangBuilder::clone_instruction(const Instruction& instruction, function_ref<Value*(Value*)> map_operand) {
  Instruction* clone = instruction.clone();
  for (Use& use : clone->operands())
    use.set(isa<Instruction>(use) || isa<UndefValue>(use) ? map_operand(use) : use.get());
  clone->dropUnknownNonDebugMetadata(LLVMContext::MD_invariant_load);
  return Insert(clone);
}

Value* GangBuilder::is_true_in_active_lanes(const Values& flags) {
  const GangValue flag_mask = make_varying(getInt1Ty(), flags);
  if (mask.bits != make_full_mask(gang.lane_count))
    return CreateIsNull(CreateAnd(mask.bits, CreateNot(flag_mask.bits)));
  return CreateAndReduce(CreateAnd(flags));
}

Values GangBuilder::emit_if(Value* condition, function_ref<Values()> emit_then, function_ref<Values()> emit_else) {
  if (const auto* constant_condition = dyn_cast<ConstantInt>(condition))
    return constant_condition->isOne() ? emit_then() : emit_else();
  const std::array side_blocks{create_block(), create_block()};
  BasicBlock* join = create_block();
  CreateCondBr(condition, side_blocks[0], side_blocks[1], MDBuilder(getContext()).createBranchWeights(15, 1));
  Values results;
  for (const int side : {0, 1}) {
    SetInsertPoint(side_blocks[side]);
    const Values side_values = side == 0 ? emit_then() : emit_else();
    for (const auto [i, value] : enumerate(side_values)) {
      if (side == 0) results.push_back(PHINode::Create(value->getType(), 2, "", join));
      cast<PHINode>(results[i])->addIncoming(value, GetInsertBlock());
    }
    CreateBr(join);
  }
  SetInsertPoint(join);
  return results;
}

void GangBuilder::for_each_lane(function_ref<void(Value*)> body) {
  AllocaInst* remaining_slot = create_alloca(getInt64Ty());
  CreateStore(mask.bits, remaining_slot);
  BasicBlock* loop = create_block();
  CreateBr(loop);
  SetInsertPoint(loop);
  Value* lanes = CreateLoad(getInt64Ty(), remaining_slot);
  body(find_first_lane(lanes));
  Value* remaining_lanes = CreateAnd(lanes, CreateSub(lanes, getInt64(1)));
  CreateStore(remaining_lanes, remaining_slot);
  BasicBlock* exit_block = create_block();
  CreateCondBr(CreateIsNull(remaining_lanes), exit_block, loop);
  SetInsertPoint(exit_block);
}

void GangBuilder::set_current_lane(Value* lane) {
  CreateStore(CreateAdd(get_first_thread(), CreateTrunc(lane, getInt32Ty())),
              CreatePtrAdd(get_block(), getInt64(offsetof(abi::Block, thread))));
}

AllocaInst* GangBuilder::create_alloca(Type* type) {
  return IRBuilder<>(&function_.getEntryBlock(), function_.getEntryBlock().begin()).CreateAlloca(type);
}

Value* GangBuilder::allocate_scratch() {
  if (used_scratch_count_ == scratch_.size()) {
    AllocaInst* buffer =
        create_alloca(ArrayType::get(getInt8Ty(), static_cast<std::uint64_t>(max_value_bytes) * gang.lane_count));
    buffer->setAlignment(Align(gang.vector_bytes));
    scratch_.push_back(buffer);
  }
  return scratch_[used_scratch_count_++];
}

Value* GangBuilder::get_instruction_slots() {
  if (instruction_slots_ == nullptr) {
    instruction_slots_ = create_alloca(ArrayType::get(getInt32Ty(), 2 * max_instruction_slots * abi::warp_size));
    instruction_slots_->setAlignment(Align(gang.vector_bytes));
  }
  return instruction_slots_;
}

Value* GangBuilder::spill_value(const GangValue& lanes, Value* array) {
  if (array == nullptr) array = allocate_scratch();
  Type* type = get_memory_type(lanes.type);
  for (const auto [part, vector] : enumerate(to_vectors(lanes)))
    CreateAlignedStore(CreateZExt(vector, get_vector_type(type)), CreateConstGEP1_64(type, array, part * gang.width),
                       Align(1));
  return array;
}

GangValue GangBuilder::reload_value(Type* type, Value* array) {
  return make_varying(
      type, map_parts([&](int part) {
        Value* address =
            CreateConstGEP1_64(get_memory_type(type), array, static_cast<std::uint64_t>(part) * gang.width);
        return CreateTrunc(CreateFreeze(CreateAlignedLoad(get_vector_type(get_memory_type(type)), address, Align(1))),
                           get_vector_type(type));
      }));
}

void emit_by_runs(GangBuilder& out, Instruction& instruction) {
  GangValue result{instruction.getType(), out.shapes.get_shape(&instruction)};
  for (int lane = 0; lane < out.gang.lane_count; lane += result.shape.span) {
    const auto get_operand = [&](Value* scalar) { return out.get_lane(out.get_value(scalar), lane); };
    // The first lane of a run may be inactive, and so violate the instruction's poison-generating flags.
    const auto* or_instruction = dyn_cast<PossiblyDisjointInst>(&instruction);
    Value* base = or_instruction != nullptr && or_instruction->isDisjoint() && !instruction.getType()->isIntegerTy(1)
                      ? out.Insert(BinaryOperator::CreateAdd(get_operand(instruction.getOperand(0)),
                                                             get_operand(instruction.getOperand(1))))
                      : out.clone_instruction(instruction, get_operand);
    if (!out.shapes.is_uniform(&instruction)) cast<Instruction>(base)->dropPoisonGeneratingAnnotations();
    result.values.push_back(base);
  }
  out.set_value(&instruction, result);
}

void emit_by_lanes(GangBuilder& out, Instruction& instruction) {
  DenseMap<Value*, std::function<Value*(Value*)>> readers;
  for (Value* operand : instruction.operands()) readers[operand] = out.make_lane_reader(out.get_value(operand));
  const auto emit_lane = [&](Value* lane) {
    if (is_external_call(&instruction)) out.set_current_lane(lane);
    return out.clone_instruction(instruction, [&](Value* operand) { return readers[operand](lane); });
  };
  if (out.gang.lane_count == 1) {
    out.set_value(&instruction, out.make_uniform(emit_lane(out.getInt64(0))));
    return;
  }
  // An aggregate is used only by `extractvalue` instructions, so store each of those instead.
  SmallVector<std::pair<Instruction*, Value*>> results;
  if (instruction.getType()->isAggregateType()) {
    for (User* field : instruction.users()) results.emplace_back(cast<Instruction>(field), out.allocate_scratch());
  } else if (!instruction.use_empty()) {
    results.emplace_back(&instruction, out.allocate_scratch());
  }
  out.for_each_lane([&](Value* lane) {
    Value* lane_result = emit_lane(lane);
    for (const auto& [result, array] : results) {
      Value* value = result == &instruction
                         ? lane_result
                         : out.CreateExtractValue(lane_result, cast<ExtractValueInst>(result)->getIndices());
      Type* type = out.get_memory_type(value->getType());
      out.CreateStore(out.CreateZExt(value, type), out.CreateGEP(type, array, lane));
    }
  });
  for (const auto& [result, array] : results) out.set_value(result, out.reload_value(result->getType(), array));
}

bool is_on_chip(const Value* pointer) {
  SmallVector<const Value*> objects;
  getUnderlyingObjects(pointer, objects, nullptr, 0);
  return all_of(objects, [](const Value* object) {
    return get_callee_name(object) == builtin::shared || get_callee_name(object) == builtin::locals;
  });
}

}  // namespace kiln::spmd
