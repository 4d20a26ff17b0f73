// Emits a gang's atomics. A block runs on one core, so atomics on shared memory need no lock prefix. Lanes that update
// the same address and discard the old value reduce their operands first.
#include <llvm/Transforms/Utils/LoopUtils.h>
#include <llvm/Transforms/Utils/LowerAtomic.h>

#include "spmd/gang_builder.h"

namespace kiln::spmd {
namespace {

using namespace llvm;

std::optional<RecurKind> get_reduction_kind(AtomicRMWInst::BinOp op) {
  switch (op) {
    case AtomicRMWInst::Add:
    case AtomicRMWInst::Sub: return RecurKind::Add;
    case AtomicRMWInst::And: return RecurKind::And;
    case AtomicRMWInst::Or: return RecurKind::Or;
    case AtomicRMWInst::Xor: return RecurKind::Xor;
    case AtomicRMWInst::Max: return RecurKind::SMax;
    case AtomicRMWInst::Min: return RecurKind::SMin;
    case AtomicRMWInst::UMax: return RecurKind::UMax;
    case AtomicRMWInst::UMin: return RecurKind::UMin;
    case AtomicRMWInst::FAdd: return RecurKind::FAdd;
    default: return std::nullopt;
  }
}

/// Emits the scalar update of `atomic` at `address` with `value`, and returns the old value.
Value* emit_scalar_update(GangBuilder& out, const AtomicRMWInst& atomic, Value* address, Value* value) {
  const auto op = atomic.getOperation();
  const auto emit_locked = [&] {
    return Values{out.CreateAtomicRMW(op, address, value, atomic.getAlign(), atomic.getOrdering())};
  };
  const auto kind = get_reduction_kind(op);
  const bool is_local = is_on_chip(atomic.getPointerOperand());
  if (!is_local && !(kind && RecurrenceDescriptor::isMinMaxRecurrenceKind(*kind))) return emit_locked()[0];
  LoadInst* old_value = out.CreateAlignedLoad(value->getType(), address, atomic.getAlign(), !is_local);
  Value* new_value = buildAtomicRMWValue(op, out, old_value, value);
  if (is_local) {
    out.CreateAlignedStore(new_value, address, atomic.getAlign());
    return old_value;
  }
  // A minimum or maximum soon stops changing, and skipping the write then lets the cores share its cache line.
  Type* integer_type = out.getIntNTy(value->getType()->getPrimitiveSizeInBits());
  return out.emit_if(
      out.CreateICmpEQ(out.CreateBitCast(old_value, integer_type), out.CreateBitCast(new_value, integer_type)),
      [&] { return Values{old_value}; }, emit_locked)[0];
}

Value* reduce_operands(GangBuilder& out, AtomicRMWInst& atomic, RecurKind kind) {
  const GangBuilder::FastMathFlagGuard guard(out);
  FastMathFlags reassociation_flags;
  reassociation_flags.setAllowReassoc();
  out.setFastMathFlags(reassociation_flags);
  const GangValue identity = out.make_uniform(getRecurrenceIdentity(kind, atomic.getType(), {}));
  const Values parts = out.select(out.mask, out.get_value(atomic.getValOperand()), identity).values;
  const auto op = atomic.getOperation() == AtomicRMWInst::Sub ? AtomicRMWInst::Add : atomic.getOperation();
  Value* accumulator = parts[0];
  for (Value* part : drop_begin(parts)) accumulator = buildAtomicRMWValue(op, out, accumulator, part);
  return createSimpleReduction(out, accumulator, kind);
}

void emit_atomic_update(GangBuilder& out, AtomicRMWInst& atomic) {
  const GangValue pointers = out.get_value(atomic.getPointerOperand());
  const auto read_address = out.make_lane_reader(pointers);
  Value* old_values = out.allocate_scratch();
  const auto emit_serialized = [&] {
    const auto read_value = out.make_lane_reader(out.get_value(atomic.getValOperand()));
    out.for_each_lane([&](Value* lane) {
      Value* old_value = emit_scalar_update(out, atomic, read_address(lane), read_value(lane));
      if (!atomic.use_empty()) out.CreateStore(old_value, out.CreateGEP(atomic.getType(), old_values, lane));
    });
    return Values();
  };
  const auto kind = get_reduction_kind(atomic.getOperation());
  const bool is_uniform = out.shapes.is_uniform(atomic.getPointerOperand());
  if (!kind || !atomic.use_empty() || pointers.shape.stride != 0 ||
      (!is_uniform && is_on_chip(atomic.getPointerOperand()))) {
    emit_serialized();
    out.set_value(&atomic, out.reload_value(atomic.getType(), old_values));
    return;
  }
  Value* first_address = read_address(out.find_first_lane(out.mask.bits));
  const Values pointer_vectors = out.to_vectors(pointers);
  Value* is_same_address = is_uniform ? out.getTrue() : out.is_true_in_active_lanes(out.map_parts([&](int part) {
    return out.CreateICmpEQ(pointer_vectors[part], out.splat(first_address));
  }));
  out.emit_if(
      is_same_address,
      [&] { return emit_scalar_update(out, atomic, first_address, reduce_operands(out, atomic, *kind)), Values(); },
      emit_serialized);
}

}  // namespace

void emit_atomic(GangBuilder& out, Instruction& atomic) {
  if (auto* update = dyn_cast<AtomicRMWInst>(&atomic); update != nullptr && out.gang.lane_count > 1) {
    emit_atomic_update(out, *update);
  } else {
    emit_by_lanes(out, atomic);
  }
}

}  // namespace kiln::spmd
