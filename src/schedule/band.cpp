#include "schedule/band.h"

#include <algorithm>
#include <numeric>

#include "ir/build.h"
#include "schedule/loops.h"

namespace kiln::schedule {

using namespace ir;
using analysis::BoundSide;
using analysis::IterationOrder;

class Band::NestBuilder {
 public:
  NestBuilder(const Band& band, const Permutation& order)
      : band_(band), order_(order), pending_stmts_(band.intervening_stmts_) {
    for (const For& loop : band.loops) undefined_variables_.insert(loop.index.get());
    for (const InterveningStmt& intervening : pending_stmts_)
      undefined_variables_.merge(compute_effects(intervening.stmt).declarations);
  }

  std::optional<Block> build_level(std::size_t level) {
    Block out;
    for (auto it = find_ready_stmt(); it != pending_stmts_.end(); it = find_ready_stmt()) {
      const Stmt stmt = it->stmt;
      pending_stmts_.erase(it);
      if (const Var* var = get_declared_var(stmt)) undefined_variables_.erase(var->get());
      if (stmt.as<If>() != nullptr) return wrap_in_header(stmt, level, std::move(out));
      out.push_back(stmt);
    }
    if (level == order_.size()) {
      append_block(out, band_.body);
      return out;
    }
    For loop = band_.loops[order_[level]];
    // A loop was proved independent only within one iteration of each loop that originally enclosed it.
    for (const std::size_t inner_level : std::span(order_).subspan(level)) {
      if (inner_level < order_[level]) loop.kind = std::min(loop.kind, band_.loops[inner_level].kind);
    }
    const Stmt header(loop, band_.locs[order_[level]]);
    if (has_intersection(compute_effects(header).reads, undefined_variables_)) return std::nullopt;
    undefined_variables_.erase(loop.index.get());
    return wrap_in_header(header, level + 1, std::move(out));
  }

 private:
  std::optional<Block> wrap_in_header(const Stmt& header, std::size_t level, Block out) {
    std::optional<Block> inner_block = build_level(level);
    if (!inner_block) return std::nullopt;
    out.push_back(map_blocks(header, [&](const Block&) { return std::exchange(*inner_block, {}); }));
    return out;
  }

  /// Returns the next statement that can be emitted. One that can fail stays inside its original loops and guards.
  std::vector<InterveningStmt>::iterator find_ready_stmt() {
    bool crosses_guard = false;
    return std::ranges::find_if(pending_stmts_, [&](const InterveningStmt& intervening) {
      bool can_fail = intervening.stmt.as<Assert>() != nullptr;
      for_each_operand(intervening.stmt, [&](const Expr& operand) { can_fail |= reads_memory(operand); });
      const bool leaves_loop =
          std::ranges::any_of(std::span(band_.loops).first(intervening.depth),
                              [&](const For& loop) { return undefined_variables_.contains(loop.index.get()); });
      const bool is_blocked = can_fail && (crosses_guard || leaves_loop);
      crosses_guard |= intervening.stmt.as<Let>() == nullptr;
      return !is_blocked && !has_intersection(compute_effects(intervening.stmt).reads, undefined_variables_);
    });
  }

  const Band& band_;
  const Permutation& order_;
  std::vector<InterveningStmt> pending_stmts_;
  StorageSet undefined_variables_;
};

Band::Band(const Stmt& outermost, std::size_t max_depth)
    : loops{as_loop(outermost)},
      locs{outermost->loc},
      body(std::exchange(loops[0].body, {})),
      original_loop_(outermost) {
  const Effects nest_effects = compute_effects(outermost);
  while (loops.size() < max_depth && try_add_inner_loop(nest_effects)) {
  }
}

bool Band::try_add_inner_loop(const Effects& nest_effects) {
  std::vector<InterveningStmt> new_stmts;
  for (const Block* block = &body; !block->empty();) {
    for (const Stmt& stmt : *block) {
      const Stmt header = remove_nested_stmts(stmt);
      const Effects effects = compute_effects(header);
      const auto* branch = stmt.as<If>();
      const bool is_allowed = &stmt != &block->back() ? stmt.as<Let>() != nullptr || stmt.as<Assert>() != nullptr
                              : branch != nullptr     ? branch->else_block.empty()
                                                      : stmt.as<For>() != nullptr && is_countable(as_loop(stmt));
      if (!is_allowed || has_tiles({header}) || has_intersection(effects.reads, nest_effects.writes) ||
          has_intersection(effects.declarations, nest_effects.writes))
        return false;
      new_stmts.push_back({header, loops.size()});
    }
    const Stmt last_stmt = block->back();
    if (last_stmt.as<If>() != nullptr) {
      block = &last_stmt.as<If>()->then_block;
      continue;
    }
    loops.push_back(as_loop(new_stmts.back().stmt));
    locs.push_back(last_stmt->loc);
    intervening_stmts_.insert(intervening_stmts_.end(), new_stmts.begin(), new_stmts.end() - 1);
    body = as_loop(last_stmt).body;
    return true;
  }
  return false;
}

Band::Permutation Band::get_identity_order() const {
  Permutation order(loops.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

std::optional<Band::DependenceViolation> Band::find_violation(const Permutation& order,
                                                              const analysis::RangeAnalysis& ranges) const {
  if (std::ranges::is_sorted(order)) return std::nullopt;
  const analysis::LoopDependences dependences(as_loop(original_loop_), ranges);
  // A dependence is reversed if `outer_level` carries it and its direction in `inner_level`, which moves out, is
  // opposite.
  for (std::size_t outer_level = 0; outer_level < loops.size(); ++outer_level) {
    std::vector<IterationOrder> directions(loops.size(), IterationOrder::Any);
    std::fill_n(directions.begin(), outer_level, IterationOrder::Same);
    directions[outer_level] = IterationOrder::Earlier;
    for (auto inner_level = order.begin(); *inner_level != outer_level; ++inner_level) {
      if (*inner_level < outer_level) continue;
      directions[*inner_level] = IterationOrder::Later;
      if (auto conflict = dependences.find_dependence(directions))
        return DependenceViolation{*std::move(conflict), outer_level, *inner_level};
      directions[*inner_level] = IterationOrder::Same;
    }
  }
  return std::nullopt;
}

void Band::widen_bounds(const Permutation& order, analysis::RangeAnalysis& ranges, bool make_rectangular) {
  const std::size_t checkpoint = ranges.get_checkpoint();
  for (std::size_t depth = 0; depth < loops.size(); ++depth) {
    Effects unavailable_values;
    for (const std::size_t inner_level :
         std::span(make_rectangular ? order.begin() : std::ranges::find(order, depth), order.end()))
      unavailable_values.declarations.insert(loops[inner_level].index.get());
    for (const InterveningStmt& intervening : intervening_stmts_) {
      const auto* let = intervening.stmt.as<Let>();
      if (let != nullptr && intervening.depth <= depth) ranges.define_var(let->var, let->value);
      if (let != nullptr && (make_rectangular || unavailable_values.may_affect(let->value)))
        unavailable_values.declarations.insert(let->var.get());
    }
    For& loop = loops[depth];
    const For original_loop = loop;
    Expr guard;
    const auto widen_bound = [&](Expr& limit, BoundSide side, const Expr& exact_condition) {
      const Expr widened_limit =
          unavailable_values.may_affect(limit)
              ? ranges.find_bound(limit, side, analysis::make_outer_scope_predicate(unavailable_values))
              : Expr();
      if (!widened_limit || !is_int(loop.step, 1)) return;
      guard = conjoin_optional(guard, exact_condition);
      limit = widened_limit;
    };
    widen_bound(loop.begin, BoundSide::Lower, original_loop.begin <= loop.index);
    widen_bound(loop.end, BoundSide::Upper, loop.index < original_loop.end);
    const auto insertion_point = std::ranges::find_if(
        intervening_stmts_, [&](const InterveningStmt& intervening) { return intervening.depth > depth; });
    if (guard) intervening_stmts_.insert(insertion_point, {Stmt(If{guard}, locs[depth]), depth + 1});
    ranges.enter_loop(original_loop);
  }
  ranges.restore_checkpoint(checkpoint);
}

std::optional<Block> Band::permute_loops(const Permutation& order) const {
  return NestBuilder(*this, order).build_level(0);
}

bool Band::has_data_dependent_guard() const {
  StorageSet loaded_variables;
  return std::ranges::any_of(intervening_stmts_, [&](const InterveningStmt& intervening) {
    bool is_data_dependent = false;
    for_each_operand(intervening.stmt, [&](const Expr& operand) {
      is_data_dependent |= reads_memory(operand) || reads_any(operand, loaded_variables);
    });
    if (is_data_dependent) loaded_variables.merge(compute_effects(intervening.stmt).declarations);
    return is_data_dependent && intervening.stmt.as<If>() != nullptr;
  });
}

Block Band::get_full_body() const {
  Block full_body = body;
  for (auto i = intervening_stmts_.size(); i-- > 0;) {
    const Stmt& stmt = intervening_stmts_[i].stmt;
    if (const auto* branch = stmt.as<If>()) {
      full_body = {Stmt(If{branch->condition, full_body}, stmt->loc)};
    } else {
      full_body.insert(full_body.begin(), stmt);
    }
  }
  return full_body;
}

}  // namespace kiln::schedule
