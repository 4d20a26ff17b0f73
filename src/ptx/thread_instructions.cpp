// Special registers, control flow, warp operations and barriers.
#include <llvm/IR/Module.h>

#include "ptx/instructions.h"
#include "runtime/thread_abi.h"

namespace kiln::ptx {
namespace {

using namespace llvm;
using runtime::Opcode;

Value* load_block_word(Emitter& out, std::size_t offset, int index = 0) {
  return spmd::load_block_field(out, out.getInt32Ty(), offset + (index * sizeof(unsigned)));
}

/// Loads an element of `threadIdx` or a similar variable, which a later pass defines.
Value* load_index_variable(Emitter& out, StringRef name, int axis) {
  Type* word_type = out.getInt32Ty();
  Value* variable = out.GetInsertBlock()->getModule()->getOrInsertGlobal(
      (builtin::prefix + name).str(), StructType::get(word_type, word_type, word_type));
  return out.CreateLoad(word_type, out.CreateConstGEP1_32(word_type, variable, axis));
}

Value* read_axis_register(Emitter& out, StringRef name, int axis) {
  constexpr std::pair<StringLiteral, StringLiteral> variables[] = {
      {"%tid", "threadIdx"}, {"%ntid", "blockDim"}, {"%ctaid", "blockIdx"}, {"%nctaid", "gridDim"}};
  for (const auto& [register_name, variable] : variables) {
    if (name == register_name) return load_index_variable(out, variable, axis);
  }
  Value* cluster_extent = load_block_word(out, offsetof(abi::Block, cluster), axis);
  if (name == "%cluster_nctaid") return cluster_extent;
  if (name == "%cluster_ctaid") return out.CreateURem(load_index_variable(out, "blockIdx", axis), cluster_extent);
  if (name == "%clusterid") return out.CreateUDiv(load_index_variable(out, "blockIdx", axis), cluster_extent);
  if (name == "%nclusterid") return out.CreateUDiv(load_index_variable(out, "gridDim", axis), cluster_extent);
  return nullptr;
}

Value* read_lane_mask(Emitter& out, StringRef relation) {
  Value* own_lane = out.CreateShl(out.getInt32(1), out.get_lane());
  Value* lower_lanes = out.CreateSub(own_lane, out.getInt32(1));
  if (relation == "eq") return own_lane;
  if (relation == "lt" || relation == "ge") return relation == "lt" ? lower_lanes : out.CreateNot(lower_lanes);
  Value* lanes_up_to = out.CreateOr(own_lane, lower_lanes);
  return relation == "le" ? lanes_up_to : relation == "gt" ? out.CreateNot(lanes_up_to) : nullptr;
}

Value* emit_ballot(Emitter& out, Value* member_mask, Value* vote) {
  return out.call_convergent(builtin::ballot, out.getInt32Ty(), {member_mask, out.CreateZExt(vote, out.getInt32Ty())});
}

Value* emit_active_lanes(Emitter& out) { return out.call_convergent(builtin::active_lanes, out.getInt32Ty()); }

/// Consumes `.sync`, and returns the member mask in operand `index`. Without `.sync`, all active lanes are members.
Value* read_member_mask(Emitter& out, int index) {
  return out.consume("sync") ? out.read(index, b32) : emit_active_lanes(out);
}

/// Emits `shfl`. Operand 3 has the mask of the lane bits that select a segment, and the segment's boundary lane.
void emit_shuffle(Emitter& out) {
  enum Mode : std::uint8_t { Up, Down, Butterfly, Index };
  const int mode = out.require_one_of({"up", "down", "bfly", "idx"});
  Value* lane = out.get_lane();
  Value* operand = out.CreateAnd(out.read(2, b32), 31);
  Value* control = out.read(3, b32);
  Value* segment_mask = out.CreateAnd(out.CreateLShr(control, 8), 31);
  Value* offset_mask = out.CreateXor(segment_mask, 31);
  Value* segment_start = out.CreateAnd(lane, segment_mask);
  Value* boundary = out.CreateOr(segment_start, out.CreateAnd(control, offset_mask));
  Value* sources[] = {out.CreateSub(lane, operand), out.CreateAdd(lane, operand), out.CreateXor(lane, operand),
                      out.CreateOr(segment_start, out.CreateAnd(operand, offset_mask))};
  Value* is_valid =
      mode == Up ? out.CreateICmpSGE(sources[mode], boundary) : out.CreateICmpSLE(sources[mode], boundary);
  out.write_result(out.call_convergent(
                       builtin::shuffle, out.getInt32Ty(),
                       {read_member_mask(out, 4), out.read(1, b32), out.CreateSelect(is_valid, sources[mode], lane)}),
                   is_valid);
}

void emit_vote(Emitter& out) {
  const int mode = out.require_one_of({"ballot", "any", "all", "uni"});
  Value* member_mask = read_member_mask(out, 2);
  Value* vote = out.read(1, predicate);
  Value* true_lanes = mode == 2 ? nullptr : emit_ballot(out, member_mask, vote);
  if (mode < 2) return out.write_result(mode == 0 ? true_lanes : out.CreateIsNotNull(true_lanes));
  Value* are_all_true = out.CreateIsNull(emit_ballot(out, member_mask, out.CreateNot(vote)));
  out.write_result(mode == 2 ? are_all_true : out.CreateOr(are_all_true, out.CreateIsNull(true_lanes)));
}

void emit_match(Emitter& out) {
  const bool needs_all = out.require_one_of({"any", "all"}) == 1;
  Value* member_mask = read_member_mask(out, 2);
  Value* matches = out.call_runtime({Opcode::Match}, {member_mask, out.CreateZExt(out.read(1), out.getInt64Ty())}, 1,
                                    member_mask)[0];
  if (!needs_all) return out.write_result(matches);
  Value* do_all_match = out.CreateICmpEQ(matches, emit_ballot(out, member_mask, out.getTrue()));
  out.write_result(out.CreateSelect(do_all_match, matches, out.getInt32(0)), do_all_match);
}

void emit_warp_reduction(Emitter& out) {
  const auto reduction = consume_reduction(out);
  if (!reduction) out.reject("it lacks an operation");
  Value* member_mask = read_member_mask(out, 2);
  out.write_result(out.call_runtime({.opcode = Opcode::Reduce, .type = out.get_type(), .reduction = reduction},
                                    {member_mask, out.read(1, b32)}, 1, member_mask)[0]);
}

void emit_election(Emitter& out) {
  Value* leader = out.CreateBinaryIntrinsic(Intrinsic::cttz, emit_ballot(out, read_member_mask(out, 1), out.getTrue()),
                                            out.getFalse());
  out.write_result(leader, out.CreateICmpEQ(leader, out.get_lane()));
}

void emit_cluster_barrier(Emitter& out) {
  const bool is_relaxed = out.consume("relaxed");
  ignore_ordering(out);
  if (out.require_one_of({"arrive", "wait"}) == 0) {
    out.call_runtime({.opcode = Opcode::ClusterArrive, .is_relaxed = is_relaxed}, {}, 0, out.getInt32(~0U));
  } else {
    out.wait_for_runtime({Opcode::ClusterWait});
  }
}

void emit_barrier(Emitter& out) {
  enum Mode : std::uint8_t { Sync, Arrive, Reduce };
  out.ignore({"cta", "aligned"});
  if (out.consume("cluster")) return emit_cluster_barrier(out);
  const int mode = out.require_one_of({"sync", "arrive", "red"});
  if (out.consume("warp")) {
    out.call_convergent(builtin::sync_warp, out.getVoidTy(), out.read(0, b32));
    return;
  }
  const std::size_t first_index = mode == Reduce ? 1 : 0;
  const bool has_count = out.count_operands() > (mode == Reduce ? 3 : 1);
  const Operand& number = out.get_operand(first_index);
  if (mode == Sync && !has_count && number.kind == Operand::Kind::Integer && number.integer == 0) {
    out.call_convergent(builtin::sync_block, out.getVoidTy());
    return;
  }
  out.call_runtime({Opcode::BarrierArrive},
                   {out.read(number, b32), has_count ? out.read(first_index + 1, b32) : out.getInt32(0),
                    mode == Reduce ? out.read(out.count_operands() - 1, predicate) : out.getFalse()},
                   0, out.getInt32(~0U));
  if (mode == Arrive) return;
  const Values counts = out.wait_for_runtime({Opcode::BarrierWait}, {}, 3);
  if (mode == Sync) return;
  Value* results[] = {counts[1], out.CreateIsNotNull(counts[1]), out.CreateIsNull(counts[2])};
  out.write_result(results[out.require_one_of({"popc", "or", "and"})]);
}

void emit_branch(Emitter& out) {
  out.ignore({"uni"});
  const std::string& name = out.get_operand(0).name;
  for (const Emitter::Scope& scope : reverse(out.scopes)) {
    if (scope.labels.contains(name)) return out.jump_to(scope.labels.at(name));
  }
  out.reject(fmt::format("its `asm` statement has no label `{}`", name));
}

void emit_exit(Emitter& out) {
  if (!out.GetInsertBlock()->getParent()->hasFnAttribute(builtin::kernel_attribute))
    out.reject("it is in a function that is recursive or called through a pointer");
  spmd::create_call(out, builtin::returns, out.getVoidTy());
  out.CreateRetVoid();
  out.SetInsertPoint(out.create_block());
}

void emit_trap(Emitter& out) {
  spmd::create_call(out, builtin::assertion_failed, out.getVoidTy(), out.CreateGlobalString("trap"))
      ->setDoesNotReturn();
  out.CreateUnreachable();
  out.SetInsertPoint(out.create_block());
}

}  // namespace

Value* read_special_register(Emitter& out, StringRef name) {
  if (const auto [base, axis] = name.split('.'); is_contained({"x", "y", "z"}, axis))
    return read_axis_register(out, base, axis[0] - 'x');
  if (name == "WARP_SZ") return out.getInt32(abi::warp_size);
  if (name == "%laneid") return out.get_lane();
  if (name.consume_front("%lanemask_")) return read_lane_mask(out, name);
  if (name == "%warpid") {
    Value* thread = out.getInt32(0);
    for (const int axis : {2, 1, 0}) {
      thread = out.CreateMul(thread, load_index_variable(out, "blockDim", axis));
      thread = out.CreateAdd(thread, load_index_variable(out, "threadIdx", axis));
    }
    return out.CreateUDiv(thread, out.getInt32(abi::warp_size));
  }
  if (name == "%cluster_ctarank") return load_block_word(out, offsetof(abi::Block, cluster_rank));
  if (name == "%cluster_nctarank") {
    Value* size = out.getInt32(1);
    for (const int axis : {0, 1, 2})
      size = out.CreateMul(size, load_block_word(out, offsetof(abi::Block, cluster), axis));
    return size;
  }
  if (name == "%dynamic_smem_size") return load_block_word(out, offsetof(abi::Block, dynamic_shared_bytes));
  if (is_contained({"%clock", "%clock64", "%globaltimer", "%globaltimer_lo"}, name))
    return spmd::create_call(out, "__kiln_clock", out.getInt64Ty());
  // The CPU is one multiprocessor, with room for 64 warps.
  if (name == "%smid") return out.getInt32(0);
  if (name == "%nsmid") return out.getInt32(1);
  return name == "%nwarpid" ? out.getInt32(64) : nullptr;
}

InstructionTable list_thread_instructions() {
  return {
      {"shfl", emit_shuffle},
      {"vote", emit_vote},
      {"match", emit_match},
      {"redux", emit_warp_reduction},
      {"elect", emit_election},
      {"activemask", [](Emitter& out) { out.write_result(emit_active_lanes(out)); }},
      {"bar", emit_barrier},
      {"barrier", emit_barrier},
      {"bra", emit_branch},
      {"exit", emit_exit},
      {"trap", emit_trap},
      {"brkpt", emit_trap},
      // These concern only timing, register allocation, and the overlap of launches, which run in order on the CPU.
      {"nanosleep", [](Emitter&) {}},
      {"pmevent", [](Emitter& out) { out.ignore({"mask"}); }},
      {"setmaxnreg", [](Emitter& out) { out.ignore({"inc", "dec", "sync", "aligned"}); }},
      {"griddepcontrol", [](Emitter& out) { out.ignore({"wait", "launch_dependents"}); }},
  };
}

}  // namespace kiln::ptx
