// Recognizes matmuls that are written as loops:
//   for i: ...; for j: ...; for k: accumulator += A(i, k) * B(k, j); ...
// `accumulator` is a variable or a tensor element. A and B are arbitrary expressions.
#pragma once

#include "schedule/context.h"

namespace kiln::schedule {

/// Large enough to amortize packing B, and a multiple of the row count of every register block.
inline constexpr std::int64_t max_matmul_block_rows = 192;

struct MatmulNest {
  std::size_t column_loop_position;  ///< The index of the loop over j in the body of the loop over i.
  std::size_t depth_loop_position;   ///< The index of the loop over k in the body of the loop over j.
  ir::For column_loop, depth_loop;
  ir::Expr a, b;
  ir::Expr key;        ///< If set, B depends on i, but only through this integer expression.
  bool needs_fission;  ///< Set if A reads a value that the iteration computes before the loop over j.
};

std::optional<MatmulNest> find_matmul_nest(const ir::For& row_loop);

/// Replaces each matmul nest in `row_loop` by one `Matmul` before the loop. Rows are processed in blocks, so that the
/// producer of A and the consumer of the result find them in cache. The first nest must have no key.
ir::Block raise_matmuls(Context& context, const ir::Stmt& row_loop);

/// Returns the nest with its accumulation loops innermost, or nullopt if they already are or that would be illegal.
std::optional<ir::Block> sink_accumulation_loops(Context& context, const ir::Stmt& loop);

}  // namespace kiln::schedule
