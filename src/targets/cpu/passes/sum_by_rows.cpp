// Rewrites a reduction along the columns of a large matrix to read a few rows at a time, which is sequential in memory.
//   for j in lanes: t = 0; (for k: t += x[k, j]); y[j] = t
//   =>   for chunk: for first in its rows, by 8: for j in lanes: partial[chunk, j] += x[first, j] + ... + x[first + 7,
//   j]
//        for j in lanes: t = sum(partial[:, j]); (for k in the remaining rows: t += x[k, j]); y[j] = t
// Skips a matrix that an outer loop reads again, since its columns should stay in cache between those reads.
#include "targets/cpu/passes/sum_by_rows.h"

#include <algorithm>

#include "analysis/accesses.h"
#include "analysis/linear.h"
#include "analysis/updates.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "passes/block_sums.h"
#include "schedule/context.h"
#include "schedule/loops.h"

namespace kiln::cpu {
namespace {

using namespace ir;
using schedule::as_loop;

constexpr std::int64_t rows_per_block = 8;
/// The hardware prefetcher can track fewer rows than this.
constexpr std::int64_t min_blocked_rows = 32;
/// A row of this many partial results stays in the L1 cache.
constexpr std::int64_t column_strip_length = 4096;
/// A tile with at most this many elements is assumed to be in cache.
constexpr std::int64_t max_cached_tile_elements = 16384;

/// A vector loop that declares some accumulators, has one inner loop that only updates them, and then uses them.
struct ColumnSums {
  For column_loop;
  Block declarations;
  For row_loop;
  std::vector<std::pair<Var, Op>> accumulators;
};

std::optional<ColumnSums> as_column_sums(const For& column_loop) {
  const auto inner_loop =
      std::ranges::find_if(column_loop.body, [](const Stmt& stmt) { return stmt.as<Let>() == nullptr; });
  if (!column_loop.is_vectorized || column_loop.kind != LoopKind::Independent || inner_loop == column_loop.body.end() ||
      inner_loop->as<For>() == nullptr)
    return std::nullopt;
  ColumnSums sums{column_loop, Block(column_loop.body.begin(), inner_loop), as_loop(*inner_loop)};
  const Effects nest_effects = compute_effects(Stmt(column_loop));
  const Effects inner_effects = compute_effects(*inner_loop);
  const auto is_invariant = [&](const Expr& bound) { return !nest_effects.may_affect(bound) && !reads_memory(bound); };
  if (contains<For>(Block(inner_loop + 1, column_loop.body.end())) || !is_int(sums.row_loop.step, 1) ||
      !is_int(column_loop.begin, 0) || !is_invariant(column_loop.end) || !is_invariant(sums.row_loop.begin) ||
      !is_invariant(sums.row_loop.end))
    return std::nullopt;
  for (const Stmt& stmt : sums.row_loop.body) {
    const auto update = stmt.as<Assign>() != nullptr ? analysis::match_update(stmt) : std::nullopt;
    const Expr operand = update ? update->operand : stmt.as<Let>() != nullptr ? stmt.as<Let>()->value : Expr();
    if (!operand || reads_any(operand, inner_effects.writes)) return std::nullopt;
    if (update) sums.accumulators.emplace_back(stmt.as<Assign>()->var, update->op);
  }
  const StorageSet declared_variables = compute_effects(sums.declarations).declarations;
  const auto is_declared_here = [&](StorageId accumulator) { return declared_variables.contains(accumulator); };
  if (sums.accumulators.size() != inner_effects.writes.size() ||
      !std::ranges::all_of(inner_effects.writes, is_declared_here))
    return std::nullopt;
  return sums;
}

class ColumnSumRewriter final : public schedule::Walker {
 public:
  ColumnSumRewriter(const Function& function, int thread_count) : Walker(function), thread_count_(thread_count) {}

 private:
  void transform_stmt(const Stmt& stmt, Block& out) override {
    const auto* loop = stmt.as<For>();
    const auto sums = loop != nullptr ? as_column_sums(*loop) : std::nullopt;
    loc_ = stmt->loc;
    if (sums && should_read_by_rows(*sums)) return emit_blocked_sums(*sums, out);
    out.push_back(loop != nullptr && loop->is_vectorized ? stmt : visit_children(stmt));
  }

  [[nodiscard]] bool should_read_by_rows(const ColumnSums& sums) const {
    const auto max_row_count = ranges.find_constant_upper_bound(sums.row_loop.end - sums.row_loop.begin);
    const auto max_column_count = ranges.find_constant_upper_bound(sums.column_loop.end);
    if (max_row_count && (*max_row_count < min_blocked_rows ||
                          (max_column_count && *max_column_count <= max_cached_tile_elements / *max_row_count)))
      return false;
    bool has_row_major_access = false;
    analysis::for_each_access(sums.row_loop.body, [&](const Access& access, bool) {
      const Expr element = make_expr(Load{access, {}});
      const auto axis = context.get_contiguous_axis(access.buffer, access.indices.size());
      const auto uses_loop_index = [&](const For* loop) { return uses_var(element, loop->index); };
      has_row_major_access |= axis &&
                              is_int(analysis::compute_stride(access.indices[*axis], sums.column_loop.index), 1) &&
                              uses_loop_index(&sums.row_loop) && std::ranges::all_of(context.loops, uses_loop_index);
    });
    return has_row_major_access;
  }

  [[nodiscard]] Stmt make_stmt(StmtKind kind) const { return {std::move(kind), loc_}; }

  Expr bind_index(const char* name, const Expr& value, Block& out) const {
    const Var var(name, DType::Int64);
    out.push_back(make_stmt(Let{var, value}));
    return var;
  }

  void emit_blocked_sums(const ColumnSums& sums, Block& out) const {
    const auto& [column_loop, declarations, row_loop, accumulators] = sums;
    const Expr row_count = max(row_loop.end - row_loop.begin, index(0));
    // Each chunk is one block of a blocked sum.
    const Expr available_threads = index(context.loops.empty() ? thread_count_ : 1);
    const Expr chunks_per_thread = ceildiv(row_count, available_threads * index(passes::max_summands * rows_per_block));
    const Expr chunk_count =
        bind_index("chunk_count", min(row_count / index(min_blocked_rows), available_threads * chunks_per_thread), out);
    const Expr block_count =
        bind_index("block_count", select(index(0) < chunk_count, row_count / index(rows_per_block), index(0)), out);
    const Expr strip_count =
        bind_index("strip_count", ceildiv(max(column_loop.end, index(0)), index(column_strip_length)), out);

    const Var task("task", DType::Int64);
    const Var block("block", DType::Int64);
    const Var column("column", DType::Int64);
    const Var combined_chunk("chunk", DType::Int64);
    Block task_body;
    const Expr chunk = bind_index("chunk", task / strip_count, task_body);
    const Expr first_column = bind_index("first_column", task % strip_count * index(column_strip_length), task_body);
    const Expr width = bind_index("width", min(column_loop.end - first_column, index(column_strip_length)), task_body);

    Block init_stmts;
    Block accumulate_stmts = declarations;
    Block store_stmts;
    Block combine_stmts;
    for (const auto& [accumulator, op] : accumulators) {
      const Buffer partial_results = make_buffer(accumulator.name() + "_partials", accumulator.dtype());
      const Access partial_element = make_unchecked_access(partial_results, {chunk, column_loop.index});
      out.push_back(make_stmt(Allocate{partial_results, {chunk_count, max(column_loop.end, index(0))}, false}));
      init_stmts.push_back(make_stmt(Store{partial_element, get_exact_identity_element(op, accumulator.dtype())}));
      accumulate_stmts.push_back(make_stmt(Assign{accumulator, get_exact_identity_element(op, accumulator.dtype())}));
      store_stmts.push_back(
          make_stmt(Store{partial_element, apply(op, {make_expr(Load{partial_element, {}}), accumulator})}));
      combine_stmts.push_back(make_stmt(
          Assign{accumulator, apply(op, {accumulator, load(partial_results, {combined_chunk, column_loop.index})})}));
    }
    for (std::int64_t row = 0; row < rows_per_block; ++row)
      append_block(accumulate_stmts, substitute_var(row_loop.body, row_loop.index,
                                                    row_loop.begin + block * index(rows_per_block) + index(row)));
    append_block(accumulate_stmts, store_stmts);
    const auto make_column_loop = [&](const Block& body) {
      For loop = make_range_loop(column, width, substitute_var(body, column_loop.index, first_column + column),
                                 LoopKind::Independent);
      loop.is_vectorized = true;
      return schedule::clone_block({make_stmt(std::move(loop))}, "");
    };
    append_block(task_body, make_column_loop(init_stmts));
    task_body.push_back(
        make_stmt(For{block, chunk * block_count / chunk_count, (chunk + index(1)) * block_count / chunk_count,
                      index(1), make_column_loop(accumulate_stmts)}));
    out.push_back(make_stmt(make_range_loop(task, chunk_count * strip_count, task_body, LoopKind::Independent)));

    For final_loop = column_loop;
    For remainder_loop = row_loop;
    remainder_loop.begin = row_loop.begin + block_count * index(rows_per_block);
    final_loop.body[declarations.size()] = make_stmt(std::move(remainder_loop));
    final_loop.body.insert(final_loop.body.begin() + std::ssize(declarations),
                           make_stmt(make_range_loop(combined_chunk, chunk_count, combine_stmts, LoopKind::Reduction)));
    out.push_back(make_stmt(std::move(final_loop)));
  }

  int thread_count_;
  SourceLoc loc_;
};

}  // namespace

Block sum_by_rows(const Function& function, int thread_count) {
  return ColumnSumRewriter(function, thread_count).rewrite_function();
}

}  // namespace kiln::cpu
