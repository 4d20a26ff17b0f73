// Computes index arithmetic in the cheapest type that its range allows. Non-negative operands need no correction for
// floor division, and operands that fit in 32 bits take half as many instructions.
//   i // n   =>   int64(uint32(i) // uint32(n))
//   i < n    =>   int32(i) < int32(n)
#include "targets/cuda/narrow_integers.h"

#include <algorithm>
#include <bit>

#include "analysis/ranges.h"
#include "ir/build.h"

namespace kiln::cuda {
namespace {

using namespace ir;

class NarrowIntegers final : public analysis::RangeRewriter {
 public:
  NarrowIntegers(const Function& function, bool prefers_32_bits)
      : RangeRewriter(function), prefers_32_bits_(prefers_32_bits) {}

  Expr visit_expr(const Expr& original) override {
    const auto* node = original.as<Apply>();
    if (node == nullptr || node->operands.size() != 2 || node->operands[0].dtype() != DType::Int64)
      return rebuild_node(original);
    const auto compute_in = [&](DType dtype) {
      return apply(node->op, {cast(dtype, visit_expr(node->operands[0])), cast(dtype, visit_expr(node->operands[1]))});
    };
    const bool fits_in_32_bits = prefers_32_bits_ && std::ranges::all_of(node->operands, [&](const Expr& operand) {
                                   const analysis::Interval range = ranges.compute_interval(operand);
                                   return range.low >= INT32_MIN && range.high <= INT32_MAX;
                                 });
    if (fits_in_32_bits && is_comparison(node->op)) return compute_in(DType::Int32);
    const bool is_shift =
        as_int(node->operands[1]) > 0 && std::has_single_bit(static_cast<std::uint64_t>(*as_int(node->operands[1])));
    const auto is_nonnegative = [&](const Expr& operand) { return ranges.can_prove_less_equal(index(0), operand); };
    if ((node->op != Op::FloorDiv && node->op != Op::Mod) || (is_shift && prefers_32_bits_) ||
        !std::ranges::all_of(node->operands, is_nonnegative))
      return rebuild_node(original);
    return cast(DType::Int64, compute_in(fits_in_32_bits ? DType::UInt32 : DType::UInt64));
  }

 private:
  bool prefers_32_bits_;
};

}  // namespace

Block narrow_integers(const Function& function, bool prefers_32_bits) {
  return NarrowIntegers(function, prefers_32_bits).visit_block(function.body);
}

}  // namespace kiln::cuda
