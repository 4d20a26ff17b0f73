#include "targets/launch_sizes.h"

#include "ir/build.h"

namespace kiln::targets {

LaunchSizeSubstituter::LaunchSizeSubstituter(const ir::Function& function, const Grid& grid, Arguments arguments)
    : grid_(grid) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const ir::Param& param = function.params[i];
    if (const auto* scalar = param.as_scalar())
      add_replacement(scalar->var,
                      ir::literal(std::get<Constant>(arguments[i]).as<Number>()->cast_to(scalar->var.dtype())));
    const ir::ArrayParam* array = param.as_array();
    for (std::size_t axis = 0; array != nullptr && axis < array->shape.size(); ++axis) {
      const auto& view = std::get<ArrayView>(arguments[i]);
      add_replacement(array->shape[axis], ir::index(array->is_flat ? view.size() : view.shape[axis]));
    }
  }
}

ir::Expr LaunchSizeSubstituter::visit_expr(const ir::Expr& expr) {
  const auto* launch = expr.as<ir::LaunchIndex>();
  if (launch != nullptr && launch->kind == ir::LaunchIndex::Kind::BlockDim && grid_.threads)
    return ir::index((*grid_.threads)[launch->axis]);
  return launch != nullptr && launch->kind == ir::LaunchIndex::Kind::BlockNum ? ir::index(grid_.blocks[launch->axis])
                                                                              : rebuild_node(expr);
}

}  // namespace kiln::targets
