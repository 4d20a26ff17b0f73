#include "spmd/shapes.h"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/PatternMatch.h>
#include <llvm/Support/KnownBits.h>

#include <bit>

#include "jit/cuda/thread_calls.h"

namespace kiln::spmd {
namespace {

using namespace llvm;
using namespace PatternMatch;

int count_trailing_zeros(std::int64_t value) { return std::countr_zero(static_cast<std::uint64_t>(value)); }

std::int64_t multiply_wrapping(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) * b);
}

Shape add_shapes(const Shape& a, const Shape& b) {
  const int span = std::min(a.span, b.span);
  if (span == 0) return {};
  return {span, static_cast<std::int64_t>(static_cast<std::uint64_t>(a.stride) + b.stride),
          std::min(a.narrow_span(span).trailing_zeros, b.narrow_span(span).trailing_zeros)};
}

Shape scale_shape(const Shape& shape, std::int64_t factor) {
  return {shape.span, multiply_wrapping(shape.stride, factor),
          std::min(64, shape.trailing_zeros + count_trailing_zeros(factor))};
}

/// Returns the most precise shape that is valid for both `a` and `b`.
Shape meet_shapes(const Shape& a, const Shape& b) {
  Shape result = a.stride == b.stride ? add_shapes(a, b) : Shape();
  result.stride = result.is_varying() ? 0 : a.stride;
  return result;
}

}  // namespace

Shape Shape::narrow_span(int new_span) const {
  if (new_span == 0) return {};
  return {new_span, stride,
          new_span == span ? trailing_zeros
                           : std::min(trailing_zeros, count_trailing_zeros(multiply_wrapping(stride, new_span)))};
}

int Shape::find_max_span(int bit_count) const {
  if (stride == 0) return span;
  const int free_bits = std::min(trailing_zeros, bit_count) - count_trailing_zeros(stride);
  if (stride < 0 || !std::has_single_bit(static_cast<std::uint64_t>(stride)) || free_bits < 0) return 0;
  return std::min(span, 1 << std::min(free_bits, 8));
}

ShapeAnalysis::ShapeAnalysis(Function& function, const Analyses& analyses, Gang gang, Wrapping wrapping)
    : gang_(gang), wrapping_(wrapping), layout_(function.getDataLayout()), linearization_(function, analyses) {
  // Start by assuming that all branches are uniform. Varying values make branches diverge, which makes more values
  // vary.
  propagate_shapes();
  for (bool has_changed = true; has_changed;) {
    linearization_.update_divergence([&](const Value* condition) { return is_uniform(condition); });
    has_changed = false;
    while (propagate_shapes()) has_changed = true;
  }
}

Shape ShapeAnalysis::get_shape(const Value* value) const {
  if (isa<Instruction>(value)) return shapes_.lookup(value);
  const auto* constant = dyn_cast<ConstantInt>(value);
  return {gang_.lane_count, 0, constant != nullptr ? static_cast<int>(constant->getValue().countr_zero()) : 0};
}

bool ShapeAnalysis::propagate_shapes() {
  bool has_changed = false;
  for (const Linearization::Node& node : linearization_.nodes()) {
    for (const Instruction& instruction : *node.block) {
      if (instruction.getType()->isVoidTy()) continue;
      Shape shape = gang_.lane_count == 1 ? Shape{1} : infer_shape(instruction);
      const unsigned bit_width =
          instruction.getType()->isIntegerTy() ? instruction.getType()->getIntegerBitWidth() : 64;
      shape.stride = SignExtend64(shape.stride, std::min(bit_width, 64U));
      if (shape.is_run_uniform() && instruction.getType()->isIntegerTy())
        shape.trailing_zeros = static_cast<int>(computeKnownBits(&instruction, layout_).countMinTrailingZeros());
      if (shape.span < gang_.width || (shape.stride != 0 && (bit_width < 8 || bit_width > 64))) shape = {};
      const auto [entry, is_new] = shapes_.try_emplace(&instruction, shape);
      const Shape new_shape = meet_shapes(entry->second, shape);
      has_changed |= is_new || new_shape != entry->second;
      entry->second = new_shape;
    }
  }
  return has_changed;
}

Shape ShapeAnalysis::infer_shape(const Instruction& instruction) const {
  if (const auto* phi = dyn_cast<PHINode>(&instruction)) return infer_phi(*phi);
  if (const auto* call = dyn_cast<CallInst>(&instruction)) return infer_call(*call);
  if (isa<AtomicRMWInst, AtomicCmpXchgInst>(instruction)) return {};
  if (const Shape uniform_shape = infer_from_uniform_operands(instruction); !uniform_shape.is_varying())
    return uniform_shape;
  if (any_of(instruction.operands(), [&](const Value* operand) { return get_shape(operand).is_varying(); })) return {};
  if (const auto* address = dyn_cast<GetElementPtrInst>(&instruction)) return infer_address(*address);
  if (const auto* comparison = dyn_cast<ICmpInst>(&instruction)) return infer_comparison(*comparison);
  if (isa<BinaryOperator>(instruction)) return infer_arithmetic(instruction);
  const Shape first_shape = get_shape(instruction.getOperand(0));
  switch (instruction.getOpcode()) {
    case Instruction::Trunc:
    case Instruction::PtrToInt:
    case Instruction::Freeze: return first_shape;
    case Instruction::IntToPtr: return instruction.getOperand(0)->getType()->isIntegerTy(64) ? first_shape : Shape();
    case Instruction::ZExt:
    case Instruction::SExt:
      if (wrapping_ == Wrapping::Ignored) return first_shape;
      return first_shape.narrow_span(
          first_shape.find_max_span(static_cast<int>(instruction.getOperand(0)->getType()->getIntegerBitWidth()) - 1));
    case Instruction::Select: {
      const Shape arm_shape = meet_shapes(get_shape(instruction.getOperand(1)), get_shape(instruction.getOperand(2)));
      return arm_shape.narrow_span(std::min(arm_shape.span, first_shape.span));
    }
    default: return {};
  }
}

Shape ShapeAnalysis::infer_from_uniform_operands(const Instruction& instruction) const {
  int span = gang_.lane_count;
  for (const Value* operand : instruction.operands())
    span = std::min(span, get_shape(operand).is_run_uniform() ? get_shape(operand).span : 0);
  return {span};
}

Shape ShapeAnalysis::infer_phi(const PHINode& phi) const {
  if (linearization_.nodes()[linearization_.get_position(phi.getParent())].is_join) return {};
  std::optional<Shape> result;
  for (const Value* incoming : phi.incoming_values()) {
    if (isa<UndefValue>(incoming) || (isa<Instruction>(incoming) && !shapes_.contains(incoming))) continue;
    result = meet_shapes(result.value_or(get_shape(incoming)), get_shape(incoming));
  }
  return result.value_or(Shape{gang_.lane_count});
}

Shape ShapeAnalysis::infer_call(const CallInst& call) const {
  const StringRef callee = get_callee_name(&call);
  const Shape uniform_shape{gang_.lane_count};
  if (callee == builtin::thread) return {gang_.lane_count, 1, count_trailing_zeros(gang_.lane_count)};
  if (callee == builtin::lane) return {gang_.lane_count, 1, 32};
  if (callee == builtin::active_lanes) return uniform_shape;
  if (callee == builtin::ballot)
    return get_shape(call.getArgOperand(0)).is_run_uniform() ? Shape{get_shape(call.getArgOperand(0)).span} : Shape();
  if (callee == builtin::shuffle)
    return is_uniform(call.getArgOperand(1)) || is_uniform(call.getArgOperand(2)) ? uniform_shape : Shape();
  if (call.hasFnAttr(builtin::polls_attribute))
    return all_of(call.args(), [&](const Value* operand) { return is_uniform(operand); }) ? uniform_shape : Shape();
  return call.doesNotAccessMemory() && !is_external_call(&call) ? infer_from_uniform_operands(call) : Shape();
}

Shape ShapeAnalysis::infer_address(const GetElementPtrInst& address) const {
  SmallMapVector<Value*, APInt, 4> terms;
  APInt constant(64, 0);
  if (!address.collectOffset(layout_, 64, terms, constant)) return {};
  Shape shape = get_shape(address.getPointerOperand());
  for (const auto& [index, size] : terms) {
    if (!index->getType()->isIntegerTy(64) && !get_shape(index).is_run_uniform()) return {};
    shape = add_shapes(shape, scale_shape(get_shape(index), size.getSExtValue()));
  }
  return {shape.span, shape.stride};
}

Shape ShapeAnalysis::infer_arithmetic(const Instruction& instruction) const {
  const Value* lhs = instruction.getOperand(0);
  const Value* rhs = instruction.getOperand(1);
  if (instruction.isCommutative() && get_shape(lhs).is_run_uniform()) std::swap(lhs, rhs);
  const Shape a = get_shape(lhs);
  const Shape b = get_shape(rhs);
  const auto bit_width = static_cast<int>(instruction.getType()->getIntegerBitWidth());
  if (match(&instruction, m_AddLike(m_Value(), m_Value()))) return add_shapes(a, b);
  if (instruction.getOpcode() == Instruction::Sub) return add_shapes(a, scale_shape(b, -1));
  const auto* literal = dyn_cast<ConstantInt>(rhs);
  const std::int64_t literal_value = literal != nullptr ? literal->getSExtValue() : 0;
  // Within a run of this span, the bits in which lanes differ are zero in `b`, and produce no carry.
  const int span = b.is_run_uniform() ? std::min(b.span, a.find_max_span(b.trailing_zeros)) : 0;
  const bool is_shift = literal != nullptr && literal_value >= 0 && literal_value < bit_width;
  switch (instruction.getOpcode()) {
    case Instruction::Mul: return literal != nullptr ? scale_shape(a, literal_value) : Shape();
    case Instruction::Shl:
      return is_shift ? scale_shape(a, static_cast<std::int64_t>(std::uint64_t{1} << literal_value)) : Shape();
    case Instruction::LShr:
    case Instruction::AShr: {
      if (!is_shift) return {};
      if (literal_value > count_trailing_zeros(a.stride)) return {a.find_max_span(static_cast<int>(literal_value))};
      const Shape unwrapped_shape = a.narrow_span(a.find_max_span(bit_width - 1));
      return {unwrapped_shape.span, unwrapped_shape.stride >> literal_value,
              std::max(0, unwrapped_shape.trailing_zeros - static_cast<int>(literal_value))};
    }
    case Instruction::UDiv: return {span};
    case Instruction::URem:
    case Instruction::Or: return add_shapes(a.narrow_span(span), b);
    case Instruction::Xor:
      return literal_value == -1 ? Shape{a.span, multiply_wrapping(a.stride, -1)} : add_shapes(a.narrow_span(span), b);
    case Instruction::And: {
      const int preserved_span = a.find_max_span(count_trailing_zeros(~(literal_value | (a.stride - 1))));
      return preserved_span > span ? a.narrow_span(preserved_span) : Shape{span};
    }
    default: return {};
  }
}

Shape ShapeAnalysis::infer_comparison(const ICmpInst& comparison) const {
  const bool is_swapped = get_shape(comparison.getOperand(0)).is_run_uniform();
  const Shape index_shape = get_shape(comparison.getOperand(is_swapped ? 1 : 0));
  const Value* bound = comparison.getOperand(is_swapped ? 0 : 1);
  const auto predicate = is_swapped ? comparison.getSwappedPredicate() : comparison.getPredicate();
  if (comparison.isEquality() || !get_shape(bound).is_run_uniform() || !bound->getType()->isIntegerTy()) return {};
  // The result changes at the bound or, for `>` and `<=`, just after it.
  const bool changes_after = ICmpInst::isGT(predicate) || ICmpInst::isLE(predicate);
  const int bound_zeros = changes_after ? static_cast<int>(computeKnownBits(bound, layout_).countMinTrailingOnes())
                                        : get_shape(bound).trailing_zeros;
  const int span = index_shape.find_max_span(
      std::min<int>(bound_zeros, static_cast<int>(bound->getType()->getIntegerBitWidth()) - 1));
  // One flag for each of several shorter runs would cost more than a vector mask.
  return span == index_shape.span ? Shape{std::min(get_shape(bound).span, span)} : Shape();
}

namespace {

/// Returns `index` extended to `wide_type`, or null unless every subexpression that is extended separately keeps its
/// stride.
Value* widen_index(IRBuilder<>& builder, const ShapeAnalysis& shapes, Value* index, Type* wide_type, bool is_signed,
                   int depth) {
  constexpr int max_depth = 6;
  const Shape shape = shapes.get_shape(index);
  if (shape.find_max_span(static_cast<int>(index->getType()->getIntegerBitWidth()) - 1) == shape.span)
    return builder.CreateIntCast(index, wide_type, is_signed);
  auto* operation = dyn_cast<BinaryOperator>(index);
  const auto* overflowing_operation = dyn_cast<OverflowingBinaryOperator>(index);
  const bool is_disjoint = match(index, m_DisjointOr(m_Value(), m_Value()));
  if (operation == nullptr || depth == max_depth ||
      (!is_disjoint && (overflowing_operation == nullptr || !(is_signed ? overflowing_operation->hasNoSignedWrap()
                                                                        : overflowing_operation->hasNoUnsignedWrap()))))
    return nullptr;
  Value* lhs = widen_index(builder, shapes, operation->getOperand(0), wide_type, is_signed, depth + 1);
  Value* rhs = widen_index(builder, shapes, operation->getOperand(1), wide_type, is_signed, depth + 1);
  if (lhs == nullptr || rhs == nullptr) return nullptr;
  return builder.CreateBinOp(is_disjoint ? Instruction::Add : operation->getOpcode(), lhs, rhs);
}

}  // namespace

void widen_indices(Function& function, const ShapeAnalysis& shapes) {
  SmallVector<std::pair<Instruction*, Value*>> replacements;
  for (Instruction& extension : instructions(function)) {
    if (!isa<SExtInst, ZExtInst>(extension) || !shapes.get_shape(&extension).is_varying()) continue;
    Value* index = extension.getOperand(0);
    if (shapes.get_shape(index).is_varying()) continue;
    IRBuilder<> builder(&extension);
    Value* wide_index = nullptr;
    if (match(&extension, m_SExtLike(m_Value())))
      wide_index = widen_index(builder, shapes, index, extension.getType(), true, 0);
    if (wide_index == nullptr && isa<ZExtInst>(extension))
      wide_index = widen_index(builder, shapes, index, extension.getType(), false, 0);
    if (wide_index != nullptr) replacements.emplace_back(&extension, wide_index);
  }
  for (const auto& [extension, wide_index] : replacements) extension->replaceAllUsesWith(wide_index);
}

}  // namespace kiln::spmd
