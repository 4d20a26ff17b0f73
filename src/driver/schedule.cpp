// The public `Schedule`. Each method resolves names, applies a primitive, and commits the result if all loop
// annotations are still valid.
#include "kiln/schedule.h"

#include <algorithm>

#include "driver/func_state.h"
#include "ir/annotations.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "schedule/auto/auto_schedule.h"
#include "schedule/canonicalize.h"
#include "schedule/loops.h"
#include "schedule/names.h"
#include "schedule/primitives.h"
#include "schedule/prove_bounds.h"
#include "schedule/shrink_locals.h"
#include "support/large_stack.h"
#include "support/stated_limits.h"

namespace kiln {

using namespace ir;
using schedule::as_loop;
using schedule::Context;
using schedule::make_loop_matcher;
using schedule::PrimitiveResult;

struct Schedule::State {
  using Pointer = std::shared_ptr<const State>;
  using Transform = std::function<PrimitiveResult(Context&, const Block&)>;

  Func origin;
  Function function;

  static Pointer create_state(const Func& func) {
    return ensure_sufficient_stack([&] {
      Function function = func.state().function;
      if (function.uses_threads || function.result_buffer || contains<Invoke>(function.body)) {
        throw_error<ScheduleError>(
            function.loc, "not-schedulable", "`{}` {}, so it runs as written and cannot be scheduled", function.name,
            function.uses_threads ? "uses threads" : "returns a value or calls a linked function");
      }
      if (!function.unscheduled_function) function.unscheduled_function = std::make_shared<const Function>(function);
      function.auto_schedule = false;
      function.body = schedule::canonicalize(function);
      function.body = schedule::prove_bounds(function);
      return std::make_shared<const State>(State{func, std::move(function)});
    });
  }

  static void commit_body(Pointer& state, Block body) {
    State next_state = *state;
    next_state.function.body = std::move(body);
    verify_function(next_state.function, "a schedule primitive");
    next_state.function.body = schedule::prove_bounds(next_state.function);
    schedule::check_annotations(next_state.function);
    // Rejects a thread-bound loop whose extent has no bound. The launch limits are checked only in `func`, since later
    // primitives may bring the extents within them.
    std::ignore = schedule::LaunchLimits(next_state.function);
    state = std::make_shared<const State>(std::move(next_state));
  }

  /// Replaces the statement that `is_target` selects, and the rest of its block, by the result of `transform`.
  static PrimitiveResult apply_at_statement(Pointer& state, const std::function<bool(const Stmt&)>& is_target,
                                            const Transform& transform) {
    return ensure_sufficient_stack([&] {
      PrimitiveResult result;
      const schedule::Walker outer_walker(state->function);
      commit_body(state, edit_block(outer_walker.get_context(), state->function.body, is_target,
                                    [&](Context& context, const Block& remaining_stmts) {
                                      result = transform(context, remaining_stmts);
                                      return result.block;
                                    }));
      return result;
    });
  }

  static PrimitiveResult apply_from_loop(Pointer& state, const LoopRef& loop, const Transform& transform) {
    const Var index = schedule::find_loop(state->function, loop);
    return apply_at_statement(state, make_loop_matcher(index), transform);
  }

  /// Replaces only `loop`, by the result of `primitive(context, loop, arguments...)`.
  template <class Primitive, class... Values>
  static PrimitiveResult apply_to_loop(Pointer& state, const LoopRef& loop, const Primitive& primitive,
                                       const Values&... arguments) {
    return apply_from_loop(state, loop, [&](Context& context, const Block& remaining_stmts) {
      PrimitiveResult result = primitive(context, remaining_stmts[0], arguments...);
      result.block.insert(result.block.end(), remaining_stmts.begin() + 1, remaining_stmts.end());
      return result;
    });
  }

  static void annotate_loop(Pointer& state, const LoopRef& loop, const std::function<void(For&)>& transform) {
    apply_to_loop(state, loop, [&](Context&, const Stmt& stmt) {
      For annotated_loop = as_loop(stmt);
      transform(annotated_loop);
      return PrimitiveResult{{Stmt(std::move(annotated_loop), stmt->loc)}};
    });
  }

  static void apply_from_allocation(Pointer& state, const TensorRef& tensor, std::string_view verb,
                                    const Transform& transform) {
    const Buffer buffer = schedule::find_tensor(state->function, tensor);
    const auto is_declaration = [&](const Stmt& stmt) {
      return stmt.as<Allocate>() != nullptr && stmt.as<Allocate>()->buffer == buffer;
    };
    if (!contains(state->function.body, is_declaration))
      schedule::reject(state->function.loc, fmt::format("{} `{}`", verb, buffer->name),
                       "it is an argument, which the caller allocates; use `cache` to create a local copy");
    apply_at_statement(state, is_declaration, transform);
  }

  template <class Primitive>
  static TensorRef apply_cache_primitive(Pointer& state, const Primitive& primitive, const TensorRef& tensor,
                                         const LoopRef& loop, const std::string& scope) {
    parse_choice<ScheduleError>({}, "a scope", scope_names, scope);
    const PrimitiveResult result =
        apply_to_loop(state, loop, primitive, schedule::find_tensor(state->function, tensor), scope);
    TensorRef handle(result.tensor->name);
    handle.id = result.tensor->id;
    for (const Var& index : result.loops) handle.axis.emplace_back(index.name(), index.id());
    return handle;
  }
};

namespace {

LoopRef make_loop_handle(const Var& index) { return {index.name(), index.id()}; }
Schedule::LoopPair make_loop_pair(const PrimitiveResult& result) {
  return {make_loop_handle(result.loops[0]), make_loop_handle(result.loops[1])};
}

}  // namespace

Schedule::Schedule(const Func& func) : state_(State::create_state(func)) {}

Schedule::LoopPair Schedule::split(const LoopRef& loop, std::int64_t factor) {
  return make_loop_pair(State::apply_to_loop(state_, loop, schedule::split, factor));
}

void Schedule::reorder(const std::vector<LoopRef>& loops) {
  std::vector<Var> order;
  for (const LoopRef& loop : loops) order.push_back(schedule::find_loop(state_->function, loop));
  std::optional<LoopRef> outermost;
  walk_preorder(state_->function.body, [&](const Stmt& stmt) {
    if (!outermost && stmt.as<For>() != nullptr && std::ranges::count(order, as_loop(stmt).index.id(), &Var::id) > 0)
      outermost = make_loop_handle(as_loop(stmt).index);
  });
  if (outermost) State::apply_to_loop(state_, *outermost, schedule::reorder, order);
}

LoopRef Schedule::merge(const LoopRef& outer, const LoopRef& inner) {
  return make_loop_handle(
      State::apply_to_loop(state_, outer, schedule::merge, schedule::find_loop(state_->function, inner)).loops[0]);
}

Schedule::LoopPair Schedule::fission(const LoopRef& loop, const LoopRef& after) {
  return make_loop_pair(State::apply_to_loop(state_, loop, [&](Context& context, const Stmt& stmt) {
    const std::size_t position = schedule::find_in_body(context.function, stmt, after) + 1;
    if (position == as_loop(stmt).body.size())
      schedule::reject(stmt->loc, "divide " + schedule::describe_loop(as_loop(stmt)) + " in two",
                       fmt::format("`{}` is the last statement of its body", after.name));
    return schedule::fission(context, stmt, position, schedule::PreservedLoop::First);
  }));
}

LoopRef Schedule::fuse(const LoopRef& first, const LoopRef& second) {
  const Var second_index = schedule::find_loop(state_->function, second);
  return make_loop_handle(State::apply_from_loop(state_, first, [&](Context& context, const Block& remaining_stmts) {
                            return schedule::fuse(context, remaining_stmts, second_index);
                          }).loops[0]);
}

void Schedule::unroll(const LoopRef& loop) { State::apply_to_loop(state_, loop, schedule::unroll); }

void Schedule::vectorize(const LoopRef& loop) {
  State::annotate_loop(state_, loop, [](For& annotated_loop) { annotated_loop.is_vectorized = true; });
}

void Schedule::separate_tail(const LoopRef& loop) { State::apply_to_loop(state_, loop, schedule::separate_tail); }

void Schedule::pipeline(const LoopRef& loop, std::int64_t stages) {
  if (stages < 1 || stages > limits::max_pipeline_stages)
    schedule::reject({}, fmt::format("pipeline loop `{}`", loop.name),
                     fmt::format("`stages` must be from 1 to {}, but it is {}", limits::max_pipeline_stages, stages));
  State::annotate_loop(state_, loop,
                       [&](For& annotated_loop) { annotated_loop.pipeline_stages = static_cast<int>(stages); });
}

void Schedule::parallelize(const LoopRef& loop, const std::string& where) {
  State::annotate_loop(state_, loop,
                       [&](For& annotated_loop) { annotated_loop.binding = to_binding<ScheduleError>({}, where); });
}

Schedule::LoopPair Schedule::group_by(const LoopRef& loop, const std::string& key) {
  return ensure_sufficient_stack([&]() -> Schedule::LoopPair {
    // Shrink intermediates first: after grouping, the analysis cannot prove that each iteration uses only one row.
    const Var index = schedule::find_loop(state_->function, loop);
    StorageSet written_buffers;
    walk_preorder(state_->function.body, [&](const Stmt& stmt) {
      if (make_loop_matcher(index)(stmt)) written_buffers = compute_effects(stmt).writes;
    });
    State::Pointer next_state = state_;
    const schedule::Walker outer_walker(next_state->function);
    State::commit_body(next_state, shrink_locals_in_block(
                                       outer_walker.get_context(), next_state->function.body,
                                       [&](const Buffer& buffer) { return written_buffers.contains(buffer.get()); }));
    const PrimitiveResult result = State::apply_to_loop(next_state, loop, [&](Context& context, const Stmt& stmt) {
      return schedule::group_by(context, stmt, schedule::parse_key(context, stmt, key), 0);
    });
    state_ = next_state;
    return make_loop_pair(result);
  });
}

void Schedule::as_matmul(const LoopRef& loop) { State::apply_to_loop(state_, loop, schedule::as_matmul); }

void Schedule::pragma(const LoopRef& loop, const std::string& name) {
  State::annotate_loop(state_, loop, [&](For& annotated_loop) {
    annotated_loop.pragma = pragma_names[parse_choice<ScheduleError>({}, "a pragma", pragma_names, name)];
  });
}

TensorRef Schedule::cache(const TensorRef& tensor, const LoopRef& loop, const std::string& scope) {
  return State::apply_cache_primitive(state_, schedule::cache, tensor, loop, scope);
}

TensorRef Schedule::cache_reduction(const TensorRef& tensor, const LoopRef& loop, const std::string& scope) {
  return State::apply_cache_primitive(state_, schedule::cache_reduction, tensor, loop, scope);
}

void Schedule::compute_at(const TensorRef& tensor, const LoopRef& loop) {
  const Var index = schedule::find_loop(state_->function, loop);
  State::apply_from_allocation(state_, tensor, "move", [&](Context& context, const Block& remaining_stmts) {
    return schedule::compute_at(context, remaining_stmts, index);
  });
}

void Schedule::inline_tensor(const TensorRef& tensor) {
  State::apply_from_allocation(state_, tensor, "inline", schedule::inline_tensor);
}

void Schedule::set_scope(const TensorRef& tensor, const std::string& scope) {
  parse_choice<ScheduleError>({}, "a scope", scope_names, scope);
  const Buffer buffer = schedule::find_tensor(state_->function, tensor);
  if (scope == "global" && analysis::RangeAnalysis(state_->function).is_argument(get_root_buffer(buffer))) return;
  State::apply_from_allocation(state_, tensor, "set the scope of", [&](Context&, Block remaining_stmts) {
    Allocate allocation = *remaining_stmts[0].as<Allocate>();
    allocation.scope = scope;
    remaining_stmts[0] = Stmt(std::move(allocation), remaining_stmts[0]->loc);
    return PrimitiveResult{remaining_stmts};
  });
}

void Schedule::var_split(const TensorRef& tensor, int axis, std::int64_t factor) {
  State::apply_from_allocation(state_, tensor, "split an axis of", [&](Context&, const Block& remaining_stmts) {
    return schedule::var_split(remaining_stmts, axis, factor);
  });
}

void Schedule::var_reorder(const TensorRef& tensor, const std::vector<int>& axes) {
  State::apply_from_allocation(state_, tensor, "reorder the axes of", [&](Context&, const Block& remaining_stmts) {
    return schedule::var_reorder(remaining_stmts, axes);
  });
}

void Schedule::auto_schedule(const Device& target) {
  ensure_sufficient_stack([&] {
    const runtime::Variant& sample_variant = state_->origin.get_sample_arguments().variant;
    Function function = state_->function;
    for (std::size_t i = 0; i < function.params.size(); ++i) {
      if (auto* array = std::get_if<ArrayParam>(&function.params[i].kind))
        array->contiguous_axis = sample_variant.layouts[i].unit_axis;
    }
    function.body = schedule::shrink_locals(function);
    State::commit_body(
        state_, schedule::auto_schedule(function, {target.target().get_lane_count(), sample_variant.grid_rank > 0,
                                                   false, target.target().runs_gpu_code()}));
  });
}

std::string Schedule::text() const {
  return ensure_sufficient_stack([&] { return to_string(state_->function); });
}

Func Schedule::func() const {
  return ensure_sufficient_stack([&] { return Func(std::make_shared<Func::State>(state_->function, state_->origin)); });
}

}  // namespace kiln
