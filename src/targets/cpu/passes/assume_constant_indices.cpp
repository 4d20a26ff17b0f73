// Replaces the bounds checks of an unrolled chain by one precondition.
//   x[0]; x[1]; ... x[999]   =>   the precondition 1000 <= x.shape[0]
// LLVM compares each test of a value with all the earlier tests of it, which takes quadratic time.
#include "targets/cpu/passes/assume_constant_indices.h"

#include <algorithm>

#include "analysis/accesses.h"
#include "ir/build.h"
#include "support/stated_limits.h"

namespace kiln::cpu {
namespace {

/// Fewer checks cost little, and a precondition that fails costs a second compilation.
constexpr int min_check_count = 32;

struct ConstantIndices {
  int count = 0;
  std::int64_t maximum = 0;
};

}  // namespace

ir::Function assume_constant_indices(ir::Function function) {
  std::unordered_map<ir::Buffer, std::vector<ConstantIndices>> axes_by_buffer;
  analysis::for_each_access(function.body, [&](const ir::Access& access, bool) {
    std::vector<ConstantIndices>& axes = axes_by_buffer[access.buffer];
    axes.resize(access.indices.size());
    for (int axis = 0; axis < std::ssize(axes); ++axis) {
      const auto constant = as_int(access.indices[axis]);
      if (constant && *constant < limits::max_extent && !access.mask)
        axes[axis] = {axes[axis].count + 1, std::max(axes[axis].maximum, *constant)};
    }
  });
  for (const ir::Param& param : function.params) {
    const auto* array = param.as_array();
    if (array == nullptr) continue;
    const std::vector<ConstantIndices>& axes = axes_by_buffer[array->buffer];
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis].count >= min_check_count && !as_int(array->shape[axis]))
        function.preconditions.push_back(ir::index(axes[axis].maximum + 1) <= array->shape[axis]);
    }
  }
  return function;
}

}  // namespace kiln::cpu
