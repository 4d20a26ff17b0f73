// Promotes an element that a loop stores to repeatedly to a scalar variable (scalar promotion).
//   c[i] = 0; for k: c[i] += x[k]   =>   total = 0; (for k: total += x[k]); c[i] = total
//   for k: c[i] += x[k]             =>   total = 0; (for k: total += x[k]); if the loop added anything: c[i] += total
// The condition prevents an access to an element that the original loop would not have accessed.
#include "passes/promote_accumulators.h"

#include <algorithm>
#include <ranges>

#include "analysis/accesses.h"
#include "analysis/updates.h"
#include "analysis/uses.h"
#include "ir/build.h"
#include "schedule/loops.h"
#include "schedule/tensors.h"

namespace kiln::passes {
namespace {

using namespace ir;
using schedule::as_loop;

constexpr std::size_t max_promoted_elements = 16;

/// Returns the condition under which `block` stores to `element`, or null if it depends on more than loop bounds.
Expr find_store_condition(const Block& block, const Expr& element, const Effects& loop_effects) {
  const auto is_element = [&](const Access& access) { return are_identical(make_expr(Load{access, {}}), element); };
  const auto count_accesses = [&](const auto& code) {
    int access_count = 0;
    analysis::for_each_access(code, [&](const Access& access, bool) { access_count += is_element(access) ? 1 : 0; });
    return access_count;
  };
  return schedule::find_execution_condition(
      block, loop_effects,
      [&](const Stmt& stmt) { return stmt.as<Store>() != nullptr && is_element(stmt.as<Store>()->destination); },
      [&](const Stmt& loop, const Block& enclosing_block) {
        return count_accesses(loop) == count_accesses(enclosing_block);
      });
}

class AccumulatorPromoter final : public schedule::Walker {
 public:
  using Walker::Walker;

 private:
  void transform_stmt(const Stmt& stmt, Block& out) override {
    Block nest{stmt};
    Block epilogue;
    if (stmt.as<For>() != nullptr && !compute_effects(stmt).has_return) {
      for (const auto& [tensor, elements] : find_invariant_elements(stmt)) {
        if (elements.size() != 1 || !try_promote_from_store(elements[0], nest, out, epilogue))
          promote_from_neutral(elements, nest, out, epilogue);
      }
    }
    ranges.record_assignments(nest);
    out.push_back(visit_children(nest[0]));
    append_block(out, epilogue);
  }

  /// Returns the tensors that `loop` writes and accesses only at loop-invariant indices, each with those elements.
  static std::vector<std::pair<Buffer, std::vector<Expr>>> find_invariant_elements(const Stmt& loop) {
    const Effects loop_effects = compute_effects(loop);
    std::vector<std::pair<Buffer, std::vector<Expr>>> candidates;
    StorageSet varying_buffers;
    analysis::for_each_access(loop, [&](const Access& access, bool) {
      if (!loop_effects.writes.contains(get_root_buffer(access.buffer))) return;
      const auto is_varying = [&](const Expr& subscript) { return loop_effects.may_affect(subscript); };
      if (access.mask || std::ranges::any_of(access.indices, is_varying) ||
          loop_effects.declarations.contains(access.buffer.get()))
        varying_buffers.insert(access.buffer.get());
      auto entry = std::ranges::find(candidates, access.buffer, [](const auto& candidate) { return candidate.first; });
      auto& elements =
          (entry == candidates.end() ? candidates.emplace_back(access.buffer, std::vector<Expr>()) : *entry).second;
      const Expr element = make_expr(Load{access, {}});
      if (elements.size() <= max_promoted_elements && std::ranges::none_of(elements, [&](const Expr& other_element) {
            return are_identical(other_element, element);
          }))
        elements.push_back(element);
    });
    std::erase_if(candidates, [&](const auto& entry) {
      return varying_buffers.contains(entry.first.get()) || entry.second.size() > max_promoted_elements ||
             !schedule::has_only_scalar_accesses({loop}, entry.first) ||
             compute_effects(remove_nested_stmts(loop)).reads.contains(get_root_buffer(entry.first));
    });
    return candidates;
  }

  /// If a recent statement of `out` stores `element`, promotes it with the stored value as its initial value.
  static bool try_promote_from_store(const Expr& element, Block& nest, Block& out, Block& epilogue) {
    const Access& access = element.as<Load>()->source;
    Effects intervening_effects;
    for (Stmt& earlier_stmt : std::views::reverse(out) | std::views::take(max_promoted_elements)) {
      const auto* store = earlier_stmt.as<Store>();
      if (store != nullptr && are_identical(make_expr(Load{store->destination, {}}), element) &&
          !intervening_effects.may_affect(element)) {
        const Var accumulator(access.buffer->name + "_element", element.dtype());
        epilogue.emplace_back(Store{store->destination, accumulator}, earlier_stmt->loc);
        earlier_stmt = Stmt(Let{accumulator, store->value}, earlier_stmt->loc);
        nest = schedule::replace_element_with_variable(nest, element, accumulator);
        return true;
      }
      intervening_effects.add_effects(earlier_stmt);
      if (intervening_effects.may_access(get_root_buffer(access.buffer)) || intervening_effects.has_jump()) break;
    }
    return false;
  }

  void promote_from_neutral(const std::vector<Expr>& elements, Block& nest, Block& out, Block& epilogue) {
    const Buffer tensor = elements[0].as<Load>()->source.buffer;
    const SourceLoc loc = nest[0]->loc;
    std::optional<Op> op;
    for (const analysis::Use& use : analysis::collect_uses(as_loop(nest[0]))) {
      if (use.buffer != tensor) continue;
      if (!use.update_op || use.update_op != op.value_or(*use.update_op)) return;
      op = use.update_op;
    }
    const Effects loop_effects = compute_effects(nest);
    nest = schedule::rewrite_accesses(nest, tensor, context.shapes.at(tensor), [](Access&) {});
    for (const Expr& element : elements) {
      const Expr neutral_element = get_exact_identity_element(*op, tensor->dtype);
      const Var accumulator(tensor->name + "_element", tensor->dtype);
      const Expr store_condition = find_store_condition(nest, element, loop_effects);
      const Access target = schedule::make_proved_access(tensor, element.as<Load>()->source.indices, loc);
      out.emplace_back(Let{accumulator, neutral_element}, loc);
      const Stmt store(Store{target, apply(*op, {make_expr(Load{target, {}}), accumulator})}, loc);
      epilogue.emplace_back(
          If{store_condition ? ranges.simplify_expr(store_condition) : differ_in_bits(accumulator, neutral_element),
             {store}},
          loc);
      nest = schedule::replace_element_with_variable(nest, element, accumulator);
    }
  }
};

}  // namespace

Block promote_accumulators(const Function& function) { return AccumulatorPromoter(function).rewrite_function(); }

}  // namespace kiln::passes
