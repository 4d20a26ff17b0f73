// If each iteration of a parallel loop reads one row of a column-major matrix, adjacent iterations read the same cache
// lines. They are grouped into one task, which first transposes their rows into a staging buffer.
//   for i on cores: for j: f(x[i, j])
//   =>   for each group of rows, on cores: t = x[group], row-major; for i in the group: for j: f(t[i, j])
// Skips a matrix that the loop writes, or of which it may read only a small part.
#include "targets/cpu/passes/stage_strided_rows.h"

#include <algorithm>

#include "analysis/accesses.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "runtime/processor.h"

namespace kiln::cpu {
namespace {

using namespace ir;

/// The bytes that a group reads from each column: two cache lines, since other groups also read the first and the last.
constexpr std::int64_t group_column_bytes = 128;
/// Limits the staging buffer, so that groups of long rows stay in the shared cache.
constexpr std::int64_t max_staging_bytes = 2 << 20;

const Expr& get_row_length(const ArrayParam& matrix) { return matrix.shape[1 - *matrix.contiguous_axis]; }

bool is_row_traversal(const For& loop, const ArrayParam& matrix) {
  if (matrix.shape.size() != 2 || !matrix.contiguous_axis || matrix.is_misaligned || as_int(get_row_length(matrix)))
    return false;
  bool accesses_only_own_row = true;
  analysis::for_each_access(loop.body, [&](const Access& access, bool is_write) {
    if (get_root_buffer(access.buffer) != matrix.buffer.get()) return;
    accesses_only_own_row &=
        !is_write && !access.buffer->base && are_identical(access.indices[*matrix.contiguous_axis], loop.index);
  });
  const auto reads_whole_row = [&](const Stmt& stmt) {
    const auto* column_loop = stmt.as<For>();
    if (column_loop == nullptr || !is_int(column_loop->begin, 0) ||
        !are_identical(column_loop->end, get_row_length(matrix)))
      return false;
    const auto covers_step = [&](const Stmt& inner_stmt) {
      return inner_stmt.as<For>() != nullptr && are_identical(inner_stmt.as<For>()->end, column_loop->step);
    };
    const Effects effects = compute_effects(column_loop->body);
    return !effects.has_break && effects.reads.contains(matrix.buffer.get()) &&
           (is_int(column_loop->step, 1) || contains(column_loop->body, covers_step));
  };
  return accesses_only_own_row && std::ranges::any_of(loop.body, reads_whole_row);
}

struct StagedReadRewriter final : Rewriter {
  struct StagedCopy {
    Buffer buffer;
    Expr row_start;
    int axis;
  };
  std::unordered_map<Buffer, StagedCopy> copies;

  void visit_access(Access& access) override {
    const auto it = copies.find(access.buffer);
    if (it == copies.end()) return;
    const auto& [buffer, row_start, axis] = it->second;
    access.indices = {row_start + access.indices[axis]};
    access.buffer = buffer;
  }
};

Block build_grouped_loop(const For& loop, const std::vector<const ArrayParam*>& matrices, int thread_count) {
  const Var group_size("group_size", DType::Int64);
  const Var group_begin("group_begin", DType::Int64);
  const Expr end = min(group_begin + group_size, loop.end);
  Expr max_group_size = ceildiv(loop.end, index(thread_count));
  StagedReadRewriter read_rewriter;
  Block body;
  for (const ArrayParam* matrix : matrices) {
    const int contiguous_axis = *matrix->contiguous_axis;
    const std::int64_t element_bytes = get_dtype_size(matrix->buffer->dtype);
    const Buffer staging_buffer = make_buffer(matrix->buffer->name + "_rows", matrix->buffer->dtype);
    const Var stride(staging_buffer->name + "_stride", DType::Int64);
    // A stride of an odd number of cache lines maps the rows to different cache sets.
    const Expr line_elements = index(std::int64_t{runtime::cache_line_bytes} / element_bytes);
    const Expr padded_length = (ceildiv(get_row_length(*matrix), line_elements) | index(1)) * line_elements;
    const auto get_column_address = [&](int column_index) {
      std::vector<Expr> indices(2, index(column_index));
      indices[contiguous_axis] = group_begin;
      return make_expr(Address{make_unchecked_access(matrix->buffer, indices)});
    };
    max_group_size = min(max_group_size, min(index(group_column_bytes / element_bytes),
                                             index(max_staging_bytes / element_bytes) / padded_length));
    body.emplace_back(Let{stride, padded_length});
    body.emplace_back(Allocate{staging_buffer, {group_size * stride}, false});
    body.emplace_back(Evaluate{call(
        Intrinsic::Transpose, {true},
        {make_expr(Address{make_unchecked_access(staging_buffer, {index(0)}), true}), stride, get_column_address(0),
         get_column_address(1), min(end, matrix->shape[contiguous_axis]) - group_begin, get_row_length(*matrix)})});
    read_rewriter.copies[matrix->buffer] = {staging_buffer, (loop.index - group_begin) * stride, 1 - contiguous_axis};
  }
  body.emplace_back(For{loop.index, group_begin, end, index(1), read_rewriter.visit_block(loop.body)});
  For group_loop{group_begin, index(0), loop.end, group_size, std::move(body), LoopKind::Threads};
  group_loop.cycles_per_iteration = loop.cycles_per_iteration * group_size;
  return {Let{group_size, max(max_group_size, index(1))}, std::move(group_loop)};
}

}  // namespace

Block stage_strided_rows(const Function& function, int thread_count) {
  Block out;
  for (const Stmt& stmt : function.body) {
    const auto* loop = stmt.as<For>();
    std::vector<const ArrayParam*> matrices;
    if (loop != nullptr && loop->kind == LoopKind::Threads && is_int(loop->begin, 0) && is_int(loop->step, 1) &&
        !compute_effects(loop->body).has_jump()) {
      for (const Param& param : function.params) {
        if (param.as_array() != nullptr && is_row_traversal(*loop, *param.as_array()))
          matrices.push_back(param.as_array());
      }
    }
    append_block(out, matrices.empty() ? Block{stmt} : build_grouped_loop(*loop, matrices, thread_count));
  }
  return out;
}

}  // namespace kiln::cpu
