#include "spmd/convergence_check.h"

namespace kiln::spmd {

using namespace llvm;

ConvergenceCheck::ConvergenceCheck(GangBuilder& out, Value* existing_lanes)
    : out_(out),
      existing_lanes_(out.CreateTrunc(existing_lanes, out.getInt32Ty())),
      waiting_lanes_(out.create_alloca(out.getInt32Ty())),
      awaited_lanes_(out.create_alloca(out.getInt32Ty())),
      required_lanes_(out.create_alloca(out.getInt32Ty())) {
  for (AllocaInst* lane_set : {waiting_lanes_, awaited_lanes_, required_lanes_})
    out_.CreateStore(out_.getInt32(0), lane_set);
}

void ConvergenceCheck::remove_lanes(Value* lanes) {
  for (AllocaInst* lane_set : {waiting_lanes_, awaited_lanes_, required_lanes_})
    out_.CreateStore(out_.CreateAnd(out_.CreateLoad(out_.getInt32Ty(), lane_set), out_.CreateNot(lanes)), lane_set);
}

/// Returns the bitwise OR of `words` over the active lanes.
Value* ConvergenceCheck::reduce_active_lanes(const Values& words) {
  const GangValue active_words =
      out_.select(out_.mask, out_.make_varying(out_.getInt32Ty(), words), out_.make_uniform(out_.getInt32(0)));
  return out_.CreateOrReduce(out_.CreateOr(active_words.values));
}

void ConvergenceCheck::emit_incomplete_case(const CallInst& call, int probe, Value* active_lanes, Value* absent_lanes) {
  const Values member_masks = out_.to_vectors(out_.get_value(call.getArgOperand(0)));
  Value* awaited_lanes = out_.CreateAnd(absent_lanes, out_.shapes.is_uniform(call.getArgOperand(0))
                                                          ? out_.get_value(call.getArgOperand(0)).values[0]
                                                          : reduce_active_lanes(member_masks));
  Value* required_lanes = awaited_lanes;
  if (get_callee_name(&call) == builtin::shuffle) {
    const Values sources = out_.to_vectors(out_.get_value(call.getArgOperand(2)));
    required_lanes = out_.CreateAnd(
        absent_lanes, reduce_active_lanes(out_.map_parts([&](int part) {
          Value* source = out_.CreateAnd(sources[part], out_.splat(out_.getInt32(abi::warp_size - 1)));
          return out_.CreateAnd(member_masks[part], out_.CreateShl(out_.splat(out_.getInt32(1)), source));
        })));
  }
  const auto load_set = [&](AllocaInst* lane_set) { return out_.CreateLoad(out_.getInt32Ty(), lane_set); };
  const auto intersects = [&](AllocaInst* lane_set, Value* lanes) {
    return out_.CreateIsNotNull(out_.CreateAnd(load_set(lane_set), lanes));
  };
  Value* requires_earlier = intersects(waiting_lanes_, required_lanes);
  requires_earlier = out_.CreateAnd(requires_earlier, intersects(awaited_lanes_, active_lanes));
  Value* is_required_by_earlier = intersects(required_lanes_, active_lanes);
  is_required_by_earlier = out_.CreateAnd(is_required_by_earlier, intersects(waiting_lanes_, awaited_lanes));
  out_.emit_if(
      out_.CreateNot(out_.CreateOr(requires_earlier, is_required_by_earlier)), [] { return Values(); },
      [&] {
        out_.set_current_lane(out_.find_first_lane(out_.mask.bits));
        spmd::create_call(out_, "kiln_divergent_warp", out_.getVoidTy(), out_.getInt32(probe))->setDoesNotReturn();
        return Values();
      });
  remove_lanes(active_lanes);
  Value* waiting_lanes = out_.CreateSelect(out_.CreateIsNull(awaited_lanes), out_.getInt32(0), active_lanes);
  for (const auto& [lane_set, lanes] :
       {std::pair(waiting_lanes_, waiting_lanes), {awaited_lanes_, awaited_lanes}, {required_lanes_, required_lanes}})
    out_.CreateStore(out_.CreateOr(load_set(lane_set), lanes), lane_set);
}

void ConvergenceCheck::emit_check(const CallInst& call) {
  if (out_.gang.lane_count == 1 || out_.gang.lane_count > abi::warp_size) return;
  if (get_callee_name(&call) == builtin::sync_block) return remove_lanes(out_.getInt32(~0U));
  if (!call.hasFnAttr(probe_attribute)) return;
  int probe = 0;
  call.getFnAttr(probe_attribute).getValueAsString().getAsInteger(10, probe);
  Value* active_lanes = out_.CreateTrunc(out_.mask.bits, out_.getInt32Ty());
  Value* absent_lanes = out_.CreateXor(existing_lanes_, active_lanes);
  out_.emit_if(
      out_.CreateIsNull(absent_lanes), [&] { return remove_lanes(out_.getInt32(~0U)), Values(); },
      [&] { return emit_incomplete_case(call, probe, active_lanes, absent_lanes), Values(); });
}

}  // namespace kiln::spmd
