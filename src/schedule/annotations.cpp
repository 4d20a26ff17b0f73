#include "schedule/annotations.h"

#include <algorithm>
#include <bit>
#include <map>

#include "ir/annotations.h"
#include "ir/build.h"
#include "schedule/loops.h"
#include "schedule/primitives.h"
#include "support/stated_limits.h"

namespace kiln::schedule {
namespace {

using namespace ir;
using BoundLoop = LaunchLimits::BoundLoop;

constexpr std::int64_t max_block_threads = limits::max_block_threads;

std::int64_t get_axis_limit(Binding binding) {
  return (binding < Binding::ThreadX ? limits::max_grid_extents : limits::max_block_extents)[get_binding_axis(binding)];
}

struct AnnotationChecker final : Walker {
  using Walker::Walker;

  void transform_stmt(const Stmt& stmt, Block& out) override {
    const auto* loop = stmt.as<For>();
    if (loop != nullptr && loop->binding != Binding::None) check_parallelize(context, stmt);
    if (loop != nullptr && loop->is_vectorized) check_vectorize(context, stmt);
    out.push_back(visit_children(stmt));
  }
};

struct BoundLoopFinder final : Walker {
  using Walker::Walker;

  Effects body_effects = compute_effects(context.function.body);
  std::vector<std::vector<BoundLoop>> nests;

  void transform_stmt(const Stmt& stmt, Block& out) override {
    if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->binding > Binding::Cpu) {
      if (std::ranges::none_of(context.loops, [](const For* outer_loop) { return outer_loop->binding > Binding::Cpu; }))
        nests.emplace_back();
      const auto is_argument = [&](const Expr& leaf) {
        return leaf.as<Variable>() != nullptr && !body_effects.declarations.contains(leaf.get());
      };
      const Expr iteration_count = compute_loop_trip_count(*loop, ranges);
      const bool is_known = ranges.is_fixed(iteration_count) && !contains(iteration_count, [&](const Expr& subexpr) {
                              return subexpr->node_count == 1 && !as_int(subexpr) && !is_argument(subexpr);
                            });
      const Expr upper_bound =
          is_known ? iteration_count : ranges.find_bound(iteration_count, analysis::BoundSide::Upper, is_argument);
      if (upper_bound) nests.back().push_back({get_loop_name(*loop), loop->binding, upper_bound, stmt->loc});
      if (!upper_bound && loop->binding >= Binding::ThreadX)
        reject(stmt->loc, fmt::format("bind {} to {}", describe_loop(*loop), get_binding_name(loop->binding)),
               "its trip count is not known at launch; `split` it, and bind the inner loop");
    }
    out.push_back(visit_children(stmt));
  }
};

std::int64_t get_constant_trip_count(const BoundLoop& loop) { return as_int(loop.max_trip_count).value_or(1); }

WideInt count_threads(const std::vector<BoundLoop>& loops) {
  WideInt count = 1;
  for (const BoundLoop& loop : loops) count = std::min<WideInt>(count * get_constant_trip_count(loop), INT64_MAX);
  return count;
}

/// Returns a diagnostic for `oversized_loops`, with split factors found by halving the longest loop until all fit.
Diagnostic make_launch_limit_diagnostic(std::string message, const std::vector<BoundLoop>& oversized_loops) {
  std::vector<BoundLoop> split_loops = oversized_loops;
  for (BoundLoop& loop : split_loops)
    loop.max_trip_count = min(loop.max_trip_count, index(get_axis_limit(loop.binding)));
  const bool is_thread_bound = oversized_loops[0].binding >= Binding::ThreadX;
  while (is_thread_bound && count_threads(split_loops) > max_block_threads) {
    BoundLoop& longest_loop = *std::ranges::max_element(split_loops, {}, get_constant_trip_count);
    longest_loop.max_trip_count = index(static_cast<std::int64_t>(
        std::bit_floor(static_cast<std::uint64_t>(get_constant_trip_count(longest_loop) - 1))));
  }
  Diagnostic diagnostic{"launch-limit", make_remark(oversized_loops[0].loc, std::move(message)), {}};
  for (std::size_t i = 0; i < split_loops.size(); ++i) {
    if (get_constant_trip_count(split_loops[i]) == get_constant_trip_count(oversized_loops[i])) continue;
    diagnostic.notes.push_back(
        make_remark(split_loops[i].loc,
                    fmt::format("to stay within the limit, use `outer, inner = s.split({}, {})` and bind `inner` to {}",
                                quote_string(split_loops[i].name), get_constant_trip_count(split_loops[i]),
                                get_binding_name(split_loops[i].binding))));
  }
  return diagnostic;
}

std::string describe_bound_loop(const BoundLoop& loop) {
  return fmt::format("`{}` on {}", loop.name, get_binding_name(loop.binding));
}

}  // namespace

void check_annotations(const Function& function) {
  if (has_annotated_loop(function.body)) AnnotationChecker(function).rewrite_function();
}

LaunchLimits::LaunchLimits(const Function& function) {
  if (!contains(function.body,
                [](const Stmt& stmt) { return stmt.as<For>() != nullptr && as_loop(stmt).binding > Binding::Cpu; }))
    return;
  BoundLoopFinder finder(function);
  finder.rewrite_function();
  nests_ = std::move(finder.nests);
}

std::optional<Diagnostic> LaunchLimits::find_exceeded_limit(Rewriter& size_substitution) const {
  for (std::vector<BoundLoop> nest : nests_) {
    // The extent of a block along each axis is the maximum trip count of the loops bound to that axis.
    std::map<Binding, BoundLoop, std::greater<>> longest_loops;
    for (BoundLoop& loop : nest) {
      loop.max_trip_count = size_substitution.visit_expr(loop.max_trip_count);
      if (loop.binding < Binding::ThreadX || as_int(loop.max_trip_count) <= 0) continue;
      BoundLoop& entry = longest_loops.try_emplace(loop.binding, loop).first->second;
      if (get_constant_trip_count(loop) > get_constant_trip_count(entry)) entry = loop;
    }
    std::vector<BoundLoop> thread_loops;
    for (const auto& [binding, loop] : longest_loops) thread_loops.push_back(loop);
    if (thread_loops.size() > 1 && count_threads(thread_loops) > max_block_threads) {
      const auto format_trip_count = [](const BoundLoop& loop) {
        return fmt::to_string(get_constant_trip_count(loop));
      };
      return make_launch_limit_diagnostic(
          fmt::format("loops {}: {} = {} threads exceeds {}, the limit for a block",
                      join(
                          thread_loops, [](const BoundLoop& loop) { return describe_bound_loop(loop); }, " and "),
                      join(thread_loops, format_trip_count, " x "), count_threads(thread_loops), max_block_threads),
          thread_loops);
    }
    for (const BoundLoop& loop : nest) {
      if (get_constant_trip_count(loop) <= get_axis_limit(loop.binding)) continue;
      return make_launch_limit_diagnostic(
          fmt::format("loop {}: {} {} exceeds {}, the limit for that axis", describe_bound_loop(loop),
                      get_constant_trip_count(loop), loop.binding >= Binding::ThreadX ? "threads" : "blocks",
                      get_axis_limit(loop.binding)),
          {loop});
    }
  }
  return std::nullopt;
}

}  // namespace kiln::schedule
