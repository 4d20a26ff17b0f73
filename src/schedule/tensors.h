// Rewrites of a tensor's accesses that several primitives use.
#pragma once

#include "analysis/footprint.h"
#include "schedule/context.h"

namespace kiln::schedule {

/// Returns whether all accesses to `tensor` in `block` are proved in bounds. A null `tensor` selects all tensors.
bool are_accesses_proved(const ir::Block& block, const ir::Buffer& tensor = nullptr);
/// Returns whether `block` accesses `tensor` only by non-atomic scalar loads and stores.
bool has_only_scalar_accesses(const ir::Block& block, const ir::Buffer& tensor);
void require_scalar_accesses(const ir::Block& block, const ir::Buffer& tensor, const SourceLoc& loc,
                             std::string_view action);

/// Inserts an explicit check before each unproved access to `tensor`, and then applies `transform` to every access.
ir::Block rewrite_accesses(const ir::Block& block, const ir::Buffer& tensor, const ir::Shape& shape,
                           const std::function<void(ir::Access&)>& transform);

/// Returns `block` with `var` replacing the element that the load `element` reads, which must be proved in bounds.
ir::Block replace_element_with_variable(const ir::Block& block, const ir::Expr& element, const ir::Var& var);

/// Returns an access whose indices are annotated as in bounds.
ir::Access make_proved_access(ir::Buffer tensor, std::vector<ir::Expr> indices, SourceLoc loc);

/// The box of a tensor that some statements access, which a smaller tensor can replace.
///
/// For example, if the statements read `x[i, j]` and `x[i + 1, j]` for all `j` in `range(m)`, `origin` is (i, 0) and
/// `allocated_shape` is (2, m). The box is clamped to the tensor, so `extents` may be smaller than `allocated_shape`.
struct TensorFootprint {
  TensorFootprint(Context& context, const ir::Block& users, const ir::Buffer& tensor, const ir::Shape& tensor_shape);

  /// Redirects `access` from the tensor to `local_buffer`, with indices relative to `origin`.
  void rebase_access(ir::Access& access, const ir::Buffer& local_buffer) const;
  /// Returns a loop nest over the box, and appends its index variables to `loops`. `body` receives relative indices.
  ir::Block build_loop_nest(const std::string& name, const SourceLoc& loc, std::vector<ir::Var>& loops,
                            const std::function<ir::Block(const std::vector<ir::Expr>&)>& body) const;
  [[nodiscard]] std::vector<ir::Expr> to_tensor_indices(std::vector<ir::Expr> position) const;

  std::vector<ir::Expr> origin;
  ir::Shape extents;          ///< Clamped to the bounds of the tensor.
  ir::Shape allocated_shape;  ///< At least `extents`, and constant where possible.
};

}  // namespace kiln::schedule
