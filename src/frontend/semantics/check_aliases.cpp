// A forward data-flow analysis of which arrays may alias under NumPy's semantics.
//   b = a if c else d    # `b` is a copy, and may alias `a` or `d`
//   a += 1               # `b` is now stale
//   y[:] = b             # error
// Aliasing is tracked by pairs, so the two names of `a, b = b, a` never alias each other.
#include "frontend/semantics/check_aliases.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "ir/traverse.h"

namespace kiln::frontend {
namespace {

using namespace ir;

/// An array, numbered in the order of declaration so that diagnostics do not depend on addresses.
using ArrayId = std::size_t;
using ArrayPair = std::pair<ArrayId, ArrayId>;

struct AliasState {
  bool is_reachable = false;
  std::set<ArrayPair> aliases;                        ///< Symmetric: each pair is stored in both orders.
  std::map<ArrayPair, const StmtNode*> stale_writes;  ///< Maps (array, alias) to the statement that wrote the alias.
  /// Maps (copy, written argument) to the other arguments that the copy was taken from, which may be the same view.
  std::map<ArrayPair, std::set<ArrayId>> stale_if_aliased;

  [[nodiscard]] std::size_t count_facts() const {
    std::size_t count = (is_reachable ? 1 : 0) + aliases.size() + stale_writes.size();
    for (const auto& entry : stale_if_aliased) count += entry.second.size();
    return count;
  }

  void join_state(const AliasState& other) {
    if (!other.is_reachable) return;
    is_reachable = true;
    aliases.insert(other.aliases.begin(), other.aliases.end());
    stale_writes.insert(other.stale_writes.begin(), other.stale_writes.end());
    for (const auto& [pair, sources] : other.stale_if_aliased)
      stale_if_aliased[pair].insert(sources.begin(), sources.end());
  }

  template <class Table>
  static auto find_entries(Table& table, ArrayId array) {
    return std::ranges::subrange(table.lower_bound({array, 0}), table.lower_bound({array + 1, 0}));
  }

  [[nodiscard]] std::vector<ArrayId> get_aliases(ArrayId array) const {
    std::vector<ArrayId> alias_ids;
    for (const ArrayPair& pair : find_entries(aliases, array)) alias_ids.push_back(pair.second);
    return alias_ids;
  }

  void add_aliases(ArrayId array, const std::vector<ArrayId>& other_arrays) {
    for (const ArrayId other_array : other_arrays) aliases.insert({{array, other_array}, {other_array, array}});
  }

  void remove_array(ArrayId array) {
    for (const ArrayId other_array : get_aliases(array)) aliases.erase({other_array, array});
    const auto erase_entries = [&](auto& table) {
      const auto entries = find_entries(table, array);
      table.erase(entries.begin(), entries.end());
    };
    erase_entries(aliases);
    erase_entries(stale_writes);
    erase_entries(stale_if_aliased);
  }
};

class AliasChecker {
 public:
  AliasChecker(const Block& body, const AliasFacts& facts) : facts_(facts) {
    for (const Buffer& argument : facts.arguments) add_array(argument.get(), argument->name);
    std::vector<const StmtNode*> path;
    find_last_uses(body, path);
    for (ArrayId array = facts.arguments.size(); array < arrays_.size(); ++array)
      arrays_by_last_use_[arrays_[array].last_use].push_back(array);
    AliasState state{.is_reachable = true};
    visit_block(body, state);
  }

  std::set<ArrayPair> disjoint_arguments;

 private:
  struct ArrayInfo {
    std::string name;
    std::size_t depth = 0;               ///< Nesting depth of the declaring block.
    const StmtNode* last_use = nullptr;  ///< A statement of the declaring block.
  };
  struct LoopState {
    AliasState header_state, exit_state;
  };

  void add_array(StorageId storage_id, const std::string& name, std::size_t depth = 0, const StmtNode* stmt = nullptr) {
    if (ids_.try_emplace(storage_id, arrays_.size()).second) arrays_.push_back({name, depth, stmt});
  }

  [[nodiscard]] bool is_argument(ArrayId array) const { return array < facts_.arguments.size(); }

  [[nodiscard]] std::vector<ArrayId> to_arrays(const StorageSet& storage_ids) const {
    std::vector<ArrayId> array_ids;
    for (StorageId storage_id : storage_ids) {
      if (facts_.tile_by_buffer.contains(storage_id)) storage_id = facts_.tile_by_buffer.at(storage_id).get();
      if (ids_.contains(storage_id)) array_ids.push_back(ids_.at(storage_id));
    }
    std::ranges::sort(array_ids);
    return array_ids;
  }

  static Effects get_shallow_effects(const Stmt& stmt) { return compute_effects(remove_nested_stmts(stmt)); }

  /// Records the last use of each array. Removing arrays after that keeps the state small in a long kernel.
  void find_last_uses(const Block& block, std::vector<const StmtNode*>& path) {
    for (const Stmt& stmt : block) {
      path.push_back(stmt.operator->());
      if (const Var* var = get_declared_var(stmt); var != nullptr && var->is_tile())
        add_array(var->get(), var->name(), path.size() - 1, path.back());
      if (const auto* allocate = stmt.as<Allocate>())
        add_array(allocate->buffer.get(), allocate->buffer->name, path.size() - 1, path.back());
      Effects effects = get_shallow_effects(stmt);
      effects.reads.merge(effects.writes);
      for (const ArrayId array : to_arrays(effects.reads)) arrays_[array].last_use = path[arrays_[array].depth];
      for_each_block(stmt, [&](const Block& nested_block) { find_last_uses(nested_block, path); });
      path.pop_back();
    }
  }

  [[nodiscard]] const CopiedReference* find_reference(const Expr& expr) const {
    const auto it = facts_.references.find(expr.get());
    return it != facts_.references.end() ? &it->second : nullptr;
  }

  void check_read(ArrayId array, const SourceLoc& loc, const AliasState& state) {
    for (const auto& [pair, sources] : AliasState::find_entries(state.stale_if_aliased, array)) {
      for (const ArrayId source : sources) disjoint_arguments.emplace(pair.second, source);
    }
    const auto entries = AliasState::find_entries(state.stale_writes, array);
    if (entries.empty()) return;
    const auto& [pair, write] = entries.front();
    const std::string& name = arrays_[array].name;
    const std::string& written_name = arrays_[pair.second].name;
    throw CompileError(Diagnostic{
        "stale-copy",
        make_remark(
            loc, fmt::format("in NumPy `{}` may share memory with `{}` and see a write to it, but in a kernel one is "
                             "a copy of the other; make the copy explicit with `.copy()`",
                             name, written_name)),
        {make_remark(write->loc, fmt::format("`{}` is written here", written_name))}});
  }

  void record_write(ArrayId array, const Stmt& stmt, AliasState& state) const {
    for (const ArrayId alias : state.get_aliases(array)) {
      if (is_argument(alias)) {
        throw_error(
            stmt->loc, "not-writable",
            "this write would not reach the argument `{}`: the destination is a copy of it, because it is reshaped or "
            "chosen by a run-time branch or loop; write to the argument directly, for example in each branch, or use "
            "`.copy()` if a copy is intended",
            arrays_[alias].name);
      }
      state.stale_writes.try_emplace({alias, array}, stmt.operator->());
    }
    for (ArrayId other_array = 0; is_argument(array) && is_argument(other_array); ++other_array) {
      if (other_array == array || facts_.arguments[other_array]->dtype != facts_.arguments[array]->dtype) continue;
      for (const ArrayId copy : state.get_aliases(other_array))
        state.stale_if_aliased[{copy, array}].insert(other_array);
    }
  }

  void visit_shallow(const Stmt& stmt, AliasState& state) {
    Effects effects = get_shallow_effects(stmt);
    for (const ArrayId array : to_arrays(effects.reads)) check_read(array, stmt->loc, state);
    const auto* let = stmt.as<Let>();
    const auto* assign = stmt.as<Assign>();
    const CopiedReference* source_reference = find_reference(let != nullptr      ? let->value
                                                             : assign != nullptr ? assign->value
                                                                                 : Expr());
    const bool is_rebinding = source_reference != nullptr && source_reference->is_temporary;
    if (assign != nullptr && is_rebinding) effects.declarations.swap(effects.writes);
    for (const ArrayId array : to_arrays(effects.writes)) record_write(array, stmt, state);
    for (const ArrayId array : to_arrays(effects.declarations)) {
      if (is_argument(array)) continue;
      state.remove_array(array);
      const CopiedReference* reference = let != nullptr ? find_reference(let->var) : nullptr;
      const StorageId source = is_rebinding           ? source_reference->variable.get()
                               : reference != nullptr ? reference->source
                                                      : nullptr;
      for (const ArrayId source_array : to_arrays({source})) {
        state.add_aliases(array, state.get_aliases(source_array));
        state.add_aliases(array, {source_array});
      }
    }
  }

  /// Iterates to a fixed point. The header state persists between visits, so nested loops converge in few passes.
  void visit_loop(const Stmt& stmt, AliasState& state) {
    LoopState& loop = loops_[stmt.operator->()];
    LoopState* outer_loop = std::exchange(innermost_loop_, &loop);
    loop.header_state.join_state(state);
    for (std::size_t fact_count = 0;
         std::exchange(fact_count, loop.header_state.count_facts()) != loop.header_state.count_facts();) {
      AliasState body_state = loop.header_state;
      for_each_block(stmt, [&](const Block& body) { visit_block(body, body_state); });
      loop.header_state.join_state(body_state);
    }
    innermost_loop_ = outer_loop;
    state = loop.exit_state;
    if (stmt.as<For>() != nullptr) state.join_state(loop.header_state);
  }

  void visit_block(const Block& block, AliasState& state) {
    for (const Stmt& stmt : block) {
      if (!state.is_reachable) return;
      visit_shallow(stmt, state);
      if (const auto* branch = stmt.as<If>()) {
        AliasState else_state = state;
        visit_block(branch->then_block, state);
        visit_block(branch->else_block, else_state);
        state.join_state(else_state);
      } else if (const auto* jump = stmt.as<Jump>()) {
        if (*jump != Jump::Return)
          (*jump == Jump::Break ? innermost_loop_->exit_state : innermost_loop_->header_state).join_state(state);
        state = {};
      } else if (stmt.as<For>() != nullptr || stmt.as<Loop>() != nullptr) {
        visit_loop(stmt, state);
      }
      if (const auto it = arrays_by_last_use_.find(stmt.operator->()); it != arrays_by_last_use_.end()) {
        for (const ArrayId array : it->second) state.remove_array(array);
      }
    }
  }

  const AliasFacts& facts_;
  std::vector<ArrayInfo> arrays_;  ///< The arguments come first.
  std::unordered_map<StorageId, ArrayId> ids_;
  std::unordered_map<const StmtNode*, std::vector<ArrayId>> arrays_by_last_use_;
  std::unordered_map<const StmtNode*, LoopState> loops_;
  LoopState* innermost_loop_ = nullptr;
};

}  // namespace

std::set<std::pair<std::size_t, std::size_t>> check_aliases(const Block& body, const AliasFacts& facts) {
  const bool has_copies = std::ranges::any_of(std::views::values(facts.references), &CopiedReference::source);
  return has_copies ? AliasChecker(body, facts).disjoint_arguments : std::set<ArrayPair>();
}

}  // namespace kiln::frontend
