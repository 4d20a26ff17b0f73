// Computes 16-bit floats in float32, and rounds after each operation as NumPy does.
//   a + b   =>   half(float32(a) + float32(b))
// Afterwards 16-bit floats are only loaded, stored, selected, and cast to and from float32 or from float64.
#include "passes/widen_halves.h"

#include "ir/build.h"
#include "ir/traverse.h"

namespace kiln::passes {
namespace {

using namespace ir;

struct HalfWidener final : Rewriter {
  Expr visit_expr(const Expr& original) override {
    const Expr result = rebuild_node(original);
    const auto* node = result.as<Apply>();
    if (node == nullptr || node->op == Op::Select || node->op == Op::Bitcast) return result;
    const DType source_dtype = node->operands[0].dtype();
    if (node->op == Op::Cast) {
      const bool needs_float32_step =
          is_half(source_dtype) || (is_half(node->result_dtype) && source_dtype != DType::Float64);
      return needs_float32_step ? cast(node->result_dtype, cast(DType::Float32, node->operands[0])) : result;
    }
    if (!is_half(source_dtype)) return result;
    std::vector<Expr> operands;
    for (const Expr& operand : node->operands) operands.push_back(cast(DType::Float32, operand));
    return cast(node->result_dtype, apply(node->op, std::move(operands)));
  }
};

}  // namespace

Block widen_halves(const Function& function) { return HalfWidener().visit_block(function.body); }

}  // namespace kiln::passes
