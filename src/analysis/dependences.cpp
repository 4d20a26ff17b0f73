#include "analysis/dependences.h"

#include <algorithm>

#include "ir/build.h"
#include "support/text.h"

namespace kiln::analysis {
namespace {

using namespace ir;

/// Bounds the analysis time: after this many pairs of uses of one storage id, the next pair is assumed to conflict.
constexpr int max_use_pairs = 400;
constexpr std::size_t max_uses_without_prefilter = 3;

bool is_reduction(const std::vector<Use>& uses) {
  return std::ranges::all_of(uses, [&](const Use& use) {
    return use.update_op && use.update_op == uses[0].update_op && use.is_atomic == uses[0].is_atomic &&
           use.buffer == uses[0].buffer;
  });
}

Use drop_branch_conditions(Use use) {
  use.conditions = use.loop_conditions;
  return use;
}

bool are_equivalent_uses(const Use& a, const Use& b) {
  const auto is_same_range = [](const Use::IndexRange& x, const Use::IndexRange& y) {
    return are_identical(x.first, y.first) && are_identical(x.count, y.count);
  };
  return std::tie(a.buffer, a.is_write, a.update_op, a.is_atomic, a.loops, a.stmt_index) ==
             std::tie(b.buffer, b.is_write, b.update_op, b.is_atomic, b.loops, b.stmt_index) &&
         std::ranges::equal(a.index_ranges, b.index_ranges, is_same_range) && are_identical(a.conditions, b.conditions);
}

}  // namespace

std::vector<Remark> Dependence::make_remarks() const {
  const auto witness = iteration_pairs.find_sample_point();
  const auto format_variable = [&](std::optional<int> variable) {
    return witness && variable ? fmt::to_string((*witness)[*variable]) : "?";
  };
  const bool has_element_indices =
      is_certain && first.buffer && std::ranges::all_of(element_index_variables, &std::optional<int>::has_value);
  std::string storage_description =
      "`" + first.name + (has_element_indices ? "[" + join(element_index_variables, format_variable) + "]" : "") + "`";
  if (first.buffer && !has_element_indices) storage_description = "an element of " + storage_description;
  if (first.storage_id == nullptr) storage_description = first.name;
  std::vector<Remark> remarks;
  for (int instance = 0; instance < 2; ++instance) {
    const Use& use = instance == 0 ? first : second;
    std::vector<std::string> iteration;
    for (const For* loop : use.loops)
      iteration.push_back(loop->index.name() + "=" + format_variable(loop_index_variables[instance][iteration.size()]));
    const std::string subject = instance == 0 ? storage_description + " is"
                                : is_certain  ? "and then"
                                              : "and may then be";
    remarks.push_back(make_remark(
        use.loc, fmt::format("{} {} at ({})", subject, use.is_write ? "written" : "read", join(iteration))));
  }
  return remarks;
}

LoopDependences::LoopDependences(const For& loop, const RangeAnalysis& ranges)
    : ranges_(ranges), body_effects_(compute_effects(loop.body)) {
  body_effects_.declarations.insert(loop.index.get());
  std::unordered_map<StorageId, std::size_t> group_indices;
  for (Use& use : collect_uses(loop)) {
    const auto [entry, is_new] = group_indices.try_emplace(use.storage_id, uses_by_storage_.size());
    std::vector<Use>& uses = is_new ? uses_by_storage_.emplace_back() : uses_by_storage_[entry->second];
    if (uses.size() > max_use_pairs ||
        std::ranges::none_of(uses, [&](const Use& existing_use) { return are_equivalent_uses(existing_use, use); }))
      uses.push_back(std::move(use));
  }
}

/// Returns whether the pair is independent by a syntactic test that needs no solver.
bool LoopDependences::is_ruled_out(const Use& first, const Use& second,
                                   const std::vector<IterationOrder>& orders) const {
  if ((!first.is_write && !second.is_write) || std::min(first.loops.size(), second.loops.size()) < orders.size())
    return true;
  const std::size_t depth = std::ranges::find(orders, IterationOrder::Earlier) - orders.begin();
  if (depth < first.declaration_depth) return true;
  if (!first.buffer) return false;
  const For& loop = *first.loops[depth];
  if (loop.kind == LoopKind::Independent ||
      (loop.kind == LoopKind::Overlapping && ranges_.is_argument(first.storage_id)))
    return true;
  for (std::size_t axis = 0; first.buffer == second.buffer && axis < first.index_ranges.size(); ++axis) {
    const auto& [a, b] = std::tie(first.index_ranges[axis], second.index_ranges[axis]);
    if (a.first && !a.count && !b.count && are_identical(a.first, b.first) &&
        !body_effects_.may_affect(to_linear_form(a.first - loop.index).to_expr()))
      return true;
  }
  return false;
}

std::optional<Dependence> LoopDependences::find_dependence(const std::vector<Use>& uses,
                                                           const std::vector<IterationOrder>& orders,
                                                           const Filter& filter) const {
  int pair_count = 0;
  for (const Use& first : uses) {
    for (const Use& second : uses) {
      if ((filter && !filter(first, second)) || is_ruled_out(first, second, orders)) continue;
      // Copies of a statement differ only in their branch conditions, so one cached query without those covers them
      // all.
      if (uses.size() > max_uses_without_prefilter &&
          IterationPair(drop_branch_conditions(first), drop_branch_conditions(second), orders, body_effects_, ranges_)
                  .set.is_empty() == true)
        continue;
      const IterationPair pair(first, second, orders, body_effects_, ranges_);
      const auto is_empty = ++pair_count > max_use_pairs ? std::nullopt : pair.set.is_empty();
      if (is_empty != true)
        return Dependence{first,
                          second,
                          pair.set,
                          pair.loop_index_variables,
                          pair.element_index_variables,
                          is_empty && pair.is_exact};
    }
  }
  return std::nullopt;
}

std::optional<Dependence> LoopDependences::find_dependence(const std::vector<IterationOrder>& orders,
                                                           const Filter& filter) const {
  for (const std::vector<Use>& uses : uses_by_storage_) {
    if (auto dependence = is_reduction(uses) ? std::nullopt : find_dependence(uses, orders, filter)) return dependence;
  }
  return std::nullopt;
}

std::optional<Dependence> LoopDependences::find_backward_dependence(std::size_t stmt_index) const {
  return find_dependence({IterationOrder::Earlier}, [&](const Use& source, const Use& sink) {
    return source.stmt_index >= stmt_index && sink.stmt_index < stmt_index;
  });
}

bool LoopDependences::has_carried_dependence(StorageId storage_id, std::size_t depth) const {
  std::vector<IterationOrder> orders(depth, IterationOrder::Same);
  orders.push_back(IterationOrder::Earlier);
  return std::ranges::any_of(uses_by_storage_, [&](const std::vector<Use>& uses) {
    return uses[0].storage_id == storage_id && find_dependence(uses, orders, nullptr);
  });
}

std::vector<Reduction> LoopDependences::find_reductions() const {
  std::vector<Reduction> reductions;
  for (const std::vector<Use>& uses : uses_by_storage_) {
    const Use& use = uses[0];
    if (is_reduction(uses) && has_carried_dependence(use.storage_id))
      reductions.push_back({use.storage_id, use.buffer, *use.update_op, use.is_atomic});
  }
  return reductions;
}

}  // namespace kiln::analysis
