//   for i in range(n): for j in range(m): S(i, j)   =>   for ij in range(n * m): S(ij // m, ij % m)
// The iteration order is unchanged, so merging is always legal.
#include <algorithm>

#include "ir/build.h"
#include "schedule/band.h"
#include "schedule/loops.h"
#include "schedule/primitives.h"

namespace kiln::schedule {

using namespace ir;

PrimitiveResult merge(Context& context, const Stmt& stmt, const Var& inner_index) {
  const std::string action = fmt::format("merge {} with loop `{}`", describe_loop(as_loop(stmt)), inner_index.name());
  require_countable(stmt, action);
  Band band(stmt, 2);
  if (band.loops.size() < 2 || !are_identical(band.loops[1].index, inner_index))
    reject(stmt->loc, action,
           fmt::format("loop `{}` must be the only statement in the body of {}; apply `fission` first",
                       inner_index.name(), describe_loop(as_loop(stmt))));
  band.widen_bounds(band.get_identity_order(), context.ranges, true);
  For outer_loop = band.loops[0];
  For inner_loop = band.loops[1];
  if (has_intersection(compute_effects(Stmt(inner_loop)).reads, compute_effects(stmt).declarations))
    reject(stmt->loc, action,
           fmt::format("the bounds of {} depend on {}", describe_loop(inner_loop), describe_loop(outer_loop)));
  const Var merged_index(get_loop_name(outer_loop) + "_" + get_loop_name(inner_loop), DType::Int64);
  const Expr inner_trip_count = compute_loop_trip_count(inner_loop, context.ranges);
  inner_loop.body = band.get_full_body();
  outer_loop.body = instantiate_body(inner_loop, merged_index % inner_trip_count);
  For loop = make_range_loop(merged_index, compute_loop_trip_count(outer_loop, context.ranges) * inner_trip_count,
                             instantiate_body(outer_loop, merged_index / inner_trip_count),
                             std::min(outer_loop.kind, inner_loop.kind));
  // Independence is tested on the original nest, since it is harder to prove once the indices contain divisions.
  const analysis::LoopDependences dependences(as_loop(stmt), context.ranges);
  const auto has_carried_dependence = [&](StorageId storage_id) {
    return dependences.has_carried_dependence(storage_id) || dependences.has_carried_dependence(storage_id, 1);
  };
  if (!compute_effects(stmt).has_io && std::ranges::none_of(compute_effects(stmt).writes, has_carried_dependence))
    loop.kind = LoopKind::Independent;
  loop.binding = outer_loop.binding != Binding::None ? outer_loop.binding : inner_loop.binding;
  loop.is_vectorized = outer_loop.is_vectorized || inner_loop.is_vectorized;
  loop.pragma = outer_loop.pragma;
  return {{Stmt(loop, stmt->loc)}, {merged_index}};
}

}  // namespace kiln::schedule
