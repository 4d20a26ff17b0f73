// Nests that are matrix products.
#pragma once

#include "targets/cuda/tiles/plan.h"

namespace kiln::cuda {

/// `total[i, j] += a[i, k] * b[k, j]`, where the nest's axes are i, j and k.
struct Factors {
  ir::Access total, a, b;

  static std::optional<Factors> of(const Nest& nest);
};

/// Gives the axes their spreads, and says whether they suit the tensor cores.
void spread_product(const Plan& plan, PlacedNest& nest);

/// Whether a nest that is spread for the tensor cores has its operands where they need them.
bool can_use_tensor_cores(const Plan& plan, const Nest& nest);
/// One thread's part in such a product.
ir::Block on_tensor_cores(const Nest& nest, const ir::Expr& thread);

}  // namespace kiln::cuda
