// Emits a gang's calls: builtins, warp operations and math functions.
#include <llvm/Analysis/VectorUtils.h>

#include "jit/cuda/thread_calls.h"
#include "spmd/gang_builder.h"

namespace kiln::spmd {
namespace {

using namespace llvm;

GangValue emit_shuffle(GangBuilder& out, const CallInst& call) {
  const GangValue value = out.get_value(call.getArgOperand(1));
  const GangValue source = out.get_value(call.getArgOperand(2));
  Value* last_lane = out.getInt32(out.gang.lane_count - 1);
  if (out.shapes.is_uniform(call.getArgOperand(1))) return value;
  if (out.shapes.is_uniform(call.getArgOperand(2)))
    return out.make_uniform(
        out.make_lane_reader(value)(out.CreateZExt(out.CreateAnd(source.values[0], last_lane), out.getInt64Ty())));
  Values sources = out.to_vectors(source);
  for (Value*& part : sources) part = out.CreateAnd(part, out.splat(last_lane));
  const Values parts = out.to_vectors(value);
  if (all_of(sources, IsaPred<Constant>)) {
    Value* concatenated_parts = parts.size() == 1 ? parts[0] : concatenateVectors(out, parts);
    return out.make_varying(value.type, out.map_parts([&](int part) {
      return out.CreateShuffleVector(concatenated_parts, PoisonValue::get(concatenated_parts->getType()),
                                     sources[part]);
    }));
  }
  Value* array = out.spill_value(value);
  return out.make_varying(value.type, out.map_parts([&](int part) {
    return out.CreateMaskedGather(out.get_vector_type(value.type), out.CreateGEP(value.type, array, sources[part]),
                                  Align(4));
  }));
}

GangValue emit_ballot(GangBuilder& out, const CallInst& call) {
  const Values votes = out.to_vectors(out.get_value(call.getArgOperand(1)));
  const GangValue true_lanes =
      out.make_varying(out.getInt1Ty(), out.map_parts([&](int part) { return out.CreateIsNotNull(votes[part]); }));
  Value* bits = out.CreateTrunc(out.CreateAnd(true_lanes.bits, out.mask.bits), out.getInt32Ty());
  GangValue members = out.to_shape(out.get_value(call.getArgOperand(0)), out.shapes.get_shape(&call));
  for (Value*& member_mask : members.values)
    member_mask = out.CreateAnd(member_mask, members.shape.is_varying() ? out.splat(bits) : bits);
  return members;
}

/// Returns the value of a builtin that the gang itself computes, or nullopt for any other `call`.
std::optional<GangValue> emit_builtin_value(GangBuilder& out, const CallInst& call) {
  const StringRef callee = get_callee_name(&call);
  if (callee == builtin::block) return out.make_uniform(out.get_block());
  if (callee == builtin::locals) return out.make_uniform(out.get_locals());
  if (callee == builtin::shared)
    return out.make_uniform(load_invariant(out, out.getPtrTy(), out.get_block(), offsetof(abi::Block, shared)));
  if (callee == builtin::thread)
    return GangValue{call.getType(), out.shapes.get_shape(&call), {out.get_first_thread()}};
  if (callee == builtin::lane) return GangValue{call.getType(), out.shapes.get_shape(&call), {out.getInt32(0)}};
  if (callee == builtin::active_lanes) return out.make_uniform(out.CreateTrunc(out.mask.bits, out.getInt32Ty()));
  if (callee == builtin::ballot) return emit_ballot(out, call);
  if (callee == builtin::shuffle) return emit_shuffle(out, call);
  return std::nullopt;
}

void emit_observe_call(GangBuilder& out, const CallInst& probe) {
  Values operands{out.make_lane_reader(out.get_value(probe.getArgOperand(0)))(out.find_first_lane(out.mask.bits)),
                  out.get_first_thread(), out.mask.bits};
  for (Value* operand : drop_begin(probe.args())) operands.push_back(out.spill_value(out.get_value(operand)));
  create_call(out, "kiln_observe", out.getVoidTy(), operands);
}

/// Passes the operands of `call` to the runtime, and defines the `extractvalue` instructions that read its results.
void emit_instruction_call(GangBuilder& out, CallInst& call) {
  Type* word_type = out.getInt32Ty();
  const auto get_slot = [&](Value* slots, std::size_t slot) {
    return out.CreateConstGEP1_64(word_type, slots, slot * abi::warp_size);
  };
  Value* operands = out.get_instruction_slots();
  Value* results = get_slot(operands, max_instruction_slots);
  for (const auto [slot, operand] : enumerate(drop_begin(call.args(), first_instruction_operand)))
    out.spill_value(out.get_value(operand), get_slot(operands, slot));
  create_call(out, "kiln_execute", out.getVoidTy(),
              {call.getArgOperand(0), out.get_first_thread(), out.mask.bits, operands, results});
  for (User* result : call.users()) {
    Value* slot = get_slot(results, cast<ExtractValueInst>(result)->getIndices()[0]);
    out.set_value(result, out.shapes.is_uniform(&call)
                              ? out.make_uniform(out.CreateLoad(
                                    word_type, out.CreateGEP(word_type, slot, out.find_first_lane(out.mask.bits))))
                              : out.reload_value(word_type, slot));
  }
}

bool has_vector_form(const GangBuilder& out, const CallInst& call) {
  const Intrinsic::ID id = call.getIntrinsicID();
  return isTriviallyVectorizable(id) && !call.getType()->isAggregateType() &&
         all_of(seq(call.arg_size()), [&](unsigned i) {
           return !isVectorIntrinsicWithScalarOpAtArg(id, i, nullptr) || out.shapes.is_uniform(call.getArgOperand(i));
         });
}

Values widen_intrinsic(GangBuilder& out, CallInst& call) {
  const auto operands =
      map_to_vector(call.args(), [&](Value* operand) { return out.to_vectors(out.get_value(operand)); });
  return out.map_parts([&](int part) {
    Values part_operands;
    for (const auto [i, operand] : enumerate(call.args()))
      part_operands.push_back(isVectorIntrinsicWithScalarOpAtArg(call.getIntrinsicID(), i, nullptr)
                                  ? out.get_value(operand).values[0]
                                  : operands[i][part]);
    // The second operand of these intrinsics makes some inputs yield poison, so clear it.
    if (is_contained({Intrinsic::abs, Intrinsic::ctlz, Intrinsic::cttz}, call.getIntrinsicID()))
      part_operands[1] = out.getFalse();
    return out.CreateIntrinsic(out.get_vector_type(call.getType()), call.getIntrinsicID(), part_operands,
                               isa<FPMathOperator>(call) ? &call : nullptr);
  });
}

Values call_vector_math(GangBuilder& out, CallInst& call, Function* function) {
  Type* vector_type = out.get_vector_type(call.getType());
  // Inactive lanes are set to 1, because arbitrary values could trigger the function's slow path.
  const auto operands = map_to_vector(call.args(), [&](Value* operand) {
    return out.select(out.mask, out.get_value(operand), out.make_uniform(ConstantFP::get(call.getType(), 1))).values;
  });
  return out.map_parts([&](int part) {
    Values addresses{out.create_alloca(vector_type)};
    for (const Values& operand : operands)
      out.CreateStore(operand[part], addresses.emplace_back(out.create_alloca(vector_type)));
    out.CreateCall(function, addresses);
    return out.CreateLoad(vector_type, addresses[0]);
  });
}

}  // namespace

void emit_call(GangBuilder& out, CallInst& call) {
  const StringRef callee = get_callee_name(&call);
  // The lanes of a warp always run in lockstep.
  if (callee == builtin::sync_warp) return;
  if (const auto value = emit_builtin_value(out, call)) {
    out.set_value(&call, *value);
  } else if (callee == builtin::observe) {
    emit_observe_call(out, call);
  } else if (is_instruction_call(&call)) {
    emit_instruction_call(out, call);
  } else if (callee == builtin::progress) {
    Value* lanes = out.CreateAnd(out.mask.bits, out.to_bits(out.get_value(call.getArgOperand(0))));
    create_call(out, "kiln_record_progress", out.getVoidTy(),
                {out.get_block(), out.CreateZExt(out.CreateIsNotNull(lanes), out.getInt32Ty())});
  } else if (is_wait(callee) || callee == builtin::fence || callee == builtin::spend) {
    Value* clone = out.clone_instruction(call, [&](Value* operand) {
      return get_callee_name(operand) == builtin::block ? out.get_block()
                                                        : out.make_lane_reader(out.get_value(operand))(out.getInt64(0));
    });
    cast<Instruction>(clone)->setMetadata(probe_metadata, call.getMetadata(probe_metadata));
  } else if (!call.getType()->isVoidTy() && !out.shapes.get_shape(&call).is_varying() && out.gang.lane_count > 1) {
    emit_by_runs(out, call);
  } else if (out.gang.lane_count > 1 && has_vector_form(out, call)) {
    out.set_value(&call, out.make_varying(call.getType(), widen_intrinsic(out, call)));
  } else if (Function* function = out.gang.lane_count > 1 ? declare_vector_math(out.job, callee) : nullptr) {
    out.set_value(&call, out.make_varying(call.getType(), call_vector_math(out, call, function)));
  } else {
    emit_by_lanes(out, call);
  }
}

}  // namespace kiln::spmd
