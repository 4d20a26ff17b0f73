//   for i: for j: S(i, j)   =>   for j: for i: S(i, j)
// Siblings of the inner loop are first moved to separate loops by fission. Bounds that depend on a loop which moves
// inward are widened, and the exact bounds are tested in the body.
#include <algorithm>

#include "schedule/band.h"
#include "schedule/loops.h"
#include "schedule/primitives.h"

namespace kiln::schedule {
namespace {

using namespace ir;

bool declares_index(const Stmt& stmt, const Var& index) {
  return compute_effects(stmt).declarations.contains(index.get());
}

/// Returns the index variables of the nested loops from `stmt` down to the loop over `innermost_index`.
std::vector<Var> collect_loop_chain(const Stmt& stmt, const Var& innermost_index) {
  std::vector<Var> chain;
  walk_preorder({stmt}, [&](const Stmt& candidate) {
    if (candidate.as<For>() != nullptr && declares_index(candidate, innermost_index))
      chain.push_back(as_loop(candidate).index);
  });
  return chain;
}

/// Returns statements equivalent to `stmt` in which the loops of `chain` are directly nested.
Block isolate_nest(Context& context, const Stmt& stmt, std::span<const Var> chain) {
  if (chain.size() == 1) return {stmt};
  const auto contains_next_loop = [&](const Stmt& candidate) { return declares_index(candidate, chain[1]); };
  For loop = as_loop(stmt);
  if (const auto next_loop = std::ranges::find_if(loop.body, contains_next_loop); next_loop->as<For>() != nullptr) {
    const LoopRangeScope loop_scope(context.ranges, loop);
    const Block isolated_stmts = isolate_nest(context, *next_loop, chain.subspan(1));
    loop.body.insert(loop.body.erase(next_loop), isolated_stmts.begin(), isolated_stmts.end());
  }
  const auto find_next_position = [&](const Stmt& outer_loop) -> std::size_t {
    return std::ranges::find_if(as_loop(outer_loop).body, contains_next_loop) - as_loop(outer_loop).body.begin();
  };
  Block stmts{Stmt(loop, stmt->loc)};
  if (const std::size_t split_position = find_next_position(stmts[0]) + 1; split_position < loop.body.size())
    stmts = fission(context, stmts[0], split_position, PreservedLoop::First).block;
  const auto nest_stmt = std::ranges::find_if(stmts, contains_next_loop);
  if (find_next_position(*nest_stmt) == 0 || Band(*nest_stmt, 2).loops.size() == 2) return stmts;
  const Block fission_result =
      fission(context, *nest_stmt, find_next_position(*nest_stmt), PreservedLoop::Second).block;
  stmts.insert(stmts.erase(nest_stmt), fission_result.begin(), fission_result.end());
  return stmts;
}

}  // namespace

PrimitiveResult reorder(Context& context, const Stmt& stmt, const std::vector<Var>& requested_order) {
  const std::string action =
      "reorder loops " + join(requested_order, [](const Var& var) { return "`" + var.name() + "`"; });
  std::vector<Var> chain;
  for (const Var& var : requested_order)
    chain = std::max(chain, collect_loop_chain(stmt, var), [](auto& a, auto& b) { return a.size() < b.size(); });
  Band::Permutation requested_levels;
  for (const Var& var : requested_order) {
    const std::size_t level = std::ranges::find(chain, var.id(), &Var::id) - chain.begin();
    if (level == chain.size())
      reject(stmt->loc, action, fmt::format("loop `{}` is not in the same nest as the other loops", var.name()));
    if (std::ranges::count(requested_levels, level) > 0)
      reject(stmt->loc, action, fmt::format("loop `{}` is named twice", var.name()));
    requested_levels.push_back(level);
  }
  if (std::ranges::is_sorted(requested_levels)) return {{stmt}};
  require_countable(stmt, action);

  Block stmts = isolate_nest(context, stmt, chain);
  const auto nest_stmt =
      std::ranges::find_if(stmts, [&](const Stmt& candidate) { return declares_index(candidate, chain.back()); });
  Band band(*nest_stmt, chain.size());
  if (band.loops.size() < chain.size())
    reject(stmt->loc, action,
           fmt::format("the statements between loops `{}` and `{}` cannot be moved; reorder before caching",
                       chain[band.loops.size() - 1].name(), chain[band.loops.size()].name()));
  // Intermediate loops that are not named keep their levels.
  Band::Permutation order = band.get_identity_order();
  auto next_level = requested_levels.begin();
  for (std::size_t& level : order) level = std::ranges::count(requested_levels, level) > 0 ? *next_level++ : level;
  if (const auto violation = band.find_violation(order, context.ranges)) {
    reject(band.locs[violation->inner_level],
           fmt::format("move {} outside {}", describe_loop(band.loops[violation->inner_level]),
                       describe_loop(band.loops[violation->outer_level])),
           violation->conflict);
  }
  band.widen_bounds(order, context.ranges);
  const auto permuted_nest = band.permute_loops(order);
  if (!permuted_nest) reject(stmt->loc, action, "the bounds of one loop depend on a loop that would move inside it");
  stmts.insert(stmts.erase(nest_stmt), permuted_nest->begin(), permuted_nest->end());
  return {stmts};
}

}  // namespace kiln::schedule
