// Specializes a function for a launch variant: the layouts and short extents of its arrays, and the rank of its grid.
// Arguments that are the same view become one buffer, so that every later pass sees their dependences.
#include "targets/assume_variant.h"

#include "ir/build.h"
#include "ir/traverse.h"

namespace kiln::targets {
namespace {

using namespace ir;

struct VariantSpecializer final : Rewriter {
  int grid_rank = 0;

  Expr visit_expr(const Expr& expr) override {
    const auto* launch = expr.as<LaunchIndex>();
    if (launch == nullptr || launch->axis < grid_rank || launch->kind == LaunchIndex::Kind::SharedBytes)
      return rebuild_node(expr);
    return index(launch->is_position() ? 0 : 1);
  }

  void merge_alias(const ArrayParam& array, const ArrayParam& representative, Block& prologue) {
    if (array.is_flat != representative.is_flat) {
      const Buffer view = make_buffer(array.buffer->name, array.buffer->dtype, representative.buffer);
      prologue.emplace_back(Alias{view, array.shape});
      add_replacement(array.buffer, view);
      return;
    }
    add_replacement(array.buffer, representative.buffer);
  }
};

}  // namespace

Function assume_variant(Function function, const runtime::Variant& variant) {
  VariantSpecializer rewriter;
  rewriter.grid_rank = variant.grid_rank;
  // The representative of each group of identical views. Only a flat array can be aliased with the others' shapes.
  std::unordered_map<std::size_t, const ArrayParam*> representatives;
  const auto get_representative = [&](std::size_t i) -> auto& {
    return representatives[variant.layouts[i].same_as.value_or(i)];
  };
  for (std::size_t i = 0; i < function.params.size(); ++i) {
    auto* array = std::get_if<ArrayParam>(&function.params[i].kind);
    if (array == nullptr) continue;
    array->contiguous_axis = variant.layouts[i].unit_axis;
    array->is_misaligned = variant.layouts[i].misaligned;
    for (std::size_t axis = 0; axis < array->shape.size(); ++axis) {
      const std::int64_t extent = variant.layouts[i].short_extents[axis];
      if (extent > 0) rewriter.add_replacement(array->shape[axis], index(extent));
    }
    if (get_representative(i) == nullptr || array->is_flat) get_representative(i) = array;
  }
  for (Param& param : function.params) {
    if (auto* array = std::get_if<ArrayParam>(&param.kind)) {
      for (Expr& extent : array->shape) extent = rewriter.visit_expr(extent);
    }
  }
  Block body;
  for (std::size_t i = 0; i < function.params.size(); ++i) {
    const ArrayParam* array = function.params[i].as_array();
    if (array != nullptr && array != get_representative(i)) rewriter.merge_alias(*array, *get_representative(i), body);
  }
  append_block(body, rewriter.visit_block(function.body));
  function.body = std::move(body);
  return function;
}

}  // namespace kiln::targets
