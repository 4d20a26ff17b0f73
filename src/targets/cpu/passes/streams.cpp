#include "targets/cpu/passes/streams.h"

#include <algorithm>

#include "analysis/accesses.h"
#include "analysis/linear.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace kiln::cpu {

using namespace ir;

std::vector<AccessStream> find_access_streams(const For& loop, const Function& function) {
  std::vector<AccessStream> streams;
  if (contains(loop.body, [](const Stmt& stmt) { return stmt.as<For>() != nullptr; })) return streams;
  const Effects effects = compute_effects(loop.body);
  for (const Stmt& stmt : loop.body) {
    analysis::for_each_access(stmt, [&](const Access& access, bool is_write) {
      const Expr& offset = access.indices[0];
      const auto is_argument = [&](const Param& param) {
        return param.as_array() != nullptr && param.as_array()->buffer == access.buffer;
      };
      if (std::ranges::none_of(function.params, is_argument) ||
          !is_int(analysis::compute_stride(offset, loop.index), 1))
        return;
      if (contains(offset, [&](const Expr& subexpr) {
            return subexpr.as<Load>() != nullptr || effects.declarations.contains(subexpr.get());
          }))
        return;
      streams.push_back(
          {access.buffer, offset, is_write, is_write && stmt.as<Store>() != nullptr && stmt.as<Store>()->is_streaming});
    });
  }
  return streams;
}

}  // namespace kiln::cpu
