// Writes an output that is too large for the caches with non-temporal stores, which avoids reading each line first.
//   for j in [0, n): y[j] = f(j)   =>   h = elements before y's next cache line
//                                       for j in [0, h): y[j] = f(j)
//                                       for j in [h, n): y[j] = f(j), streaming
// Skips short rows, whose partial lines would dominate, and arguments that the kernel also reads.
#include "targets/cpu/passes/stream_stores.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "targets/cpu/passes/streams.h"

namespace kiln::cpu {
namespace {

using namespace ir;

constexpr std::int64_t min_streamed_row_bytes = 1024;

/// Clears the `padded` flag, since neither part of a split loop covers a whole row.
struct PaddingFlagClearer final : Rewriter {
  void visit_access(Access& access) override { access.is_padded = false; }
};

struct StreamingStoreRewriter final : Rewriter {
  const Function& function;
  Effects effects = compute_effects(function.body);

  explicit StreamingStoreRewriter(const Function& input_function) : function(input_function) {}

  void visit_stmt(const Stmt& stmt, Block& out) override {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || !loop->is_vectorized) {
      out.push_back(map_blocks(stmt, [&](const Block& child_block) { return visit_block(child_block); }));
      return;
    }
    for (const AccessStream& stream : find_access_streams(*loop, function)) {
      const Expr min_row_length = index(min_streamed_row_bytes / get_dtype_size(stream.buffer->dtype));
      if (!stream.is_write || effects.reads.contains(stream.buffer.get()) ||
          is_int(loop->end - loop->begin < min_row_length, 1))
        continue;
      const Expr start = make_expr(
          Address{make_unchecked_access(stream.buffer, {substitute_var(stream.offset, loop->index, loop->begin)})});
      const Var aligned_begin("aligned", DType::Int64);
      const Expr first_line = loop->begin + call(Intrinsic::CountToNextCacheLine, {}, {start}, DType::Int64);
      out.emplace_back(Let{aligned_begin, select(loop->end - loop->begin < min_row_length, loop->end, first_line)},
                       stmt->loc);
      For unpadded_loop = *loop;
      unpadded_loop.body = PaddingFlagClearer().visit_block(loop->body);
      For prologue_loop = unpadded_loop;
      prologue_loop.index = Var(loop->index.name(), DType::Int64);
      prologue_loop.body = substitute_var(unpadded_loop.body, loop->index, prologue_loop.index);
      prologue_loop.end = aligned_begin;
      out.emplace_back(std::move(prologue_loop), stmt->loc);
      out.emplace_back(make_streaming_loop(unpadded_loop, aligned_begin, stream), stmt->loc);
      return;
    }
    out.push_back(stmt);
  }

  static For make_streaming_loop(For loop, const Expr& begin, const AccessStream& stream) {
    loop.begin = begin;
    for (Stmt& stmt : loop.body) {
      const auto* store = stmt.as<Store>();
      if (store == nullptr || store->destination.buffer != stream.buffer ||
          !are_identical(store->destination.indices[0], stream.offset))
        continue;
      stmt = Stmt(Store{store->destination, store->value, true}, stmt->loc);
    }
    return loop;
  }
};

}  // namespace

Block stream_stores(const Function& function) { return StreamingStoreRewriter(function).visit_block(function.body); }

}  // namespace kiln::cpu
