// `cvt`, and the conversions between a float type's bits and the values that arithmetic uses.
#include <llvm/ADT/SmallVectorExtras.h>

#include "ptx/instructions.h"

namespace kiln::ptx {
namespace {

using namespace llvm;

/// Calls the runtime to round the sum of the doubles `high` and `low` to `type`.
Value* encode_in_runtime(Emitter& out, Value* high, Value* low, const PtxType& type, Rounding rounding,
                         bool saturates) {
  Values arguments{high, low};
  for (const int field :
       {type.bits, type.exponent_bits, type.mantissa_bits, static_cast<int>(rounding), saturates ? 1 : 0})
    arguments.push_back(out.getInt32(field));
  return out.CreateTrunc(spmd::create_pure_call(out, "kiln_encode_float", out.getInt64Ty(), arguments),
                         out.getIntNTy(type.bits));
}

Value* convert_integer_to_float(Emitter& out, Value* value, bool is_signed, const PtxType& type, Rounding rounding) {
  const auto convert = [&](Value* integer, Type* float_type) {
    return out.CreateCast(is_signed ? Instruction::SIToFP : Instruction::UIToFP, integer, float_type);
  };
  if (rounding == Rounding::NearestEven && type.bits >= 32)
    return from_float(out, convert(value, type.bits == 32 ? out.getFloatTy() : out.getDoubleTy()), type);
  if (!value->getType()->isIntegerTy(64)) return from_float(out, convert(value, out.getDoubleTy()), type, rounding);
  Value* high = convert(out.CreateAnd(value, ~std::uint64_t{UINT32_MAX}), out.getDoubleTy());
  return encode_in_runtime(out, high, convert(out.CreateAnd(value, UINT32_MAX), out.getDoubleTy()), type, rounding,
                           false);
}

Value* convert_float_to_integer(Emitter& out, Value* value, const PtxType& type) {
  Value* result = out.CreateIntrinsic(type.is_signed() ? Intrinsic::fptosi_sat : Intrinsic::fptoui_sat,
                                      {out.getIntNTy(type.bits), value->getType()}, value);
  if (type.bits < 64 && !value->getType()->isDoubleTy()) return result;
  return out.CreateSelect(out.CreateFCmpUNO(value, value), out.getInt(APInt::getSignMask(type.bits)), result);
}

/// Clamps the integer `value` to the range of `type`, and converts it to that size.
Value* saturate_integer(Emitter& out, Value* value, bool is_signed, const PtxType& type) {
  const unsigned bits = value->getType()->getIntegerBitWidth();
  const auto clamp = [&](Intrinsic::ID id, const APInt& limit) {
    value = out.CreateBinaryIntrinsic(id, value, out.getInt(limit));
  };
  const unsigned magnitude_bits = type.bits - (type.is_signed() ? 1 : 0);
  if (is_signed && !type.is_signed()) clamp(Intrinsic::smax, APInt::getZero(bits));
  if (is_signed && type.is_signed() && magnitude_bits < bits)
    clamp(Intrinsic::smax, ~APInt::getLowBitsSet(bits, magnitude_bits));
  if (magnitude_bits < bits)
    clamp(is_signed ? Intrinsic::smin : Intrinsic::umin, APInt::getLowBitsSet(bits, magnitude_bits));
  return out.CreateIntCast(value, out.getIntNTy(type.bits), is_signed);
}

/// Emits `cvt.pack.sat`, which puts operand 2 in the lowest bits, then operand 1, and then any operand 3.
void emit_packing_conversion(Emitter& out) {
  const PtxType type = out.get_type();
  out.require_one_of({"sat"});
  Value* pair = out.pack(map_to_vector(
      std::array{2, 1}, [&](int index) { return saturate_integer(out, out.read(index, b32), true, type); }));
  Value* result = out.CreateZExt(pair, out.getInt32Ty());
  out.write_result(
      type.bits == 16 ? result : out.CreateOr(result, out.CreateShl(out.read(3, b32), std::uint64_t{2} * type.bits)));
}

void emit_conversion(Emitter& out) {
  if (out.consume("pack")) return emit_packing_conversion(out);
  const PtxType type = out.get_type(0);
  const PtxType source_type = out.get_type(1);
  const Rounding rounding = consume_rounding(out);
  const auto integer_rounding = out.consume_one_of({"rni", "rzi", "rmi", "rpi"});
  const bool flushes = out.consume("ftz");
  const bool saturates = out.consume(type.is_float() ? "satfinite" : "sat");
  const auto clamp = consume_clamps(out);
  const auto convert_element = [&](Value* value) {
    if (!source_type.is_float() && !type.is_float())
      return saturates ? saturate_integer(out, value, source_type.is_signed(), type)
                       : out.CreateIntCast(value, out.getIntNTy(type.bits), source_type.is_signed());
    if (!source_type.is_float())
      return from_float(
          out,
          clamp(to_float(out, convert_integer_to_float(out, value, source_type.is_signed(), type, rounding), type)),
          type);
    value = to_float(out, value, source_type, flushes && source_type.bits == 32);
    constexpr Intrinsic::ID rounding_ids[] = {Intrinsic::rint, Intrinsic::trunc, Intrinsic::floor, Intrinsic::ceil};
    if (integer_rounding) value = out.CreateUnaryIntrinsic(rounding_ids[*integer_rounding], value);
    if (!type.is_float()) return convert_float_to_integer(out, value, type);
    value = from_float(out, clamp(value), type, rounding, saturates);
    return flushes && type.bits == 32 ? flush_subnormal(out, value, type) : value;
  };
  // Of two scalar sources, the first goes to the upper half.
  const Values sources = type.count > source_type.count ? Values{out.read(2, source_type), out.read(1, source_type)}
                                                        : out.unpack(out.read(1, source_type), source_type.count);
  out.write(out.get_operand(0), out.pack(map_to_vector(sources, convert_element)), type.is_signed());
}

}  // namespace

Value* flush_subnormal(Emitter& out, Value* bits, const PtxType& type) {
  const APInt exponent_mask = APInt::getBitsSet(type.bits, type.bits - 1 - type.exponent_bits, type.bits - 1);
  Value* signed_zero = out.CreateAnd(bits, APInt::getSignMask(type.bits));
  return out.CreateSelect(out.CreateIsNull(out.CreateAnd(bits, exponent_mask)), signed_zero, bits);
}

Value* to_float(Emitter& out, Value* bits, const PtxType& type, bool flushes) {
  if (flushes) bits = flush_subnormal(out, bits, type);
  if (type.bits >= 32) return out.CreateBitCast(bits, type.bits == 64 ? out.getDoubleTy() : out.getFloatTy());
  const auto align_left = [&](Type* float_type) {
    const unsigned width = float_type->getScalarSizeInBits();
    return out.CreateBitCast(out.CreateShl(out.CreateZExt(bits, out.getIntNTy(width)), width - type.bits), float_type);
  };
  if (type.exponent_bits == 8) return align_left(out.getFloatTy());
  if (type.exponent_bits == 5) return out.CreateFPExt(align_left(out.getHalfTy()), out.getFloatTy());
  // e4m3 has the layout of a float16 whose exponent bias is larger by 8, but no infinity.
  Value* half_bits = out.CreateAnd(out.CreateShl(out.CreateSExt(bits, out.getInt16Ty()), 7), 0xBFFF);
  Value* value = out.CreateFMul(out.CreateFPExt(out.CreateBitCast(half_bits, out.getHalfTy()), out.getFloatTy()),
                                ConstantFP::get(out.getFloatTy(), 256));
  return out.CreateSelect(out.CreateICmpEQ(out.CreateAnd(bits, 0x7F), out.getInt8(0x7F)),
                          ConstantFP::getNaN(out.getFloatTy()), value);
}

Value* from_float(Emitter& out, Value* value, const PtxType& type, Rounding rounding, bool saturates) {
  IntegerType* result_type = out.getIntNTy(type.bits);
  const int mantissa_bits = value->getType()->getFPMantissaWidth() - 1;
  const bool is_nearest = rounding == Rounding::NearestEven;
  if (!saturates && type.mantissa_bits >= 23 && (is_nearest || type.mantissa_bits >= mantissa_bits))
    return out.CreateBitCast(out.CreateFPCast(value, type.bits == 64 ? out.getDoubleTy() : out.getFloatTy()),
                             result_type);
  const bool has_inline_form =
      type.bits > 8 && (is_nearest || (rounding == Rounding::NearestAway && type.exponent_bits == 8));
  if (saturates || !has_inline_form || !value->getType()->isFloatTy())
    return encode_in_runtime(out, out.CreateFPExt(value, out.getDoubleTy()), ConstantFP::getZero(out.getDoubleTy()),
                             type, rounding, saturates);
  Value* result = out.CreateBitCast(out.CreateFPTrunc(value, out.getHalfTy()), out.getInt16Ty());
  if (type.exponent_bits == 8) {
    const int dropped_bits = mantissa_bits - type.mantissa_bits;
    Value* bits = out.CreateBitCast(value, out.getInt32Ty());
    Value* tie_increment = is_nearest ? out.CreateAnd(out.CreateLShr(bits, dropped_bits), 1) : out.getInt32(1);
    bits = out.CreateAdd(bits, out.CreateAdd(tie_increment, out.getInt32((1U << (dropped_bits - 1)) - 1)));
    result = out.CreateTrunc(out.CreateLShr(out.CreateAnd(bits, ~0U << dropped_bits), 32 - type.bits), result_type);
  }
  return out.CreateSelect(out.CreateFCmpUNO(value, value), ConstantInt::get(result_type, encode_float(type, NAN)),
                          result);
}

std::function<Value*(Value*)> consume_clamps(Emitter& out) {
  return [&out, is_unit = out.consume("sat"), has_relu = out.consume("relu")](Value* value) {
    Value* zero = ConstantFP::getZero(value->getType());
    Value* one = ConstantFP::get(value->getType(), 1);
    if (has_relu) value = out.CreateSelect(out.CreateFCmpOLE(value, zero), zero, value);
    if (!is_unit) return value;
    value = out.CreateSelect(out.CreateFCmpOGT(value, zero), value, zero);
    return out.CreateSelect(out.CreateFCmpOLT(value, one), value, one);
  };
}

Rounding consume_rounding(Emitter& out) {
  return static_cast<Rounding>(out.consume_one_of({"rn", "rz", "rm", "rp", "rna"}).value_or(0));
}

InstructionTable list_conversion_instructions() { return {{"cvt", emit_conversion}}; }

}  // namespace kiln::ptx
