#pragma once

#include "ir/function.h"
#include "ir/traverse.h"
#include "kiln/launch.h"

namespace kiln::targets {

/// Replaces a function's scalar parameters, array extents and grid extents by their values in one launch.
class LaunchSizeSubstituter final : public ir::Rewriter {
 public:
  LaunchSizeSubstituter(const ir::Function& function, const Grid& grid, Arguments arguments);

  ir::Expr visit_expr(const ir::Expr& expr) override;

 private:
  const Grid& grid_;
};

}  // namespace kiln::targets
