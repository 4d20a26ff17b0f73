// Comparisons, selections and moves.
#include <llvm/ADT/SmallVectorExtras.h>

#include "ptx/instructions.h"

namespace kiln::ptx {
namespace {

using namespace llvm;

CmpInst::Predicate consume_comparison(Emitter& out, const PtxType& type) {
  using enum CmpInst::Predicate;
  if (type.is_float()) {
    constexpr CmpInst::Predicate predicates[] = {FCMP_OEQ, FCMP_ONE, FCMP_OLT, FCMP_OLE, FCMP_OGT, FCMP_OGE, FCMP_UEQ,
                                                 FCMP_UNE, FCMP_ULT, FCMP_ULE, FCMP_UGT, FCMP_UGE, FCMP_ORD, FCMP_UNO};
    return predicates[out.require_one_of(
        {"eq", "ne", "lt", "le", "gt", "ge", "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"})];
  }
  constexpr CmpInst::Predicate predicates[] = {ICMP_EQ,  ICMP_NE,  ICMP_ULT, ICMP_ULE, ICMP_UGT,
                                               ICMP_UGE, ICMP_ULT, ICMP_ULE, ICMP_UGT, ICMP_UGE};
  const CmpInst::Predicate comparison =
      predicates[out.require_one_of({"eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"})];
  return type.is_signed() && ICmpInst::isRelational(comparison) ? ICmpInst::getSignedPredicate(comparison) : comparison;
}

/// Compares operands 1 and 2, and returns a flag for each element. With `adds_complement`, a scalar comparison also
/// returns its complement. `.and`, `.or` or `.xor` combines each flag with operand 3.
Values emit_comparisons(Emitter& out, const PtxType& type, bool adds_complement) {
  const CmpInst::Predicate comparison = consume_comparison(out, type);
  const bool flushes = out.consume("ftz");
  const auto read_elements = [&](int index) {
    return map_to_vector(out.unpack(out.read(index, type), type.count),
                         [&](Value* bits) { return type.is_float() ? to_float(out, bits, type, flushes) : bits; });
  };
  const auto lhs = read_elements(1);
  Values flags;
  for (const auto [a, b] : zip(lhs, read_elements(2))) flags.push_back(out.CreateCmp(comparison, a, b));
  if (adds_complement && type.count == 1) flags.push_back(out.CreateNot(flags[0]));
  if (const auto index = out.consume_one_of({"and", "or", "xor"})) {
    constexpr Instruction::BinaryOps ops[] = {Instruction::And, Instruction::Or, Instruction::Xor};
    for (Value*& flag : flags) flag = out.CreateBinOp(ops[*index], flag, out.read(3, predicate));
  }
  return flags;
}

void emit_set_predicate(Emitter& out) {
  const Values flags = emit_comparisons(out, out.get_type(), true);
  out.write_result(flags[0], flags[1]);
}

/// Emits `set`, whose result for true is 1.0 in a float type, and all ones in an integer type.
void emit_set(Emitter& out) {
  const PtxType result_type = out.get_type(0);
  const PtxType source_type = out.get_type(1);
  IntegerType* element_type = out.getIntNTy(result_type.get_total_bits() / source_type.count);
  Value* true_value =
      ConstantInt::get(element_type, result_type.is_float() ? encode_float(result_type, 1) : ~0ULL, false, true);
  out.write_result(out.pack(map_to_vector(emit_comparisons(out, source_type, false), [&](Value* flag) {
    return out.CreateSelect(flag, true_value, ConstantInt::get(element_type, 0));
  })));
}

void emit_selection(Emitter& out, Value* condition) {
  Value* true_value = out.read(1);
  out.write_result(out.CreateSelect(condition, true_value, out.read(2)));
}

void emit_sign_selection(Emitter& out) {
  const PtxType type = out.get_type(1);
  Value* value = out.read(3, type);
  if (!type.is_float()) return emit_selection(out, out.CreateIsNotNeg(value));
  value = to_float(out, value, type, out.consume("ftz"));
  emit_selection(out, out.CreateFCmpOGE(value, ConstantFP::getZero(value->getType())));
}

void emit_move(Emitter& out) {
  const Operand& source = out.get_operand(1);
  if (out.consume_numbers("v([24])").empty()) return out.write_result(out.read(1));
  if (source.kind != Operand::Kind::Name) out.reject("Kiln implements a vector move only from a special register");
  // A special register such as `%tid` has a fourth element that is zero.
  for (const auto [i, destination] : enumerate(Emitter::get_elements(out.get_operand(0)))) {
    const Operand element =
        i < 3 ? Operand{source.kind, {}, source.name + "." + "xyz"[i]} : Operand{Operand::Kind::Integer};
    out.write(destination, out.read(element, out.get_type()));
  }
}

}  // namespace

InstructionTable list_comparison_instructions() {
  return {
      {"setp", emit_set_predicate},
      {"set", emit_set},
      {"selp", [](Emitter& out) { emit_selection(out, out.read(3, predicate)); }},
      {"slct", emit_sign_selection},
      {"mov", emit_move},
  };
}

}  // namespace kiln::ptx
