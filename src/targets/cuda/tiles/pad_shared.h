#pragma once

#include "targets/cuda/tiles/plan.h"

namespace kiln::cuda {

/// How a tile lies in shared memory: rows of `pitch` elements, with `pad` more after every `group` of them.
struct Padding {
  std::int64_t pitch = 1, group = 1, pad = 0;

  [[nodiscard]] std::int64_t elements(const Local& local) const;
  [[nodiscard]] ir::Expr offset(const Local& local, const std::vector<ir::Expr>& indices) const;
};

/// For each tile that is laid out, the padding with which its nests meet in the fewest banks. Notes in the plan those
/// whose rows lose their alignment.
std::unordered_map<ir::Buffer, Padding> pad_shared(Plan& plan);

}  // namespace kiln::cuda
