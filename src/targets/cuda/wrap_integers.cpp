// NVIDIA's compiler assumes that signed arithmetic never overflows, so operations that may overflow are made unsigned.
//   a * b   =>   int32(uint32(a) * uint32(b))
// Address arithmetic is left signed, since an address that is used is in range.
#include "targets/cuda/wrap_integers.h"

#include "analysis/ranges.h"
#include "ir/build.h"

namespace kiln::cuda {
namespace {

using namespace ir;

bool is_ring_operation(const Expr& expr) {
  return expr.as<Apply>() != nullptr && expr.as<Apply>()->op <= Op::Neg && is_integer(expr.dtype());
}

class WrapIntegers final : public analysis::RangeRewriter {
 public:
  using RangeRewriter::RangeRewriter;

  void visit_access(Access& access) override { access.indices[0] = make_signed_offset(access.indices[0]); }

  Expr visit_expr(const Expr& original) override {
    const DType dtype = original.dtype();
    // C++ promotes narrower types to `int`, which only the product of two uint16 values can overflow.
    const bool may_overflow =
        get_dtype_size(dtype) >= 4 ? is_signed(dtype) : dtype == DType::UInt16 && as_op(original, Op::Mul) != nullptr;
    if (!is_ring_operation(original) || !may_overflow || stays_in_range(original)) return rebuild_node(original);
    const DType unsigned_dtype = get_integer_dtype(std::max(get_dtype_size(dtype), 4), false);
    std::vector<Expr> operands;
    for (const Expr& operand : original.as<Apply>()->operands) {
      const Expr new_operand = visit_expr(operand);
      const Apply* operand_cast = as_op(new_operand, Op::Cast);
      operands.push_back(operand_cast != nullptr && get_dtype_size(dtype) >= 4 &&
                                 operand_cast->operands[0].dtype() == unsigned_dtype
                             ? operand_cast->operands[0]
                             : cast(unsigned_dtype, new_operand));
    }
    return cast(dtype, apply(original.as<Apply>()->op, std::move(operands)));
  }

 private:
  [[nodiscard]] bool stays_in_range(const Expr& value) const {
    const analysis::Interval range = ranges.compute_interval(value);
    return value.dtype() == DType::Int64 && (range.low > INT64_MIN || range.high < INT64_MAX);
  }

  static Expr make_signed_offset(const Expr& offset) {
    const Apply* widening_cast = as_op(offset, Op::Cast);
    if (widening_cast != nullptr && get_dtype_size(widening_cast->operands[0].dtype()) == 8 &&
        is_integer(widening_cast->operands[0].dtype())) {
      const Expr& cast_operand = widening_cast->operands[0];
      if (is_ring_operation(cast_operand) || cast_operand.dtype() == DType::Int64)
        return make_signed_offset(cast_operand);
    }
    return is_ring_operation(offset) ? apply(offset.as<Apply>()->op, make_signed_operands(offset))
                                     : cast(DType::Int64, offset);
  }

  static std::vector<Expr> make_signed_operands(const Expr& sum) {
    std::vector<Expr> operands;
    for_each_operand(sum, [&](const Expr& operand) { operands.push_back(make_signed_offset(operand)); });
    return operands;
  }
};

}  // namespace

Block wrap_integers(const Function& function) { return WrapIntegers(function).visit_block(function.body); }

}  // namespace kiln::cuda
