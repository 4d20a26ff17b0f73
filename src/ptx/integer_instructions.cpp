// Integer arithmetic, logic and bit manipulation.
#include <llvm/ADT/SmallVectorExtras.h>

#include "ptx/instructions.h"

namespace kiln::ptx {
namespace {

using namespace llvm;

Value* make_like(Value* value, std::uint64_t constant) {
  return ConstantInt::get(value->getType(), constant, false, true);
}

/// Extends `value` to twice its size, by the signedness of the instruction's type.
Value* widen(Emitter& out, Value* value) {
  return out.CreateIntCast(value, out.getIntNTy(2 * value->getType()->getIntegerBitWidth()),
                           out.get_type().is_signed());
}

Value* get_min(Emitter& out, Value* value, std::uint64_t limit) {
  return out.CreateBinaryIntrinsic(Intrinsic::umin, value, make_like(value, limit));
}

/// Shifts `value` by the 32-bit `amount`. An amount of its size or more shifts out all bits.
Value* emit_shift(Emitter& out, Instruction::BinaryOps op, Value* value, Value* amount) {
  const unsigned bits = value->getType()->getIntegerBitWidth();
  Value* result = out.CreateBinOp(op, value, out.CreateZExtOrTrunc(get_min(out, amount, bits - 1), value->getType()));
  return op == Instruction::AShr
             ? result
             : out.CreateSelect(out.CreateICmpULT(amount, out.getInt32(bits)), result, make_like(value, 0));
}

/// Returns a value of `type` whose low `count` bits are set.
Value* make_low_bits(Emitter& out, Type* type, Value* count) {
  return out.CreateNot(emit_shift(out, Instruction::Shl, llvm::Constant::getAllOnesValue(type), count));
}

/// Adds or subtracts with the modifiers `.sat` and `.cc`. `uses_carry` also applies the condition code.
Value* emit_sum(Emitter& out, Value* a, Value* b, bool is_subtraction, bool uses_carry) {
  if (out.consume("sat"))
    return out.CreateBinaryIntrinsic(is_subtraction ? Intrinsic::ssub_sat : Intrinsic::sadd_sat, a, b);
  const bool sets_carry = out.consume("cc");
  Value* carry_out = out.getFalse();
  const auto accumulate = [&](Value* operand) {
    Value* sum = is_subtraction ? out.CreateSub(a, operand) : out.CreateAdd(a, operand);
    if (sets_carry) carry_out = out.CreateOr(out.CreateICmpULT(is_subtraction ? a : sum, operand), carry_out);
    a = sum;
  };
  accumulate(b);
  if (uses_carry) accumulate(out.CreateZExt(out.CreateLoad(out.getInt1Ty(), out.get_carry_address()), a->getType()));
  if (sets_carry) out.CreateStore(carry_out, out.get_carry_address());
  return a;
}

template <bool is_subtraction, bool uses_carry>
void emit_add(Emitter& out) {
  out.map_elements(2, [&](const Values& x) { return emit_sum(out, x[0], x[1], is_subtraction, uses_carry); });
}

/// Returns the part of the product of operands 1 and 2 that `.lo`, `.hi` or `.wide` selects.
Value* emit_product(Emitter& out, bool has_24_bits) {
  const int part = out.require_one_of({"lo", "hi", "wide"});
  const int bits = out.get_type().bits;
  const auto factors = map_to_vector(seq(1, 3), [&](int i) {
    Value* factor = out.read(i);
    return has_24_bits ? out.CreateIntCast(out.CreateTrunc(factor, out.getIntNTy(24)), factor->getType(),
                                           out.get_type().is_signed())
                       : factor;
  });
  if (part == 0) return out.CreateMul(factors[0], factors[1]);
  Value* wide_factor = widen(out, factors[0]);
  Value* product = out.CreateMul(wide_factor, widen(out, factors[1]));
  return part == 2 ? product : out.CreateTrunc(out.CreateLShr(product, has_24_bits ? 16 : bits), out.getIntNTy(bits));
}

template <bool has_24_bits, bool uses_carry>
void emit_multiply_add(Emitter& out) {
  Value* product = emit_product(out, has_24_bits);
  PtxType type = out.get_type();
  type.bits = static_cast<int>(product->getType()->getIntegerBitWidth());
  out.write_result(emit_sum(out, product, out.read(3, type), false, uses_carry));
}

template <Instruction::BinaryOps unsigned_op, Instruction::BinaryOps signed_op = unsigned_op>
void emit_binary(Emitter& out) {
  out.map_elements(2, [&](const Values& x) {
    return out.CreateBinOp(out.get_type().is_signed() ? signed_op : unsigned_op, x[0], x[1]);
  });
}

template <Intrinsic::ID unsigned_id, Intrinsic::ID signed_id>
void emit_integer_extremum(Emitter& out) {
  const bool has_relu = out.consume("relu");
  out.map_elements(2, [&](const Values& x) {
    Value* result = out.CreateBinaryIntrinsic(out.get_type().is_signed() ? signed_id : unsigned_id, x[0], x[1]);
    return has_relu ? out.CreateBinaryIntrinsic(Intrinsic::smax, result, make_like(result, 0)) : result;
  });
}

void emit_absolute_difference(Emitter& out) {
  out.map_elements(3, [&](const Values& x) {
    const bool is_signed = out.get_type().is_signed();
    Value* larger = out.CreateBinaryIntrinsic(is_signed ? Intrinsic::smax : Intrinsic::umax, x[0], x[1]);
    Value* smaller = out.CreateBinaryIntrinsic(is_signed ? Intrinsic::smin : Intrinsic::umin, x[0], x[1]);
    return out.CreateAdd(out.CreateSub(larger, smaller), x[2]);
  });
}

/// Emits `dp4a` or `dp2a`, whose first operand has `count` elements and whose second has four bytes.
template <int count>
void emit_dot_product(Emitter& out) {
  const int first_byte = count == 2 ? 2 * out.require_one_of({"lo", "hi"}) : 0;
  const Values a = out.unpack(out.read(1, b32), count);
  const Values b = out.unpack(out.read(2, b32), 4);
  Value* sum = out.read(3, b32);
  for (int i = 0; i < count; ++i) {
    Value* factor = out.CreateIntCast(a[i], sum->getType(), out.get_type(0).is_signed());
    sum = out.CreateAdd(
        sum, out.CreateMul(factor, out.CreateIntCast(b[first_byte + i], sum->getType(), out.get_type(1).is_signed())));
  }
  out.write_result(sum);
}

void emit_find_bit(Emitter& out) {
  Value* value = out.read(1);
  const int last_bit = out.get_type().bits - 1;
  if (out.get_type().is_signed()) value = out.CreateXor(value, out.CreateAShr(value, last_bit));
  Value* zero_count =
      out.CreateZExtOrTrunc(out.CreateBinaryIntrinsic(Intrinsic::ctlz, value, out.getFalse()), out.getInt32Ty());
  Value* result = out.consume("shiftamt") ? zero_count : out.CreateSub(out.getInt32(last_bit), zero_count);
  out.write_result(out.CreateSelect(out.CreateIsNull(value), out.getInt32(~0U), result));
}

/// Extends the sign of the low `length` bits of `value`, or zeroes the bits above them if it is unsigned.
Value* extend_field(Emitter& out, Value* value, Value* length) {
  Value* mask = make_low_bits(out, value->getType(), length);
  Value* field = out.CreateAnd(value, mask);
  if (!out.get_type().is_signed()) return field;
  Value* sign_bit = out.CreateXor(mask, out.CreateLShr(mask, 1));
  return out.CreateSub(out.CreateXor(field, sign_bit), sign_bit);
}

void emit_extract_field(Emitter& out) {
  Value* value = out.read(1);
  value = emit_shift(out, out.get_type().is_signed() ? Instruction::AShr : Instruction::LShr, value,
                     out.CreateAnd(out.read(2, b32), 0xFF));
  out.write_result(extend_field(out, value, out.CreateAnd(out.read(3, b32), 0xFF)));
}

void emit_insert_field(Emitter& out) {
  Value* field = out.read(1);
  Value* base = out.read(2);
  Value* position = out.CreateAnd(out.read(3, b32), 0xFF);
  Value* mask = emit_shift(out, Instruction::Shl,
                           make_low_bits(out, base->getType(), out.CreateAnd(out.read(4, b32), 0xFF)), position);
  Value* changes = out.CreateXor(base, emit_shift(out, Instruction::Shl, field, position));
  out.write_result(out.CreateXor(base, out.CreateAnd(changes, mask)));
}

/// Consumes `.clamp` or `.wrap`, and returns a function that reads a bit count under that rule.
auto consume_count_mode(Emitter& out) {
  return [&out, wraps = out.require_one_of({"clamp", "wrap"}) == 1](int index) {
    return wraps ? out.CreateAnd(out.read(index, b32), 31) : get_min(out, out.read(index, b32), 32);
  };
}

void emit_bit_mask(Emitter& out) {
  const auto read_count = consume_count_mode(out);
  Value* mask = make_low_bits(out, out.getInt32Ty(), read_count(2));
  out.write_result(emit_shift(out, Instruction::Shl, mask, read_count(1)));
}

void emit_funnel_shift(Emitter& out) {
  const bool is_left = out.require_one_of({"r", "l"}) == 1;
  Value* amount = out.CreateZExt(consume_count_mode(out)(3), out.getInt64Ty());
  Value* value = out.pack({out.read(1, b32), out.read(2, b32)});
  out.write_result(
      out.unpack(is_left ? out.CreateShl(value, amount) : out.CreateLShr(value, amount), 2)[is_left ? 1 : 0]);
}

/// Emits `lop3`: bit `4a + 2b + c` of the last operand is the result for the bits `a`, `b` and `c`.
void emit_lookup_logic(Emitter& out) {
  const auto inputs = map_to_vector(seq(1, 4), [&](int i) { return out.read(i, b32); });
  Value* table = out.read(4, b32);
  Value* result = out.getInt32(0);
  for (int row = 0; row < 8; ++row) {
    Value* term = out.CreateNeg(out.CreateAnd(out.CreateLShr(table, row), 1));
    for (int i = 0; i < 3; ++i)
      term = out.CreateAnd(term, (row >> (2 - i) & 1) != 0 ? inputs[i] : out.CreateNot(inputs[i]));
    result = out.CreateOr(result, term);
  }
  out.write_result(result);
}

void emit_permute(Emitter& out) {
  // For each mode, the four selectors of the default mode that the low two bits of the operand choose from.
  constexpr std::uint64_t mode_selectors[] = {0x6543'5432'4321'3210, 0x0123'7012'6701'5670, 0x3333'2222'1111'0000,
                                              0x3333'3222'3211'3210, 0x3210'2210'1110'0000, 0x3232'1010'3232'1010};
  Value* bytes = out.pack({out.read(1, b32), out.read(2, b32)});
  Value* selector = out.CreateZExt(out.read(3, b32), out.getInt64Ty());
  if (const auto mode = out.consume_one_of({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"}))
    selector = out.CreateLShr(out.getInt64(mode_selectors[*mode]), out.CreateShl(out.CreateAnd(selector, 3), 4));
  out.write_result(out.pack(map_to_vector(seq<std::uint64_t>(4), [&](std::uint64_t i) {
    Value* digit = out.CreateLShr(selector, 4 * i);
    Value* byte = out.CreateTrunc(out.CreateLShr(bytes, out.CreateShl(out.CreateAnd(digit, 7), 3)), out.getInt8Ty());
    return out.CreateSelect(out.CreateIsNull(out.CreateAnd(digit, 8)), byte, out.CreateAShr(byte, 7));
  })));
}

template <Instruction::BinaryOps unsigned_op, Instruction::BinaryOps signed_op = unsigned_op>
void emit_shift_instruction(Emitter& out) {
  Value* value = out.read(1);
  out.write_result(emit_shift(out, out.get_type().is_signed() ? signed_op : unsigned_op, value, out.read(2, b32)));
}

}  // namespace

InstructionTable list_integer_instructions() {
  return {
      {"add", emit_add<false, false>},
      {"addc", emit_add<false, true>},
      {"sub", emit_add<true, false>},
      {"subc", emit_add<true, true>},
      {"mul", [](Emitter& out) { out.write_result(emit_product(out, false)); }},
      {"mul24", [](Emitter& out) { out.write_result(emit_product(out, true)); }},
      {"mad", emit_multiply_add<false, false>},
      {"madc", emit_multiply_add<false, true>},
      {"mad24", emit_multiply_add<true, false>},
      {"div", emit_binary<Instruction::UDiv, Instruction::SDiv>},
      {"rem", emit_binary<Instruction::URem, Instruction::SRem>},
      {"abs",
       [](Emitter& out) { out.write_result(out.CreateBinaryIntrinsic(Intrinsic::abs, out.read(1), out.getFalse())); }},
      {"neg", [](Emitter& out) { out.write_result(out.CreateNeg(out.read(1))); }},
      {"min", emit_integer_extremum<Intrinsic::umin, Intrinsic::smin>},
      {"max", emit_integer_extremum<Intrinsic::umax, Intrinsic::smax>},
      {"sad", emit_absolute_difference},
      {"dp4a", emit_dot_product<4>},
      {"dp2a", emit_dot_product<2>},
      {"and", emit_binary<Instruction::And>},
      {"or", emit_binary<Instruction::Or>},
      {"xor", emit_binary<Instruction::Xor>},
      {"not", [](Emitter& out) { out.write_result(out.CreateNot(out.read(1))); }},
      {"cnot", [](Emitter& out) { out.write_result(out.CreateIsNull(out.read(1))); }},
      {"lop3", emit_lookup_logic},
      {"shl", emit_shift_instruction<Instruction::Shl>},
      {"shr", emit_shift_instruction<Instruction::LShr, Instruction::AShr>},
      {"shf", emit_funnel_shift},
      {"popc", [](Emitter& out) { out.write_result(out.CreateUnaryIntrinsic(Intrinsic::ctpop, out.read(1))); }},
      {"clz",
       [](Emitter& out) { out.write_result(out.CreateBinaryIntrinsic(Intrinsic::ctlz, out.read(1), out.getFalse())); }},
      {"brev", [](Emitter& out) { out.write_result(out.CreateUnaryIntrinsic(Intrinsic::bitreverse, out.read(1))); }},
      {"bfind", emit_find_bit},
      {"bfe", emit_extract_field},
      {"bfi", emit_insert_field},
      {"bmsk", emit_bit_mask},
      {"szext",
       [](Emitter& out) {
         Value* value = out.read(1);
         out.write_result(extend_field(out, value, consume_count_mode(out)(2)));
       }},
      {"prmt", emit_permute},
  };
}

}  // namespace kiln::ptx
