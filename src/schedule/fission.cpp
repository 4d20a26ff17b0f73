//   for i: A(i); B(i)   =>   (for i: A(i)); (for i: B(i))
// Fission is legal unless B accesses an element that A accesses in a later iteration. A value that A defines and B
// uses is recomputed if that is cheap, and otherwise stored for each iteration in a new tensor (scalar expansion).
#include <algorithm>
#include <ranges>

#include "analysis/footprint.h"
#include "analysis/work.h"
#include "ir/build.h"
#include "schedule/loops.h"
#include "schedule/primitives.h"
#include "schedule/tensors.h"

namespace kiln::schedule {
namespace {

using namespace ir;

constexpr int max_recomputed_cost = 2;

/// Expands variables and local tensors into tensors whose first axis is the iteration number.
struct ScalarExpander final : Rewriter {
  Expr iteration;
  std::unordered_map<StorageId, Buffer> expanded_buffers;

  [[nodiscard]] Buffer find_expanded_buffer(StorageId storage_id) const {
    return expanded_buffers.contains(storage_id) ? expanded_buffers.at(storage_id) : nullptr;
  }

  Expr visit_expr(const Expr& expr) override {
    const Buffer expanded_buffer = find_expanded_buffer(expr.get());
    return expanded_buffer ? make_expr(Load{make_iteration_access(expanded_buffer), {}}) : rebuild_node(expr);
  }
  void visit_access(Access& access) override {
    if (!expanded_buffers.contains(access.buffer.get())) return;
    access.indices.insert(access.indices.begin(), iteration);
    access.proved_axis_mask = (access.proved_axis_mask << 1U) | 1U;
  }
  void visit_stmt(const Stmt& stmt, Block& out) override {
    const auto try_store_expanded = [&](const auto* node) {
      const Buffer expanded_buffer = node != nullptr ? find_expanded_buffer(node->var.get()) : nullptr;
      if (expanded_buffer)
        out.emplace_back(Store{make_iteration_access(expanded_buffer), visit_expr(node->value)}, stmt->loc);
      return expanded_buffer != nullptr;
    };
    if (stmt.as<Allocate>() != nullptr && expanded_buffers.contains(stmt.as<Allocate>()->buffer.get())) return;
    if (!try_store_expanded(stmt.as<Let>()) && !try_store_expanded(stmt.as<Assign>()))
      out.push_back(rebuild_node(stmt));
  }
  [[nodiscard]] Access make_iteration_access(const Buffer& expanded_buffer) const {
    return {.buffer = expanded_buffer, .indices = {iteration}, .proved_axis_mask = 1};
  }
};

class LoopFissioner {
 public:
  LoopFissioner(Context& context, const Stmt& stmt, std::size_t position)
      : context_(context),
        loop_(as_loop(stmt)),
        loc_(stmt->loc),
        action_("apply fission to " + describe_loop(loop_)),
        loop_effects_(compute_effects(stmt)),
        first_body_(loop_.body.begin(), loop_.body.begin() + static_cast<std::ptrdiff_t>(position)),
        second_body_(loop_.body.begin() + static_cast<std::ptrdiff_t>(position), loop_.body.end()) {
    require_countable(stmt, action_);
    if (const auto conflict = analysis::LoopDependences(loop_, context.ranges).find_backward_dependence(position))
      reject(loc_, action_, *conflict);
    expander_.iteration = context.ranges.simplify_expr((loop_.index - loop_.begin) / loop_.step);
  }

  PrimitiveResult split_body(PreservedLoop preserved_loop) {
    Effects live_effects = compute_effects(second_body_);
    Block spills;
    for (const Stmt& stmt : std::views::reverse(first_body_)) {
      const Var* var = stmt.as<For>() == nullptr ? get_declared_var(stmt) : nullptr;
      const Buffer buffer = get_declared_buffer(stmt).first;
      if (var != nullptr && live_effects.may_access(var->get())) forward_variable(*var, stmt, live_effects, spills);
      if (buffer && live_effects.may_access(get_root_buffer(buffer))) forward_buffer(buffer, stmt);
    }
    append_block(first_body_, spills);
    std::array result_loops{loop_, loop_};
    result_loops[0].body = expander_.visit_block(first_body_);
    result_loops[1].body = expander_.visit_block(second_body_);
    PrimitiveResult result{allocations_};
    for (const PreservedLoop loop_choice : {PreservedLoop::First, PreservedLoop::Second}) {
      For& result_loop = result_loops[static_cast<int>(loop_choice)];
      if (loop_choice != preserved_loop)
        rename_loop(result_loop, loop_choice == PreservedLoop::First ? "_first" : "_second");
      result.block.emplace_back(result_loop, loc_);
      result.loops.push_back(result_loop.index);
    }
    return result;
  }

 private:
  static void rename_loop(For& loop, const std::string& suffix) {
    Rewriter rewriter;
    const Var new_index(get_loop_name(loop) + suffix, DType::Int64);
    rewriter.add_replacement(loop.index, new_index);
    std::tie(loop.index, loop.body, loop.label) = std::tuple(new_index, rewriter.visit_block(loop.body), "");
  }

  /// Allocates `buffer` with an added first axis for the iteration. Its extent is a constant upper bound if one is
  /// known.
  Buffer allocate_expanded(Buffer buffer, Shape shape, Allocate allocation = {.is_zeroed = false}) {
    const Expr iteration_count = compute_loop_trip_count(loop_, context_.ranges);
    const auto max_trip_count = context_.ranges.find_constant_upper_bound(iteration_count);
    shape.insert(shape.begin(), max_trip_count ? index(*max_trip_count) : iteration_count);
    if (std::ssize(shape) > max_rank)
      reject(loc_, action_,
             fmt::format("`{}` would need {} axes; the limit is {}", buffer->name, shape.size(), max_rank));
    std::tie(allocation.buffer, allocation.shape) = std::pair(buffer, shape);
    allocations_.emplace_back(std::move(allocation), loc_);
    return buffer;
  }

  void forward_variable(const Var& var, const Stmt& stmt, Effects& live_effects, Block& spills) {
    if (var.is_tile())
      reject(stmt->loc, action_, fmt::format("the tile `{}` would be used in both resulting loops", var.name()));
    if (loop_effects_.writes.contains(var.get())) {
      expander_.expanded_buffers[var.get()] = allocate_expanded(make_buffer(var.name(), var.dtype()), {});
      return;
    }
    const auto* let = stmt.as<Let>();
    Expr value = let != nullptr ? let->value : Expr();
    if (!value || analysis::estimate_instruction_count(value) > max_recomputed_cost || has_tiles({stmt}) ||
        reads_any(value, loop_effects_.writes)) {
      const Access spill_access =
          expander_.make_iteration_access(allocate_expanded(make_buffer(var.name() + "s", var.dtype()), {}));
      spills.emplace_back(Store{spill_access, var}, loc_);
      value = make_expr(Load{spill_access, {}});
    }
    live_effects.add_effects(value);
    const Var redefined_var(var.name(), var.dtype());
    Rewriter rewriter;
    rewriter.add_replacement(var, redefined_var);
    second_body_ = rewriter.visit_block(second_body_);
    second_body_.emplace(second_body_.begin(), Let{redefined_var, value}, SourceLoc{stmt->loc.file, stmt->loc.offset});
  }

  void forward_buffer(const Buffer& buffer, const Stmt& stmt) {
    const auto* allocation = stmt.as<Allocate>();
    if (allocation == nullptr || !analysis::has_only_scalar_accesses(loop_.body, buffer))
      reject(stmt->loc, action_,
             fmt::format("`{}` would be used in both resulting loops, and is accessed as a tile", buffer->name));
    Shape shape = allocation->shape;
    const LoopRangeScope loop_scope(context_.ranges, loop_);
    for (Expr& extent : shape) {
      if (!loop_effects_.may_affect(extent)) continue;
      extent = context_.ranges.find_bound(extent, analysis::BoundSide::Upper,
                                          analysis::make_outer_scope_predicate(loop_effects_));
      // A larger tensor would hide an out-of-bounds index.
      if (!extent || !are_accesses_proved(loop_.body, buffer))
        reject(stmt->loc, action_,
               fmt::format("`{}` would be used in both resulting loops, and its shape varies between iterations",
                           buffer->name));
      extent = max(extent, index(0));
    }
    expander_.expanded_buffers[buffer.get()] = allocate_expanded(buffer, shape, *allocation);
  }

  Context& context_;
  const For& loop_;
  SourceLoc loc_;
  std::string action_;
  Effects loop_effects_;
  Block first_body_, second_body_, allocations_;
  ScalarExpander expander_;
};

}  // namespace

PrimitiveResult fission(Context& context, const Stmt& loop, std::size_t position, PreservedLoop preserved_loop) {
  return LoopFissioner(context, loop, position).split_body(preserved_loop);
}

}  // namespace kiln::schedule
