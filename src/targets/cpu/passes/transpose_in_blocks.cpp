// If a nest reads along one axis and writes along another, transposes its input in registers, one block at a time.
//   for i: for j in lanes: y[i, j] = f(x[j, i])
//   =>   for each block: t = transpose(that block of x); for i: for j in lanes: y[i, j] = f(t[i, j])
// A block that is partly masked off is read lane by lane.
#include "targets/cpu/passes/transpose_in_blocks.h"

#include <algorithm>

#include "analysis/accesses.h"
#include "analysis/linear.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/replace_exprs.h"
#include "schedule/context.h"
#include "schedule/loops.h"
#include "support/diagnostic.h"

namespace kiln::cpu {
namespace {

using namespace ir;

constexpr std::int64_t block_side_bytes = 256;
constexpr std::int64_t max_block_side = 128;
constexpr std::int64_t min_block_side = 8;
constexpr std::size_t max_transposed_loads = 4;

/// Returns the loops of `stmt` if it is a perfect nest of independent loops whose innermost is a vector loop of
/// definitions and stores. Otherwise returns no loops.
std::vector<For> match_elementwise_nest(const Stmt& stmt) {
  std::vector<For> loops;
  const Effects body_effects = compute_effects(stmt);
  for (const For* loop = stmt.as<For>(); loop != nullptr;
       loop = loop->body.size() == 1 ? loop->body[0].as<For>() : nullptr) {
    if (loop->kind != LoopKind::Independent || !is_int(loop->begin, 0) || !is_int(loop->step, 1) ||
        body_effects.may_affect(loop->end) || reads_memory(loop->end))
      return {};
    loops.push_back(*loop);
  }
  const auto is_definition_or_store = [](const Stmt& body_stmt) {
    return body_stmt.as<Let>() != nullptr || body_stmt.as<Store>() != nullptr;
  };
  return loops.size() > 1 && loops.back().is_vectorized &&
                 std::ranges::all_of(loops.back().body, is_definition_or_store)
             ? loops
             : std::vector<For>();
}

class BlockTransposer final : public schedule::Walker {
 public:
  BlockTransposer(const Function& function, bool exceeds_caches) : Walker(function), exceeds_caches_(exceeds_caches) {}

 private:
  void transform_stmt(const Stmt& stmt, Block& out) override {
    loc_ = stmt->loc;
    const auto blocked_nest =
        stmt.as<For>() != nullptr ? try_transpose_nest(match_elementwise_nest(stmt)) : std::nullopt;
    const bool is_vector = stmt.as<For>() != nullptr && stmt.as<For>()->is_vectorized;
    append_block(out, blocked_nest ? *blocked_nest : Block{is_vector ? stmt : visit_children(stmt)});
  }

  [[nodiscard]] bool is_contiguous_along(const Access& access, const For& loop) const {
    const auto contiguous_axis =
        access.buffer->base ? std::nullopt : context.get_contiguous_axis(access.buffer, access.indices.size());
    for (int axis = 0; axis < std::ssize(access.indices); ++axis) {
      if (!is_int(analysis::compute_stride(access.indices[axis], loop.index), axis == contiguous_axis ? 1 : 0))
        return false;
    }
    return contiguous_axis && ranges.find_constant_upper_bound(loop.end).value_or(min_block_side) >= min_block_side;
  }

  /// Returns whether `access` is contiguous along `row_loop`, linear in both loops, and masked only by comparisons of
  /// values that are non-decreasing in both.
  [[nodiscard]] bool is_transposed_access(const Access& access, const For& row_loop, const For& column_loop) const {
    const auto is_linear = [&](const Expr& expr) {
      return as_int(analysis::compute_stride(expr, row_loop.index)) &&
             as_int(analysis::compute_stride(expr, column_loop.index));
    };
    const auto is_convex = [&](const Expr& condition) {
      const Apply* comparison =
          as_op(condition, Op::Lt) != nullptr ? as_op(condition, Op::Lt) : as_op(condition, Op::Le);
      const auto is_non_decreasing = [&](const Expr& operand) {
        return operand.dtype() == DType::Int64 &&
               std::ranges::all_of(std::array{&row_loop, &column_loop}, [&](const For* loop) {
                 const Expr stride = analysis::compute_stride(operand, loop->index);
                 return is_int(stride, 0) || is_int(stride, 1);
               });
      };
      return comparison != nullptr && std::ranges::all_of(comparison->operands, is_non_decreasing);
    };
    return is_contiguous_along(access, row_loop) &&
           uses_var(make_expr(Address{make_unchecked_access(access.buffer, access.indices)}), column_loop.index) &&
           std::ranges::all_of(access.indices, is_linear) &&
           (!access.mask || std::ranges::all_of(split_conjunction(access.mask), is_convex));
  }

  std::optional<Block> try_transpose_nest(std::vector<For> loops) {
    if (loops.empty()) return std::nullopt;
    const Block body = loops.back().body;
    const Effects body_effects = compute_effects(body);
    for (std::size_t column_level = 0; column_level < loops.size(); ++column_level) {
      const auto is_written_along = [&](const Stmt& stmt) {
        return stmt.as<Store>() == nullptr || is_contiguous_along(stmt.as<Store>()->destination, loops[column_level]);
      };
      for (std::size_t row_level = 0; row_level < loops.size() && std::ranges::all_of(body, is_written_along);
           ++row_level) {
        ExprReplacer loads;
        walk_exprs(body, [&](const Expr& expr) {
          const auto* load = expr.as<Load>();
          if (row_level != column_level && load != nullptr && !body_effects.may_affect(expr) &&
              is_transposed_access(load->source, loops[row_level], loops[column_level]))
            loads.replacements[expr];
        });
        if (loads.replacements.empty() || loads.replacements.size() > max_transposed_loads) continue;
        Block nest = build_blocked_nest(loops[row_level], loops[column_level], body, loads);
        for (std::size_t i = loops.size(); i-- > 0;) {
          if (i != row_level && i != column_level)
            nest = {make_stmt(make_range_loop(loops[i].index, loops[i].end, nest, LoopKind::Independent))};
        }
        return nest;
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] Stmt make_stmt(StmtKind kind) const { return {std::move(kind), loc_}; }

  Block build_blocked_nest(const For& row_loop, const For& column_loop, const Block& body, ExprReplacer& loads) const {
    std::int64_t block_side = max_block_side;
    for (const auto& [source, staged_load] : loads.replacements)
      block_side = std::min(block_side, block_side_bytes / get_dtype_size(source.dtype()));
    const Var block("block", DType::Int64);
    const Var first_row("first_row", DType::Int64);
    const Var first_column("first_column", DType::Int64);
    const Var i("i", DType::Int64);
    const Var j("j", DType::Int64);
    const auto count_blocks = [&](const For& loop) { return ceildiv(max(loop.end, index(0)), index(block_side)); };
    const Expr height = min(row_loop.end - first_row, index(block_side));
    const Expr width = min(column_loop.end - first_column, index(block_side));
    const auto make_index_substitution = [&](const Expr& row, const Expr& column) {
      Rewriter substitution;
      substitution.add_replacement(row_loop.index, first_row + row);
      substitution.add_replacement(column_loop.index, first_column + column);
      return substitution;
    };
    const auto make_block_loops = [&](const Block& inner_body) {
      For vector_loop =
          make_range_loop(j, width, make_index_substitution(i, j).visit_block(inner_body), LoopKind::Independent);
      vector_loop.is_vectorized = true;
      return schedule::clone_block(
          {make_stmt(make_range_loop(i, height, {make_stmt(std::move(vector_loop))}, LoopKind::Serial))}, "");
    };

    Block block_body{make_stmt(Let{first_row, block / count_blocks(column_loop) * index(block_side)}),
                     make_stmt(Let{first_column, block % count_blocks(column_loop) * index(block_side)})};
    for (auto& [source, staged_load] : loads.replacements) {
      const Access& source_access = source.as<Load>()->source;
      const Buffer staging_buffer = make_buffer(source_access.buffer->name + "_block", source.dtype());
      const auto get_source_address = [&](int column) {
        return make_index_substitution(index(0), index(column))
            .visit_expr(make_expr(Address{make_unchecked_access(source_access.buffer, source_access.indices)}));
      };
      staged_load = load(staging_buffer, {i * index(block_side) + j});
      block_body.push_back(make_stmt(Allocate{staging_buffer, {index(block_side * block_side)}, false}));
      const Stmt transpose_call =
          make_stmt(Evaluate{call(Intrinsic::Transpose, {exceeds_caches_},
                                  {make_expr(Address{make_unchecked_access(staging_buffer, {index(0)}), true}),
                                   index(block_side), get_source_address(0), get_source_address(1), height, width})});
      Expr is_inside = boolean(true);
      for (const Expr& condition : source_access.mask ? split_conjunction(source_access.mask) : std::vector<Expr>()) {
        const Apply& comparison = *condition.as<Apply>();
        const auto get_minimum = [&](int operand_index) {
          return make_index_substitution(index(0), index(0)).visit_expr(comparison.operands[operand_index]);
        };
        const auto get_maximum = [&](int operand_index) {
          return make_index_substitution(height - index(1), width - index(1))
              .visit_expr(comparison.operands[operand_index]);
        };
        // The last two comparisons are false if an operand overflows.
        is_inside = is_inside & apply(comparison.op, {get_maximum(0), get_minimum(1)}) &
                    (get_minimum(0) <= get_maximum(0)) & (get_minimum(1) <= get_maximum(1));
      }
      block_body.push_back(
          source_access.mask
              ? make_stmt(If{is_inside,
                             {transpose_call},
                             make_block_loops({make_stmt(Store{staged_load.as<Load>()->source, source})})})
              : transpose_call);
    }
    append_block(block_body, make_block_loops(loads.visit_block(body)));
    return {make_stmt(
        make_range_loop(block, count_blocks(row_loop) * count_blocks(column_loop), block_body, LoopKind::Independent))};
  }

  bool exceeds_caches_;
  SourceLoc loc_;
};

}  // namespace

Block transpose_in_blocks(const Function& function, bool exceeds_caches) {
  return BlockTransposer(function, exceeds_caches).rewrite_function();
}

}  // namespace kiln::cpu
