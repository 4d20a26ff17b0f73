//   (for i: t[i] = f(i)); ... t[k] ...   =>   ... f(k) ...
// One nest must write the tensor, one element per iteration, and its inputs must not change until the last use.
// An element that the nest does not write reads as zero.
#include <algorithm>

#include "ir/build.h"
#include "ir/masking.h"
#include "schedule/band.h"
#include "schedule/loops.h"
#include "schedule/primitives.h"
#include "schedule/tensors.h"

namespace kiln::schedule {
namespace {

using namespace ir;

constexpr int max_inlined_size = 2000;

struct TensorInliner final : Walker {
  using Walker::Walker;

  Buffer tensor;
  std::vector<Var> indices;  ///< For each axis, the placeholder variable for its index.
  Expr value, written_condition;
  int max_expr_size = 0;

  Expr visit_expr(const Expr& original) override {
    const Expr result = rebuild_node(original);
    max_expr_size = std::max(max_expr_size, result->node_count);
    const auto* load = result.as<Load>();
    if (load == nullptr || load->source.buffer != tensor) return result;
    Rewriter index_substitution;
    for (std::size_t axis = 0; axis < indices.size(); ++axis)
      index_substitution.add_replacement(indices[axis], load->source.indices[axis]);
    const Expr is_written = ranges.simplify_expr(index_substitution.visit_expr(written_condition));
    const Expr element =
        mask_loads(index_substitution.visit_expr(value), conjoin_optional(load->source.mask, is_written));
    const Expr inlined_value = select(is_written, element, constant(tensor->dtype, 0));
    return apply_load_mask(*load, inlined_value);
  }
};

}  // namespace

PrimitiveResult inline_tensor(Context& context, const Block& stmts) {
  const Allocate& allocation = *stmts[0].as<Allocate>();
  const Buffer& tensor = allocation.buffer;
  const std::string action = fmt::format("inline `{}`", tensor->name);
  require_scalar_accesses(stmts, tensor, stmts[0]->loc, action);
  const auto accesses_tensor = [&](const Stmt& stmt) { return compute_effects(stmt).may_access(tensor.get()); };
  const auto producer = std::ranges::find_if(stmts, accesses_tensor);
  const auto require_formula = [&](bool is_satisfied) {
    if (is_satisfied) return;
    reject(producer == stmts.end() ? stmts[0]->loc : (*producer)->loc, action,
           "one loop nest must compute each element by a single expression, with no reduction, `if` or split loop; "
           "`compute_at` accepts any nest");
  };
  require_formula(producer != stmts.end() && producer->as<For>() != nullptr && is_countable(as_loop(*producer)));
  const Block later_stmts(producer + 1, stmts.end());
  const auto written_ranges = analysis::find_overwritten_bounds(*producer, tensor);
  const Band band(*producer);
  const Block body = band.get_full_body();
  require_formula(written_ranges && !compute_effects(later_stmts).writes.contains(tensor.get()) && !has_tiles(body) &&
                  !compute_effects(body).reads.contains(tensor.get()) && body.back().as<Store>() != nullptr &&
                  body.back().as<Store>()->destination.buffer == tensor);

  Rewriter substitution;
  TensorInliner inliner(context, stmts);
  inliner.tensor = tensor;
  inliner.written_condition = boolean(true);
  const Store& store = *body.back().as<Store>();

  for (std::size_t axis = 0; axis < written_ranges->size(); ++axis) {
    const Var& axis_index = inliner.indices.emplace_back("index", DType::Int64);
    const auto& [first_index, last_index] = (*written_ranges)[axis];
    if (!context.ranges.can_prove(first_index <= index(0)))
      inliner.written_condition = inliner.written_condition & (first_index <= axis_index);
    if (!context.ranges.can_prove(context.ranges.simplify_expr(allocation.shape[axis] - last_index) <= index(1)))
      inliner.written_condition = inliner.written_condition & (axis_index <= last_index);
    for (const For& loop : band.loops) {
      if (uses_var(store.destination.indices[axis], loop.index))
        substitution.add_replacement(
            loop.index, axis_index - analysis::to_linear_form(store.destination.indices[axis] - loop.index).to_expr());
    }
  }
  for (const Stmt& stmt : std::span(body).first(body.size() - 1)) {
    require_formula(stmt.as<Let>() != nullptr &&
                    substitution.visit_expr(stmt.as<Let>()->value)->node_count <= max_inlined_size);
    substitution.add_replacement(stmt.as<Let>()->var, substitution.visit_expr(stmt.as<Let>()->value));
  }
  inliner.value = substitution.visit_expr(store.value);

  const auto last_user = std::find_if(stmts.rbegin(), stmts.rend(), accesses_tensor).base();
  if (has_intersection(compute_effects(*producer).reads, compute_effects(Block(producer + 1, last_user)).writes))
    reject((*producer)->loc, action, "an input of its producer is modified before the tensor's last use");
  Block new_stmts(stmts.begin() + 1, producer);
  append_block(new_stmts, rewrite_accesses(later_stmts, tensor, allocation.shape, [](Access&) {}));
  new_stmts = inliner.visit_block(new_stmts);
  if (inliner.max_expr_size > max_inlined_size)
    reject((*producer)->loc, action,
           fmt::format("the inlined expression would have {} nodes; the limit is {}", inliner.max_expr_size,
                       max_inlined_size));
  return {new_stmts};
}

}  // namespace kiln::schedule
