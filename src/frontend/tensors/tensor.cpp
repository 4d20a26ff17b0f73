// Tensors: placeholders, and loop nests that store a formula for each element.
#include <algorithm>

#include "frontend/tensors/state.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "support/text.h"

namespace kiln {
namespace {

using namespace ir;

constexpr int max_stage_depth = 1000;

/// Sets every source location to that of the user's formula. If the entire formula is a reduction, it accumulates in
/// the output element, so that its loops can be reordered without a temporary tensor.
struct StageFinalizer final : Rewriter {
  SourceLoc loc;
  Expr accumulator;
  Access output_access;

  Expr visit_expr(const Expr& expr) override {
    return are_identical(expr, accumulator) ? make_expr(Load{output_access, {}}) : rebuild_node(expr);
  }
  void visit_access(Access& access) override { access.loc = loc; }
  void visit_stmt(const Stmt& stmt, Block& out) override {
    const Var* target = stmt.as<Assign>() != nullptr ? &stmt.as<Assign>()->var : get_declared_var(stmt);
    if (target == nullptr || !are_identical(*target, accumulator)) {
      out.emplace_back(rebuild_node(stmt)->kind, loc);
    } else {
      for_each_operand(stmt,
                       [&](const Expr& value) { out.emplace_back(Store{output_access, visit_expr(value)}, loc); });
    }
  }
};

Tensor::State make_tensor_state(const std::vector<Term>& shape, const std::string& name) {
  frontend::require_identifier(name);
  Tensor::State result;
  for (const Term& extent : shape)
    result.dependencies.add_dependencies(result.shape.emplace_back(frontend::to_extent(extent)).state());
  if (std::ssize(shape) > max_rank)
    throw_error({}, "too-many-axes", "`{}` has {} axes, and the limit is {}", name, shape.size(), max_rank);
  return result;
}

void check_indices_are_bound(const Tensor::State& tensor) {
  const std::function<void(const Block&, StorageSet)> check_block = [&](const Block& block, StorageSet visible_ids) {
    for (const Stmt& stmt : block) {
      for_each_operand(stmt, [&](const Expr& operand) {
        walk_preorder(operand, [&](const Expr& subexpr) {
          if (subexpr.as<Variable>() == nullptr || visible_ids.contains(subexpr.get())) return;
          throw_error(stmt->loc, "unbound-name",
                      "the formula for `{}` uses the index `{}`, which is not one of its axes; reduce over it, as in "
                      "`kiln.sum(..., "
                      "axis=k)`",
                      tensor.buffer->name, subexpr.as<Variable>()->name);
        });
      });
      const Var* var = get_declared_var(stmt);
      if (var != nullptr) visible_ids.insert(var->get());
      for_each_block(stmt, [&](const Block& nested_block) { check_block(nested_block, visible_ids); });
      if (stmt.as<For>() != nullptr) visible_ids.erase(var->get());
    }
  };
  StorageSet extents;
  for (const Var& extent : tensor.dependencies.extents) extents.insert(extent.get());
  check_block(tensor.loop_nest, extents);
}

}  // namespace

Shape Tensor::State::get_extents() const {
  Shape result;
  for (const Term& extent : shape) result.push_back(extent.state().value.expr);
  return result;
}

Tensor::Tensor(std::shared_ptr<const State> state) : TensorRef(state->buffer->name), state_(std::move(state)) {
  id = state_->buffer->id;
  for (const Var& index : state_->axes) axis.emplace_back(index.name(), index.id());
}

const std::vector<Term>& Tensor::shape() const { return state_->shape; }

DType Tensor::dtype() const { return state_->buffer->dtype; }

Term Tensor::at(const std::vector<Term>& indices) const { return gather(indices, true); }

Term Tensor::gather(const std::vector<Term>& indices, const Term& mask, const Term& other) const {
  if (indices.size() != shape().size()) {
    throw_error({}, "wrong-rank", "`{}` has {}, but is indexed with {}", name,
                format_count(shape().size(), "axis", "axes"), format_count(indices.size(), "index", "indices"));
  }
  std::vector<Term> operands{mask, other};
  operands.insert(operands.end(), indices.begin(), indices.end());
  const auto format_operand_name = [&](const Term& index) { return fmt::format("a{}", &index - indices.data() + 2); };
  Term::State result = frontend::evaluate_with_operands(
                           "kiln.gather(tensor, " + format_tuple(indices, format_operand_name) + ", a0, a1)", operands,
                           {{"tensor", frontend::make_full_view(state_->buffer, state_->get_extents())}})
                           .state();
  result.add_dependencies({{}, {state_}, state_->dependencies.extents});
  return Term(std::make_shared<const Term::State>(std::move(result)));
}

Tensor placeholder(const std::vector<Term>& shape, DType dtype, const std::string& name) {
  Tensor::State result = make_tensor_state(shape, name);
  result.buffer = make_buffer(name, dtype);
  return Tensor(std::make_shared<const Tensor::State>(std::move(result)));
}

Tensor compute(const std::vector<Term>& shape, const std::function<Term(const std::vector<Term>&)>& element_formula,
               const std::string& name, const ComputeOptions& options) {
  Tensor::State result = make_tensor_state(shape, name);
  std::vector<Term> indices;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::string index_name =
        axis < options.index_names.size() ? options.index_names[axis] : fmt::format("i{}", axis);
    frontend::require_identifier(index_name);
    indices.emplace_back(std::make_shared<const Term::State>(
        Term::State{{frontend::make_python_int(result.axes.emplace_back(index_name, DType::Int64))}}));
  }
  const Term formula = element_formula(indices);
  const Term::State value = formula.astype(formula.dtype()).state();
  result.buffer = make_buffer(name, formula.dtype());
  result.dependencies.add_dependencies({{}, value.inputs, value.extents});
  for (const auto& input : value.inputs) result.stage_depth = std::max(result.stage_depth, input->stage_depth + 1);
  if (result.stage_depth > max_stage_depth)
    throw_error({}, "nesting-too-deep", "`{}` ends a chain of more than {} tensors", name, max_stage_depth);

  StageFinalizer finalizer;
  if (const auto& source = options.source) {
    finalizer.loc = {
        std::make_shared<const SourceFile>(SourceFile{source->file, source->text + "\n", source->first_line}),
        std::min(source->text.find_first_not_of(" \t"), source->text.size())};
  }
  finalizer.output_access = {
      .buffer = result.buffer, .indices = {result.axes.begin(), result.axes.end()}, .loc = finalizer.loc};
  Block body = value.prologue;
  if (!body.empty() && body.back().as<For>() != nullptr &&
      compute_effects(body.back()).writes.contains(value.value.expr.get()) &&
      !compute_effects(body.back()).declarations.contains(value.value.expr.get())) {
    finalizer.accumulator = value.value.expr;
  } else {
    body.emplace_back(Store{finalizer.output_access, value.value.expr});
  }
  for (std::size_t axis = shape.size(); axis-- > 0;)
    body = {make_range_loop(result.axes[axis], result.get_extents()[axis], body, LoopKind::Serial)};
  result.loop_nest = finalizer.visit_block(body);
  check_indices_are_bound(result);
  return Tensor(std::make_shared<const Tensor::State>(std::move(result)));
}

Tensor pad(const Tensor& tensor, const std::vector<std::int64_t>& before, const std::vector<std::int64_t>& after,
           const Term& value, const std::string& name) {
  const std::vector<Term>& input_shape = tensor.shape();
  for (const auto* pad_widths : {&before, &after}) {
    if (pad_widths->size() != input_shape.size() ||
        std::ranges::any_of(*pad_widths, [](std::int64_t width) { return width < 0; }))
      throw_error({}, "wrong-arguments", "to pad `{}`, `before` and `after` must each have {}", tensor.name,
                  format_count(input_shape.size(), "non-negative width", "non-negative widths"));
  }
  std::vector<Term> shape;
  for (std::size_t axis = 0; axis < input_shape.size(); ++axis)
    shape.push_back(input_shape[axis] + before[axis] + after[axis]);
  const auto compute_padded_element = [&](std::vector<Term> indices) {
    Term in_bounds = true;
    for (std::size_t axis = 0; axis < input_shape.size(); ++axis) {
      indices[axis] = indices[axis] - before[axis];
      if (before[axis] > 0) in_bounds = in_bounds & (indices[axis] >= 0);
      if (after[axis] > 0) in_bounds = in_bounds & (indices[axis] < input_shape[axis]);
    }
    return tensor.gather(indices, in_bounds, value);
  };
  return compute(shape, compute_padded_element, name);
}

}  // namespace kiln
