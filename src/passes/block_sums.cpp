// Keeps the rounding error of a float32 reduction independent of its length.
//   for i: total += x[i]   =>   carry = 0; (for i: total += x[i]; every 64th time: flush); total += carry
// A flush is Dekker's error-free addition (Fast2Sum), so errors arise only within a block. The loop structure is
// unchanged, and the only overhead in a short loop is a branch that is not taken.
#include "passes/block_sums.h"

#include <bit>
#include <cmath>

#include "analysis/updates.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// Half of `max_summands`, because a summand may itself be the sum of a vector loop.
constexpr std::int64_t block_length = max_summands / 2;

Stmt make_write(const Expr& target, const Expr& value, const SourceLoc& loc) {
  if (const auto* load = target.as<Load>()) return {Store{load->source, value}, loc};
  Assign assign{.value = value};
  static_cast<Expr&>(assign.var) = target;
  return {std::move(assign), loc};
}

/// Returns the float32 variables that `body` adds to and does not otherwise use.
std::vector<Var> find_sums(const Block& body) {
  std::vector<Var> sums = find_assigned_outer_vars(body);
  std::erase_if(sums, [](const Var& var) { return var.dtype() != DType::Float32; });
  if (sums.empty()) return sums;
  std::unordered_map<StorageId, int> other_use_counts;
  walk_exprs(body, [&](const Expr& expr) { other_use_counts[expr.get()] += expr.as<Variable>() != nullptr; });
  walk_preorder(body, [&](const Stmt& stmt) {
    if (stmt.as<Assign>() == nullptr) return;
    const auto update = analysis::match_update(stmt);
    other_use_counts[stmt.as<Assign>()->var.get()] += update && update->op == Op::Add ? -1 : 1;
  });
  std::erase_if(sums, [&](const Var& var) { return other_use_counts[var.get()] != 0; });
  return sums;
}

class SumBlocker {
 public:
  explicit SumBlocker(bool skips_vector_loops) : skips_vector_loops_(skips_vector_loops) {}

  Block rewrite_block(const Block& block) {
    Block out;
    for (const Stmt& stmt : block) {
      const auto* loop = stmt.as<For>();
      if (loop != nullptr && loop->is_vectorized && skips_vector_loops_) {
        // Each vector lane holds a part of these sums, so statements inside the loop must not read them.
        const std::vector<Var> lane_sums = find_assigned_outer_vars(loop->body);
        for (const Var& sum : lane_sums) lane_sums_.insert(sum.get());
        out.push_back(rewrite_children(stmt));
        for (const Var& sum : lane_sums) lane_sums_.erase(sum.get());
      } else if (loop != nullptr && loop->kind == LoopKind::Reduction) {
        rewrite_reduction(*loop, stmt->loc, out);
      } else {
        out.push_back(rewrite_children(stmt));
      }
    }
    return out;
  }

 private:
  struct OpenSum {
    Var carry;
    bool has_flush = false;
    std::int64_t summand_count = 1;  ///< The maximum summand count of the partial sum after the last rewritten loop.
  };

  Stmt rewrite_children(const Stmt& stmt) {
    return map_blocks(stmt, [&](const Block& child_block) { return rewrite_block(child_block); });
  }

  void rewrite_reduction(For loop, const SourceLoc& loc, Block& out) {
    std::vector<Var> sums = find_sums(loop.body);
    std::erase_if(sums, [&](const Var& sum) { return lane_sums_.contains(sum.get()); });
    std::vector<Var> new_sums;
    for (const Var& sum : sums) {
      const auto [entry, is_new] = open_sums_.try_emplace(sum.get(), OpenSum{Var(sum.name() + "_carry", sum.dtype())});
      entry->second.summand_count = 1;
      if (is_new) new_sums.push_back(sum);
    }
    loop.body = rewrite_block(loop.body);
    for (const Var& sum : sums) add_flush(loop, sum, loc);

    Block epilogue;
    for (const Var& sum : new_sums) {
      const OpenSum open_sum = open_sums_.extract(sum.get()).mapped();
      if (!open_sum.has_flush) continue;
      out.emplace_back(Let{open_sum.carry, get_exact_identity_element(Op::Add, sum.dtype())}, loc);
      epilogue.emplace_back(Assign{sum, sum + open_sum.carry}, loc);
    }
    out.emplace_back(std::move(loop), loc);
    append_block(out, epilogue);
  }

  void add_flush(For& loop, const Var& sum, const SourceLoc& loc) {
    OpenSum& open_sum = open_sums_.at(sum.get());
    const auto max_trip_count = block_length / open_sum.summand_count;
    if (const auto iteration_count = as_int(compute_trip_count(loop.begin, loop.end, loop.step));
        iteration_count && *iteration_count <= max_trip_count) {
      open_sum.summand_count *= std::max<std::int64_t>(*iteration_count, 1);
      return;
    }
    const Block flush = flush_partial_sum(open_sum.carry, sum, loc);
    const Expr last_trip = index(static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(max_trip_count)) - 1);
    const bool is_periodic = is_int(loop.step, 1) && max_trip_count > 1;
    append_block(loop.body,
                 is_periodic ? Block{Stmt(If{equal(loop.index & last_trip, last_trip), flush, {}}, loc)} : flush);
    open_sum.has_flush = true;
    open_sum.summand_count = block_length;
  }

  bool skips_vector_loops_;
  StorageSet lane_sums_;
  std::unordered_map<StorageId, OpenSum> open_sums_;
};

}  // namespace

Block flush_partial_sum(const Expr& carry, const Expr& partial_sum, const SourceLoc& loc) {
  const Var sum("flushed_sum", carry.dtype(), carry.shape());
  const Expr is_finite = apply(Op::Abs, {sum}) < constant(sum.dtype(), HUGE_VAL);
  return {Stmt(Let{sum, carry + partial_sum}, loc),
          make_write(partial_sum, select(is_finite, (carry - sum) + partial_sum, constant(sum.dtype(), 0)), loc),
          make_write(carry, sum, loc)};
}

Block block_sums(const Function& function, bool skips_vector_loops) {
  return SumBlocker(skips_vector_loops).rewrite_block(function.body);
}

}  // namespace kiln::passes
