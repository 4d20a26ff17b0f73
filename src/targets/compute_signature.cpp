#include "targets/compute_signature.h"

#include <algorithm>

#include "analysis/accesses.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/printer.h"
#include "ir/traverse.h"

namespace kiln::targets {
namespace {

using runtime::ParameterConstraint;

/// Returns the multidimensional tensors that have scalar accesses inside two or more nested loops.
ir::StorageSet find_nest_indexed_tensors(const ir::Block& block, int depth) {
  ir::StorageSet tensors;
  if (depth == 2) {
    analysis::for_each_access(block, [&](const ir::Access& access, bool) {
      if (access.indices.size() > 1 && std::ranges::none_of(access.indices, &ir::Expr::is_tile))
        tensors.insert(access.buffer.get());
    });
    return tensors;
  }
  for (const ir::Stmt& stmt : block) {
    for_each_block(stmt, [&](const ir::Block& child_block) {
      tensors.merge(find_nest_indexed_tensors(child_block, depth + (stmt.as<ir::For>() != nullptr ? 1 : 0)));
    });
  }
  return tensors;
}

}  // namespace

runtime::Signature compute_signature(const ir::Function& function) {
  const ir::Effects effects = compute_effects(function.body);
  const ir::StorageSet nest_indexed_tensors = find_nest_indexed_tensors(function.body, 0);
  std::unordered_map<ir::StorageId, std::pair<std::size_t, int>> first_uses;
  runtime::Signature signature;
  for (const ir::Param& param : function.params) {
    ParameterConstraint& constraint = signature.emplace_back(ParameterConstraint{.name = param.name, .loc = param.loc});
    if (const auto* scalar = param.as_scalar()) {
      constraint.kind = ParameterConstraint::Kind::Scalar;
      constraint.dtype = scalar->var.dtype();
    }
    const ir::ArrayParam* array = param.as_array();
    if (array == nullptr) continue;
    constraint.kind = ParameterConstraint::Kind::Array;
    constraint.dtype = array->buffer->dtype;
    constraint.flat = array->is_flat;
    constraint.is_address_taken = array->is_address_taken;
    constraint.is_indexed_by_loops = nest_indexed_tensors.contains(array->buffer.get());
    const bool is_read = effects.reads.contains(array->buffer.get());
    constraint.zeroed = array->role == ir::ParamRole::Output && is_read;
    constraint.is_read = is_read && !constraint.zeroed;
    constraint.written = constraint.zeroed || effects.writes.contains(array->buffer.get());
    for (int axis = 0; axis < std::ssize(array->shape); ++axis) {
      const ir::Expr& extent = array->shape[axis];
      const auto [first_use, is_first] = first_uses.try_emplace(extent.get(), signature.size() - 1, axis);
      constraint.shape.push_back(
          {to_string(extent), as_int(extent), is_first ? std::nullopt : std::optional(first_use->second)});
    }
  }
  for (const auto& [first_param, second_param] : function.disjoint_params)
    signature[first_param].disjoint_from.push_back(second_param);
  return signature;
}

}  // namespace kiln::targets
