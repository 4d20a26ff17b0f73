// Emits a gang's arithmetic, comparisons and conversions.
#include "spmd/gang_builder.h"

namespace kiln::spmd {
namespace {

using namespace llvm;

/// Returns a bit for each lane of a run where `base + lane < bound`, unsigned, using only scalar arithmetic.
Value* compute_less_than_bits(GangBuilder& out, Value* base, Value* bound, int span, bool may_wrap) {
  const auto make_low_bits = [&](Value* count) {
    Value* low_bits = out.CreateNot(out.CreateShl(out.getInt64(~0ULL), out.CreateZExt(count, out.getInt64Ty())));
    return out.CreateSelect(out.CreateICmpULT(count, ConstantInt::get(count->getType(), span)), low_bits,
                            out.make_full_mask(span));
  };
  Value* bits = make_low_bits(out.CreateBinaryIntrinsic(Intrinsic::usub_sat, bound, base));
  if (!may_wrap) return bits;
  Value* does_wrap = out.CreateICmpULT(out.CreateNot(base), ConstantInt::get(base->getType(), span - 1));
  Value* wrapped_bits = out.CreateShl(make_low_bits(bound), out.CreateZExt(out.CreateNeg(base), out.getInt64Ty()));
  return out.CreateOr(
      bits, out.CreateSelect(does_wrap, out.CreateAnd(wrapped_bits, out.make_full_mask(span)), out.getInt64(0)));
}

/// Compares a unit-stride index with a bound in scalar code. Such a mask usually feeds a branch, which needs its bits.
std::optional<GangValue> compare_in_scalars(GangBuilder& out, const ICmpInst& comparison) {
  GangValue index = out.get_value(comparison.getOperand(0));
  GangValue bound = out.get_value(comparison.getOperand(1));
  auto predicate = comparison.getPredicate();
  if (index.shape.is_run_uniform()) {
    std::swap(index, bound);
    predicate = comparison.getSwappedPredicate();
  }
  const int span = std::min(index.shape.span, bound.shape.span);
  const bool is_wide = index.type->isIntegerTy(64);
  if (index.shape.stride != 1 || !bound.shape.is_run_uniform() ||
      (!is_wide && (!index.type->isIntegerTy(32) || span != out.gang.lane_count)))
    return std::nullopt;
  const bool is_negated = predicate == ICmpInst::ICMP_NE || ICmpInst::isGT(predicate) || ICmpInst::isGE(predicate);
  if (is_negated) predicate = ICmpInst::getInversePredicate(predicate);
  const unsigned width = index.type->getIntegerBitWidth();
  Value* bias = out.getInt(ICmpInst::isSigned(predicate) ? APInt::getSignMask(width) : APInt(width, 0));
  Value* result_bits = out.getInt64(0);
  for (int lane = 0; lane < out.gang.lane_count; lane += span) {
    Value* base = out.get_lane(index, lane);
    Value* limit = out.get_lane(bound, lane);
    Value* run_bits = out.getInt64(0);
    if (predicate != ICmpInst::ICMP_EQ)
      run_bits = compute_less_than_bits(out, out.CreateXor(base, bias), out.CreateXor(limit, bias), span,
                                        index.shape.find_max_span(static_cast<int>(width) - 1) < span);
    if (!ICmpInst::isLT(predicate)) {
      Value* equal_lane = out.CreateZExt(out.CreateSub(limit, base), out.getInt64Ty());
      run_bits = out.CreateOr(run_bits, out.CreateSelect(out.CreateICmpULT(equal_lane, out.getInt64(span)),
                                                         out.CreateShl(out.getInt64(1), equal_lane), out.getInt64(0)));
    }
    result_bits = out.CreateOr(result_bits, out.CreateShl(run_bits, lane));
  }
  return out.from_bits(is_negated ? out.CreateXor(result_bits, out.make_full_mask(out.gang.lane_count)) : result_bits);
}

/// Divides 32-bit integers as doubles, which is exact after truncation. CPUs have no vector integer division.
Values divide_as_doubles(GangBuilder& out, const BinaryOperator& division, const Values& a, const Values& b,
                         bool is_signed) {
  return out.map_parts([&](int part) {
    const auto as_double = [&](Value* value) {
      return out.CreateCast(is_signed ? Instruction::SIToFP : Instruction::UIToFP, value,
                            out.get_vector_type(out.getDoubleTy()));
    };
    Value* quotient =
        out.CreateFreeze(out.CreateCast(is_signed ? Instruction::FPToSI : Instruction::FPToUI,
                                        out.CreateFDiv(as_double(a[part]), as_double(b[part])), a[part]->getType()));
    const bool is_remainder = division.getOpcode() == Instruction::SRem || division.getOpcode() == Instruction::URem;
    return is_remainder ? out.CreateSub(a[part], out.CreateMul(quotient, b[part])) : quotient;
  });
}

Values emit_general_division(GangBuilder& out, BinaryOperator& division, bool is_signed) {
  Type* type = division.getType();
  const Values a = out.to_vectors(out.get_value(division.getOperand(0)));
  const Values b = out.to_vectors(out.get_value(division.getOperand(1)));
  if (type->getIntegerBitWidth() <= 32) return divide_as_doubles(out, division, a, b, is_signed);
  const auto cast_parts = [&](const Values& values, Type* target_type) {
    return out.map_parts(
        [&](int part) { return out.CreateZExtOrTrunc(values[part], out.get_vector_type(target_type)); });
  };
  const Values fits_in_int32 =
      out.map_parts([&](int part) { return out.CreateIsNull(out.CreateLShr(out.CreateOr(a[part], b[part]), 31)); });
  return out.emit_if(
      out.is_true_in_active_lanes(fits_in_int32),
      [&] {
        return cast_parts(
            divide_as_doubles(out, division, cast_parts(a, out.getInt32Ty()), cast_parts(b, out.getInt32Ty()), true),
            type);
      },
      [&] {
        emit_by_lanes(out, division);
        return out.get_value(&division).values;
      });
}

/// Emits a division, with a fast path for when all lanes have one quotient, as in splitting an index into row and
/// column.
Values emit_division(GangBuilder& out, BinaryOperator& division) {
  const bool is_signed = division.getOpcode() == Instruction::SDiv || division.getOpcode() == Instruction::SRem;
  const GangValue dividend = out.get_value(division.getOperand(0));
  if (dividend.shape.stride != 1 || dividend.shape.span != out.gang.lane_count ||
      !out.shapes.is_uniform(division.getOperand(1)))
    return emit_general_division(out, division, is_signed);
  Value* base = dividend.values[0];
  Value* divisor = out.get_value(division.getOperand(1)).values[0];
  Value* last_lane = ConstantInt::get(base->getType(), out.gang.lane_count - 1);
  Value* quotient = out.CreateUDiv(base, divisor);
  Value* remainder = out.CreateSub(base, out.CreateMul(quotient, divisor));
  Value* are_nonnegative = out.CreateIsNotNeg(out.CreateOr({base, out.CreateAdd(base, last_lane), divisor}));
  const bool is_remainder = division.getOpcode() == Instruction::SRem || division.getOpcode() == Instruction::URem;
  return out.emit_if(
      out.CreateAnd(are_nonnegative, out.CreateICmpULT(out.CreateAdd(remainder, last_lane), divisor)),
      [&] {
        return out.to_vectors(
            {base->getType(), {out.gang.lane_count, is_remainder ? 1 : 0}, {is_remainder ? remainder : quotient}});
      },
      [&] { return emit_general_division(out, division, is_signed); });
}

bool is_cheap_division(const Instruction& division) {
  const auto* divisor = dyn_cast<ConstantInt>(division.getOperand(1));
  return divisor != nullptr && (divisor->getBitWidth() <= 32 || divisor->getValue().isPowerOf2());
}

Values widen_instruction(GangBuilder& out, Instruction& instruction) {
  const auto operands =
      map_to_vector(instruction.operands(), [&](Value* operand) { return out.to_vectors(out.get_value(operand)); });
  const GangBuilder::FastMathFlagGuard flags(out);
  if (isa<FPMathOperator>(instruction)) out.setFastMathFlags(instruction.getFastMathFlags());
  return out.map_parts([&](int part) {
    auto part_operands = map_to_vector(operands, [&](const Values& operand) { return operand[part]; });
    if (const auto* comparison = dyn_cast<CmpInst>(&instruction))
      return out.CreateCmp(comparison->getPredicate(), part_operands[0], part_operands[1]);
    if (const auto* conversion = dyn_cast<CastInst>(&instruction)) {
      // The processor has only signed conversions, so prefer one for a non-negative operand.
      auto op = conversion->getOpcode();
      if (op == Instruction::UIToFP && conversion->hasNonNeg()) op = Instruction::SIToFP;
      return out.CreateCast(op, part_operands[0], out.get_vector_type(conversion->getType()));
    }
    if (const auto* address = dyn_cast<GetElementPtrInst>(&instruction)) {
      for (const auto [i, operand] : enumerate(address->operands())) {
        if (out.shapes.get_shape(operand).is_run_uniform())
          part_operands[i] = out.get_lane(out.get_value(operand), part * out.gang.width);
      }
      Value* pointers =
          out.CreateGEP(address->getSourceElementType(), part_operands[0], ArrayRef(part_operands).drop_front());
      return pointers->getType()->isVectorTy() ? pointers : out.splat(pointers);
    }
    return isa<FreezeInst>(instruction) ? part_operands[0] : out.CreateNAryOp(instruction.getOpcode(), part_operands);
  });
}

GangValue emit_varying(GangBuilder& out, Instruction& instruction) {
  const auto get_operand = [&](unsigned i) { return out.get_value(instruction.getOperand(i)); };
  if (isa<SelectInst>(instruction)) return out.select(get_operand(0), get_operand(1), get_operand(2));
  if (instruction.isBitwiseLogicOp() && instruction.getType()->isIntegerTy(1))
    return out.combine_masks(cast<BinaryOperator>(instruction).getOpcode(), get_operand(0), get_operand(1));
  if (const auto* comparison = dyn_cast<ICmpInst>(&instruction)) {
    if (const auto flags = compare_in_scalars(out, *comparison)) return *flags;
  }
  const bool is_expensive_division = instruction.isIntDivRem() && !is_cheap_division(instruction);
  return out.make_varying(instruction.getType(), is_expensive_division
                                                     ? emit_division(out, cast<BinaryOperator>(instruction))
                                                     : widen_instruction(out, instruction));
}

}  // namespace

void emit_operation(GangBuilder& out, Instruction& instruction) {
  if (isa<ExtractValueInst>(instruction) && is_instruction_call(instruction.getOperand(0))) return;
  if (!out.shapes.get_shape(&instruction).is_varying()) {
    emit_by_runs(out, instruction);
  } else if (!isa<ExtractValueInst>(instruction)) {
    // An `extractvalue` already received its value when its aggregate was emitted.
    out.set_value(&instruction, emit_varying(out, instruction));
  }
}

}  // namespace kiln::spmd
