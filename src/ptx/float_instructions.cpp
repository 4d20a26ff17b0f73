// Floating-point arithmetic. An `.approx` instruction is as accurate as the library function.
#include <llvm/ADT/SmallVectorExtras.h>

#include "ptx/instructions.h"

namespace kiln::ptx {
namespace {

using namespace llvm;
using runtime::RoundedOperation;

/// Applies `compute` to the elements of `operand_count` operands as floats, with `.ftz`, `.sat` and `.relu`.
void map_floats(Emitter& out, int operand_count, function_ref<Value*(const Values&)> compute) {
  const PtxType type = out.get_type();
  const bool flushes = out.consume("ftz");
  const auto clamp = consume_clamps(out);
  out.ignore({"approx", "full"});
  out.map_elements(operand_count, [&](const Values& elements) {
    Value* result =
        compute(map_to_vector<4>(elements, [&](Value* bits) { return to_float(out, bits, type, flushes); }));
    result = from_float(out, clamp(result), type);
    return flushes ? flush_subnormal(out, result, type) : result;
  });
}

/// Applies `operation` to `operands`, which are floats or doubles, with one rounding.
Value* emit_rounded(Emitter& out, RoundedOperation operation, Rounding rounding, Values x) {
  Type* type = x[0]->getType();
  if (rounding != Rounding::NearestEven) {
    x.resize(3, x[0]);
    Values arguments{out.getInt32(static_cast<int>(operation)), out.getInt32(static_cast<int>(rounding)),
                     out.getInt32(type->isFloatTy() ? 1 : 0)};
    for (Value* operand : x) arguments.push_back(out.CreateFPExt(operand, out.getDoubleTy()));
    return out.CreateFPTrunc(spmd::create_pure_call(out, "kiln_compute_rounded", out.getDoubleTy(), arguments), type);
  }
  switch (operation) {
    case RoundedOperation::Add: return out.CreateFAdd(x[0], x[1]);
    case RoundedOperation::Multiply: return out.CreateFMul(x[0], x[1]);
    case RoundedOperation::Divide: return out.CreateFDiv(x[0], x[1]);
    case RoundedOperation::SquareRoot: return out.CreateUnaryIntrinsic(Intrinsic::sqrt, x[0]);
    case RoundedOperation::MultiplyAdd: break;
  }
  if (out.get_type().bits > 16) return out.CreateIntrinsic(type, Intrinsic::fma, x);
  // A float32 result would be rounded twice.
  for (Value*& operand : x) operand = out.CreateFPExt(operand, out.getDoubleTy());
  return out.CreateFAdd(out.CreateFMul(x[0], x[1]), x[2]);
}

template <RoundedOperation operation, int operand_count>
void emit_arithmetic(Emitter& out) {
  const Rounding rounding = consume_rounding(out);
  map_floats(out, operand_count, [&](const Values& x) { return emit_rounded(out, operation, rounding, x); });
}

void emit_subtraction(Emitter& out) {
  const Rounding rounding = consume_rounding(out);
  map_floats(out, 2, [&](const Values& x) {
    return emit_rounded(out, RoundedOperation::Add, rounding, {x[0], out.CreateFNeg(x[1])});
  });
}

template <bool takes_root>
void emit_reciprocal(Emitter& out) {
  const Rounding rounding = consume_rounding(out);
  map_floats(out, 1, [&](const Values& x) {
    Value* divisor = takes_root ? out.CreateUnaryIntrinsic(Intrinsic::sqrt, x[0]) : x[0];
    return emit_rounded(out, RoundedOperation::Divide, rounding, {ConstantFP::get(divisor->getType(), 1), divisor});
  });
}

void emit_library_function(Emitter& out, StringRef name) {
  if (out.get_type().bits > 32) out.reject("it has no form for `.f64`");
  map_floats(out, 1, [&](const Values& x) {
    return spmd::create_pure_call(out, (builtin::libm_prefix + name).str(), x[0]->getType(), x);
  });
}

/// Emits `min` or `max`. Without `.NaN`, the result is NaN only if both operands are. -0 is less than +0.
template <Intrinsic::ID ignoring_id, Intrinsic::ID propagating_id>
void emit_float_extremum(Emitter& out) {
  const Intrinsic::ID id = out.consume("NaN") ? propagating_id : ignoring_id;
  map_floats(out, 2, [&](const Values& x) { return out.CreateBinaryIntrinsic(id, x[0], x[1]); });
}

void emit_class_test(Emitter& out) {
  const FPClassTest classes[] = {fcFinite, fcInf, ~fcNan, fcNan, fcNormal | fcZero, fcSubnormal};
  const int index = out.require_one_of({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  out.write_result(out.createIsFPClass(to_float(out, out.read(1), out.get_type()), classes[index]));
}

}  // namespace

InstructionTable list_float_instructions() {
  return {
      {"add", emit_arithmetic<RoundedOperation::Add, 2>},
      {"sub", emit_subtraction},
      {"mul", emit_arithmetic<RoundedOperation::Multiply, 2>},
      {"fma", emit_arithmetic<RoundedOperation::MultiplyAdd, 3>},
      {"mad", emit_arithmetic<RoundedOperation::MultiplyAdd, 3>},
      {"div", emit_arithmetic<RoundedOperation::Divide, 2>},
      {"sqrt", emit_arithmetic<RoundedOperation::SquareRoot, 1>},
      {"rcp", emit_reciprocal<false>},
      {"rsqrt", emit_reciprocal<true>},
      {"sin", [](Emitter& out) { emit_library_function(out, "sinf"); }},
      {"cos", [](Emitter& out) { emit_library_function(out, "cosf"); }},
      {"lg2", [](Emitter& out) { emit_library_function(out, "log2f"); }},
      {"ex2", [](Emitter& out) { emit_library_function(out, "exp2f"); }},
      {"tanh", [](Emitter& out) { emit_library_function(out, "tanhf"); }},
      {"abs",
       [](Emitter& out) {
         map_floats(out, 1, [&](const Values& x) { return out.CreateUnaryIntrinsic(Intrinsic::fabs, x[0]); });
       }},
      {"neg", [](Emitter& out) { map_floats(out, 1, [&](const Values& x) { return out.CreateFNeg(x[0]); }); }},
      {"copysign",
       [](Emitter& out) { map_floats(out, 2, [&](const Values& x) { return out.CreateCopySign(x[1], x[0]); }); }},
      {"min", emit_float_extremum<Intrinsic::minimumnum, Intrinsic::minimum>},
      {"max", emit_float_extremum<Intrinsic::maximumnum, Intrinsic::maximum>},
      {"testp", emit_class_test},
  };
}

}  // namespace kiln::ptx
