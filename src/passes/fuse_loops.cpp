// Fuses adjacent independent loops of equal extent, outermost first.
//   for i: A(i)
//   for i: B(i)   =>   for i: A(i); B(i)
// Fusion is legal when every buffer that one loop writes and the other accesses has an axis that both index by the same
// function of `i`, so that iteration i of B depends on iteration i of A alone.
//
// If B uses the result of a reduction over a short row in A, processing one row at a time would stall on each
// reduction. Such loops are fused in strips, so that several rows are in flight:
//   for first in range(0, n, rows): (for r: A(first + r)); (for r: B(first + r))
#include "passes/fuse_loops.h"

#include <algorithm>
#include <unordered_map>

#include <span>
#include "analysis/accesses.h"
#include "analysis/equal_extents.h"
#include "analysis/linear.h"
#include "analysis/work.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace kiln::passes {
namespace {

using namespace ir;

constexpr std::int64_t max_strip_elements = 2048;
constexpr std::int64_t max_strip_rows = 8;
/// The maximum instruction count of a fused body. Larger bodies gain nothing and make compile time superlinear.
constexpr int max_fused_body_cost = 1500;

struct FusionFacts {
  const StorageSet& written_storage;
  analysis::EqualExtents extents;
};

Block fuse_block(const Block& block, FusionFacts facts);

const For* as_fusable(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  const bool is_parallel =
      loop != nullptr && (loop->kind == LoopKind::Independent || loop->kind == LoopKind::Reduction);
  return is_parallel && loop->role == LoopRole::None && loop->binding == Binding::None && is_int(loop->begin, 0) &&
                 is_int(loop->step, 1)
             ? loop
             : nullptr;
}

bool has_loop(const Block& block) { return contains<For>(block) || contains<Loop>(block); }

/// Returns the maximum extent of the loops in `body`, or null if it cannot be evaluated outside the enclosing loop.
Expr find_row_length(const Block& body, const Effects& body_effects) {
  Expr max_extent = index(1);
  bool is_known = true;
  walk_preorder(body, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr) return;
    is_known &= loop->is_vectorized && !has_intersection(compute_effects(loop->end).reads, body_effects.declarations);
    if (!contains(max_extent, [&](const Expr& subexpr) { return are_identical(subexpr, loop->end); }))
      max_extent = max(max_extent, loop->end);
  });
  return is_known ? max_extent : Expr();
}

/// A sequence of loops to be fused. All of them use the index variable of the first.
class FusionGroup {
 public:
  explicit FusionGroup(const FusionFacts& facts) : facts_(&facts) {}

  [[nodiscard]] bool conflicts_with(const Stmt& stmt) const { return may_conflict(effects_, compute_effects(stmt)); }

  bool try_add_loop(const Stmt& stmt, For loop) {
    if (!stages_.empty()) {
      if (!are_identical(facts_->extents.get_representative(loop.end),
                         facts_->extents.get_representative(stages_[0].end)) ||
          cost_ > max_fused_body_cost || !preserves_vectorization(loop))
        return false;
      loop.body = substitute_var(loop.body, loop.index, stages_[0].index);
      loop.index = stages_[0].index;
    }
    const Effects effects = compute_effects(Stmt(loop));
    if (!stages_.empty() && !has_only_same_iteration_dependences(loop, effects)) return false;
    analysis::for_each_access(
        loop.body, [&](const Access& access, bool) { accesses_[get_root_buffer(access.buffer)].push_back(access); });
    effects_.add_effects(Stmt(loop));
    cost_ += analysis::estimate_instruction_count(loop.body);
    if (stages_.empty()) loc_ = stmt->loc;
    add_to_stage(loop, effects);
    return true;
  }

  void emit_group(Block& out) {
    if (stages_.size() > 1) merge_stages(out);
    for (For& stage : stages_) emit_loop(std::move(stage), out);
    *this = FusionGroup(*facts_);
  }

 private:
  void emit_loop(For loop, Block& out) const {
    loop.end = facts_->extents.get_representative(loop.end);
    loop.body = fuse_block(loop.body, *facts_);
    out.emplace_back(std::move(loop), loc_);
  }

  static void append_loop(For& target, const For& loop) {
    append_block(target.body, loop.body);
    target.is_vectorized &= loop.is_vectorized;
    if (loop.kind == LoopKind::Reduction) target.kind = loop.kind;
  }

  /// Returns whether fusing `loop` preserves vectorization. A vector loop is fused with a scalar loop only if it has no
  /// inner loops and the scalar loop has some, since it can then remain a vector loop in each strip.
  [[nodiscard]] bool preserves_vectorization(const For& loop) const {
    return std::ranges::all_of(stages_, [&](const For& stage) {
      return stage.is_vectorized == loop.is_vectorized ||
             (has_loop(stage.body) != stage.is_vectorized && has_loop(loop.body) != loop.is_vectorized);
    });
  }

  [[nodiscard]] bool has_only_same_iteration_dependences(const For& loop, const Effects& effects) const {
    StorageSet conflicting_storage;
    std::ranges::copy_if(effects.writes, std::inserter(conflicting_storage, conflicting_storage.end()),
                         [&](StorageId storage_id) { return effects_.may_access(storage_id); });
    std::ranges::copy_if(effects.reads, std::inserter(conflicting_storage, conflicting_storage.end()),
                         [&](StorageId storage_id) { return effects_.writes.contains(storage_id); });
    return std::ranges::all_of(conflicting_storage, [&](StorageId storage_id) {
      const auto it = accesses_.find(storage_id);
      if (it == accesses_.end()) return false;
      std::vector<Access> storage_accesses = it->second;
      analysis::for_each_access(loop.body, [&](const Access& access, bool) {
        if (get_root_buffer(access.buffer) == storage_id) storage_accesses.push_back(access);
      });
      for (std::size_t axis = 0; axis < storage_accesses[0].indices.size(); ++axis) {
        const Expr& subscript = storage_accesses[0].indices[axis];
        const auto has_same_subscript = [&](const Access& other) {
          return other.buffer == storage_accesses[0].buffer && are_identical(other.indices[axis], subscript);
        };
        if (std::ranges::all_of(storage_accesses, has_same_subscript) &&
            is_distinct_per_iteration(subscript, loop.index, effects))
          return true;
      }
      return false;
    });
  }

  [[nodiscard]] bool is_distinct_per_iteration(const Expr& subscript, const Expr& loop_index,
                                               const Effects& effects) const {
    StorageSet other_reads = compute_effects(subscript).reads;
    other_reads.erase(loop_index.get());
    const bool is_varying =
        has_intersection(other_reads, effects.declarations) || has_intersection(other_reads, effects_.declarations) ||
        has_intersection(other_reads, effects.writes) || has_intersection(other_reads, effects_.writes);
    return !is_varying && as_int(analysis::compute_stride(subscript, loop_index)).value_or(0) != 0;
  }

  void add_to_stage(const For& loop, const Effects& effects) {
    if (stages_.empty() || loop.is_vectorized != stages_.back().is_vectorized ||
        (!loop.is_vectorized && has_intersection(effects.reads, row_results_))) {
      row_results_.clear();
      stages_.push_back(loop);
    } else {
      append_loop(stages_.back(), loop);
    }
    for (const Stmt& stmt : loop.body) {
      if (const auto* store = stmt.as<Store>()) row_results_.insert(get_root_buffer(store->destination.buffer));
    }
  }

  /// Fuses the stages, in strips if that is profitable. Afterwards `stages_` holds the loops still to be emitted.
  void merge_stages(Block& out) {
    For fused_loop = stages_[0];
    for (const For& stage : std::span(stages_).subspan(1)) append_loop(fused_loop, stage);
    const Expr length = find_row_length(fused_loop.body, effects_);
    Expr strip_rows = length ? max(min(index(max_strip_elements) / length, index(max_strip_rows)), index(1)) : index(1);
    if (is_int(strip_rows, 1) || !has_loop(fused_loop.body)) {
      stages_ = {std::move(fused_loop)};
      return;
    }
    // Balance the strips, since a last strip of one or two rows would stall on its reductions.
    if (as_int(fused_loop.end) && as_int(strip_rows))
      strip_rows = ceildiv(fused_loop.end, max(fused_loop.end / strip_rows, index(1)));
    if (as_int(fused_loop.end) && as_int(strip_rows) >= as_int(fused_loop.end)) {
      for (For& stage : stages_) rebase_index(stage, index(0));
      return;
    }
    if (!as_int(strip_rows)) {
      const Var strip_rows_var("strip_rows", DType::Int64);
      out.emplace_back(Let{strip_rows_var, strip_rows}, loc_);
      strip_rows = strip_rows_var;
    }
    For strip_loop{Var("first", DType::Int64), index(0), fused_loop.end, strip_rows, {}, fused_loop.kind};
    for (For& stage : stages_) {
      rebase_index(stage, strip_loop.index);
      stage.end = min(strip_rows, fused_loop.end - strip_loop.index);
      emit_loop(std::move(stage), strip_loop.body);
    }
    stages_.clear();
    out.emplace_back(std::move(strip_loop), loc_);
  }

  static void rebase_index(For& loop, const Expr& base) {
    const Var row(loop.index.name(), DType::Int64);
    loop.body = substitute_var(loop.body, loop.index, base + row);
    loop.index = row;
  }

  const FusionFacts* facts_;
  std::vector<For> stages_;
  StorageSet row_results_;  ///< The buffers that the last stage stores to once per iteration, outside inner loops.
  Effects effects_;
  std::unordered_map<StorageId, std::vector<Access>> accesses_;
  int cost_ = 0;
  SourceLoc loc_;
};

Block fuse_block(const Block& block, FusionFacts facts) {
  Block out;
  FusionGroup group(facts);
  for (const Stmt& stmt : block) {
    if (const For* loop = as_fusable(stmt)) {
      if (group.try_add_loop(stmt, *loop)) continue;
      group.emit_group(out);
      group.try_add_loop(stmt, *loop);
      continue;
    }
    // A declaration or assertion that does not conflict with the group is moved before it.
    const bool is_movable = stmt.as<Let>() != nullptr || stmt.as<Allocate>() != nullptr || stmt.as<Assert>() != nullptr;
    if (!is_movable || group.conflicts_with(stmt)) group.emit_group(out);
    if (const auto* assertion = stmt.as<Assert>())
      facts.extents.add_equalities(assertion->condition, [&](const Expr& condition) {
        return !reads_memory(condition) && !reads_any(condition, facts.written_storage);
      });
    out.push_back(map_blocks(stmt, [&](const Block& child_block) { return fuse_block(child_block, facts); }));
  }
  group.emit_group(out);
  return out;
}

}  // namespace

Block fuse_loops(const Function& function) {
  return fuse_block(function.body, {compute_effects(function.body).writes});
}

}  // namespace kiln::passes
