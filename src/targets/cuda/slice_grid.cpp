// A grid that exceeds CUDA's limits, or whose workspaces are too large, runs as several launches.
//   block_idx(1)   =>   first_block_y + block_idx(1)
//   block_num(1)   =>   grid_extent_y
#include "targets/cuda/slice_grid.h"

#include <array>

#include "ir/build.h"
#include "ir/traverse.h"

namespace kiln::cuda {
namespace {

using namespace ir;

struct SliceGrid final : Rewriter {
  std::array<Var, 3> extents, offsets;

  Expr visit_expr(const Expr& expr) override {
    const auto* launch = expr.as<LaunchIndex>();
    if (launch != nullptr && launch->kind == LaunchIndex::Kind::BlockNum) return extents[launch->axis];
    if (launch != nullptr && launch->kind == LaunchIndex::Kind::BlockIdx) return offsets[launch->axis] + expr;
    return rebuild_node(expr);
  }
};

std::array<Var, 3> add_parameters(Function& function, std::string_view prefix) {
  std::array<Var, 3> variables;
  for (std::size_t axis = 0; axis < variables.size(); ++axis) {
    variables[axis] = Var(fmt::format("{}_{}", prefix, "xyz"[axis]), DType::Int64);
    function.params.push_back({variables[axis].name(), ScalarParam{variables[axis]}});
  }
  return variables;
}

}  // namespace

Function slice_grid(Function function) {
  SliceGrid slicer;
  slicer.extents = add_parameters(function, "grid_extent");
  slicer.offsets = add_parameters(function, "first_block");
  function.body = slicer.visit_block(function.body);
  for (Expr& condition : function.preconditions) condition = slicer.visit_expr(condition);
  return function;
}

}  // namespace kiln::cuda
