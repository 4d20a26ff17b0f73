// The tensor cores' instruction multiplies 16 x k by k x 8, as two blocks of 8 x 8 in which lane l has row l / 4 and
// the two columns from l % 4 * 2. Any two blocks of rows will do, so warps take turns block by block along both axes.
#include "targets/cuda/tiles/products.h"

#include <algorithm>
#include <ranges>

#include "ir/build.h"
#include "targets/cuda/tiles/emit_nest.h"

namespace kiln::cuda {
namespace {

using namespace ir;

constexpr int block_side = 8;
constexpr int fma_width = 4;

const Load* as_load(const Expr& value) {
  const Apply* widened = as_op(value, Op::Cast);
  return (widened != nullptr ? widened->operands[0] : value).as<Load>();
}

int depth_of_instruction(const Factors& factors) { return 32 / get_dtype_size(factors.a.buffer->dtype); }

bool suits_tensor_cores(const Plan& plan, const PlacedNest& nest, const Factors& factors) {
  const DType dtype = factors.a.buffer->dtype;
  const auto divides = [&](int axis, int unit) { return as_int(nest.axes[axis].extent).value_or(1) % unit == 0; };
  return plan.gpu.is_ampere_or_later() && !nest.among_blocks && factors.total.buffer->dtype == DType::Float32 &&
         dtype == factors.b.buffer->dtype &&
         (is_half(dtype) || (dtype == DType::Float32 && nest.part == LoopRole::Tf32MatmulReduction)) &&
         divides(0, 2 * block_side) && divides(1, 2 * block_side) && divides(2, depth_of_instruction(factors));
}

/// Of the two axes that may take another bit, gives it to the one of which a thread has more.
template <class MayGrow>
void share_bits(Nest& nest, int first, int last, const MayGrow& may_grow) {
  for (int bit = first; bit < last; ++bit) {
    Axis* best = nullptr;
    for (Axis& axis : nest.axes) {
      if (!axis.is_reduced && may_grow(axis) &&
          (best == nullptr || axis.most / axis.spread.span() > best->most / best->spread.span()))
        best = &axis;
    }
    if (best != nullptr) best->spread.bits.push_back(bit);
  }
}

/// Reads one factor's fragments for a step along k, four registers at a time.
class Fragments {
 public:
  Fragments(const Nest& nest, int side, Access factor, Expr thread)
      : outer_(nest.axes[side]),
        depth_(nest.axes[2]),
        is_left_(side == 0),
        factor_(std::move(factor)),
        thread_(std::move(thread)),
        registers(make_buffer(is_left_ ? "a" : "b", DType::UInt32)) {}

  [[nodiscard]] std::int64_t pairs() const { return outer_.most / outer_.spread.span() / 2; }

  [[nodiscard]] Block load(const Expr& k) const {
    const Var pair("pair", DType::Int64);
    const Expr lane = thread_ % index(32);
    Block body;
    if (is_half(factor_.buffer->dtype)) {
      // Each group of eight lanes names the rows of one block.
      const bool is_along_k = uses_var(factor_.indices.back(), depth_.index);
      const Expr row = lane % index(block_side);
      const auto [outer, depth] = corner(pair, lane / index(block_side), k, block_side);
      const Access first = is_along_k ? at(outer + row, depth) : at(outer, depth + row);
      body.emplace_back(Evaluate{
          call(Intrinsic::LoadMatrices, {!is_along_k}, {address(pair, index(0), true), make_expr(Address{first})})});
    } else {
      const Var which("which", DType::Int64);
      const auto [outer, depth] = corner(pair, which, k, block_side / 2);
      const Expr value = make_expr(Load{at(outer + lane / index(4), depth + lane % index(4)), {}});
      body.push_back(unrolled(which, 4,
                              {Store{make_unchecked_access(registers, {pair, which}),
                                     call(Intrinsic::ToTf32, {}, {value}, DType::UInt32)}}));
    }
    return {Allocate{registers, {index(pairs()), index(4)}, false}, unrolled(pair, pairs(), body)};
  }

  [[nodiscard]] Expr address(const Expr& pair, const Expr& which, bool written = false) const {
    return make_expr(Address{make_unchecked_access(registers, {pair, which}), written});
  }

 private:
  /// Where the block for register `which` starts. The left factor's go down and then along k, the right's the other
  /// way.
  [[nodiscard]] std::pair<Expr, Expr> corner(const Expr& pair, const Expr& which, const Expr& k, int half_depth) const {
    const Expr low = which % index(2);
    const Expr high = which / index(2);
    const Expr warp = gather_bits(thread_, bits_in(outer_.spread.mask() >> lane_bits << lane_bits));
    return {warp * index(block_side) + (pair * index(2) + (is_left_ ? low : high)) * index(outer_.spread.span()),
            k + (is_left_ ? high : low) * index(half_depth)};
  }

  [[nodiscard]] Access at(const Expr& outer, const Expr& depth) const {
    Rewriter moved;
    moved.add_replacement(outer_.index, outer);
    moved.add_replacement(depth_.index, depth);
    return moved.visit_expr(make_expr(Address{factor_})).as<Address>()->access;
  }

  const Axis& outer_;
  const Axis& depth_;
  bool is_left_;
  Access factor_;
  Expr thread_;

 public:
  Buffer registers;
};

}  // namespace

std::optional<Factors> Factors::of(const Nest& nest) {
  const auto* store =
      nest.is_product() && nest.axes.size() == 3 && nest.body.size() == 1 ? nest.body[0].as<Store>() : nullptr;
  const Apply* sum = store != nullptr ? as_op(store->value, Op::Add) : nullptr;
  const Apply* term = sum != nullptr ? as_op(sum->operands[1], Op::Mul) : nullptr;
  if (term == nullptr || as_load(term->operands[0]) == nullptr || as_load(term->operands[1]) == nullptr)
    return std::nullopt;
  return Factors{store->destination, as_load(term->operands[0])->source, as_load(term->operands[1])->source};
}

void spread_product(const Plan& plan, PlacedNest& nest) {
  const auto factors = Factors::of(nest);
  const int bits = std::countr_zero(static_cast<unsigned>(plan.team.size()));
  nest.on_tensor_cores = factors && suits_tensor_cores(plan, nest, *factors);
  if (nest.on_tensor_cores) {
    nest.axes[0].spread = {1, {2, 3, 4}};
    nest.axes[1].spread = {2, {0, 1}};
    share_bits(nest, lane_bits, bits, [](const Axis& axis) { return axis.most % (4 * axis.spread.span()) == 0; });
    return;
  }
  // Eight lanes share a row, so that a vector load of either factor is one pass over the banks.
  const auto may_grow = [](const Axis& axis) { return axis.spread.span() < axis.most; };
  int bit = 0;
  for (Axis& axis : nest.axes | std::views::reverse) {
    for (const int last = bit == 0 ? 3 : lane_bits; !axis.is_reduced && bit < last && may_grow(axis); ++bit)
      axis.spread.bits.push_back(bit);
  }
  share_bits(nest, bit, bits, may_grow);
  for_each_contiguous(nest, plan.sizes, [&](const Access& access, bool, const Axis& axis) {
    Axis& own = nest.axes[&axis - nest.axes.data()];
    if (nest.axes_of(access).empty() || !nest.axes[nest.axes_of(access).back()].is_reduced) return;
    for (int width = 2; width <= std::min(plan.sizes.widest(access, axis.index, axis.extent), fma_width); width *= 2) {
      if (axis.most % (std::int64_t{width} << axis.spread.bits.size()) == 0)
        own.spread.width = std::max(own.spread.width, width);
    }
  });
}

bool can_use_tensor_cores(const Plan& plan, const Nest& nest) {
  const auto factors = nest.on_tensor_cores ? Factors::of(nest) : std::nullopt;
  if (!factors || !plan.is_private(factors->total.buffer)) return false;
  const auto is_ready = [&](const Access& factor, const Axis& outer) {
    const Local* local = plan.local(factor.buffer);
    return local != nullptr && local->is_laid_out() && nest.axes_of(factor).size() == 2 &&
           (!is_half(factor.buffer->dtype) ||
            std::max(plan.widest(factor, outer), plan.widest(factor, nest.axes[2])) == block_side);
  };
  return is_ready(factors->a, nest.axes[0]) && is_ready(factors->b, nest.axes[1]);
}

Block on_tensor_cores(const Nest& nest, const Expr& thread) {
  const Factors factors = *Factors::of(nest);
  const Fragments a(nest, 0, factors.a, thread);
  const Fragments b(nest, 1, factors.b, thread);
  const Var step("step", DType::Int64);
  const Var down("down", DType::Int64);
  const Var across("across", DType::Int64);
  const DType dtype = factors.a.buffer->dtype;
  std::vector<Expr> operands{a.address(down, index(0)), b.address(across / index(2), across % index(2) * index(2))};
  for (int result = 0; result < 4; ++result) {
    Access total = factors.total;
    for (Expr& position : total.indices) {
      position = are_identical(position, nest.axes[0].index)   ? down * index(2) + index(result / 2)
                 : are_identical(position, nest.axes[1].index) ? across * index(2) + index(result % 2)
                                                               : index(0);
    }
    operands.push_back(make_expr(Address{total, true}));
  }
  const Expr k = step * index(depth_of_instruction(factors));
  Block body = a.load(k);
  append_block(body, b.load(k));
  const Intrinsic multiply = dtype == DType::Float16    ? Intrinsic::MultiplyFloat16
                             : dtype == DType::BFloat16 ? Intrinsic::MultiplyBFloat16
                                                        : Intrinsic::MultiplyTf32;
  body.push_back(
      unrolled(down, a.pairs(), {unrolled(across, 2 * b.pairs(), {Evaluate{call(multiply, {}, operands)}})}));
  return {unrolled(step, nest.axes[2].most / depth_of_instruction(factors), body)};
}

}  // namespace kiln::cuda
