// Lowers a matmul following Goto and van de Geijn, "Anatomy of high-performance matrix multiplication", 2008:
//   for each partition of the rows (if there are few panels) and each panel of columns:
//     for each chunk of k:
//       pack that part of b into slivers, computing its elements while packing
//       for each block of rows, for each sliver:
//         keep the block of the result in registers, and add an outer product for each k
// The registers start from zero and are then added to the result, so a float32 sum is blocked as in block_sums.cpp.
#include "passes/tiles/matmul.h"

#include <algorithm>
#include <utility>

#include "analysis/accesses.h"
#include "analysis/linear.h"
#include "ir/build.h"
#include "ir/masking.h"
#include "ir/strided_slice.h"
#include "ir/traverse.h"
#include "passes/block_sums.h"
#include "runtime/processor.h"
#include "support/number.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// A panel of this size stays in the L2 cache together with the rows of `a` that are streamed through it.
constexpr std::int64_t panel_bytes = std::int64_t{128} << 10;
/// Rows of `b` of this length are read in full pairs of cache lines, and each block of `a` is reused several times.
constexpr std::int64_t panel_row_bytes = 256;
constexpr std::int64_t max_block_rows = 12;
constexpr std::int64_t min_blocks_per_partition = 4;
/// With this many rows per panel, packing all panels on every core costs less than load imbalance on the last panel.
constexpr std::int64_t min_rows_per_repacked_panel = 24;
constexpr std::int64_t prefetch_distance_rows = 12;
/// These two limits bound the rounding error of a float32 sum.
constexpr std::int64_t max_float32_sum_length = 2 * max_summands;
constexpr std::int64_t sums_per_flush = max_summands / 2;
/// A chunk holds several of these sums, so that the result is read from memory less often.
constexpr std::int64_t max_float32_chunk_length = 2 * max_float32_sum_length;

struct RegisterBlock {
  std::int64_t row_count, vector_count;
};

/// Returns the register block that takes the fewest cycles on a core with two multiply-adds or two loads per cycle.
RegisterBlock choose_register_block(Simd simd, DType dtype, std::optional<std::int64_t> column_count) {
  const std::int64_t lane_count = simd.get_lane_count(dtype);
  RegisterBlock best_block{};
  double min_cycles = std::numeric_limits<double>::infinity();
  for (std::int64_t vector_count = 1; vector_count <= simd.register_count / 8; ++vector_count) {
    const std::int64_t row_count =
        std::min((simd.register_count - vector_count - 1) / vector_count, max_block_rows) / 2 * 2;
    const std::int64_t block_width = vector_count * lane_count;
    const std::int64_t useful_columns = column_count > 0 ? *column_count : block_width;
    const double padding_factor =
        static_cast<double>(round_up(useful_columns, block_width)) / static_cast<double>(useful_columns);
    const double cycles =
        padding_factor *
        (1 + (0.3 * static_cast<double>(row_count + vector_count) / static_cast<double>(row_count * vector_count)));
    if (cycles < min_cycles)
      std::tie(min_cycles, best_block) = std::pair(cycles, RegisterBlock{row_count, vector_count});
  }
  return best_block;
}

class MatmulBuilder {
 public:
  MatmulBuilder(LoopNestBuilder& builder, const Matmul& node, const Region& result)
      : builder_(builder),
        node_(node),
        result_(result),
        dtype_(node.acc.dtype()),
        row_count_(node.acc.shape().end()[-2]),
        column_count_(node.acc.shape().back()),
        depth_(node.a.shape().back()),
        lane_count_(builder.simd.get_lane_count(dtype_)),
        block_(choose_register_block(builder.simd, dtype_, as_int(column_count_))),
        batch_(builder.create_body({node.acc.shape().begin(), node.acc.shape().end() - 2})) {}

  void emit_matmul() {
    initial_value_ = get_splat_value(node_.acc);
    if (!initial_value_) builder_.store_tile(result_, {}, node_.acc);
    // Process one matrix at a time, since a batch may broadcast a large matrix.
    Block matrix_body;
    Block* const outer_block = std::exchange(builder_.out, &matrix_body);
    a_ = prepare_left_operand(slice_current_matrix(cast(dtype_, node_.a)));
    builder_.out = outer_block;
    b_ = find_packed_operand(cast(dtype_, node_.b));
    const Expr max_chunk_length =
        index(dtype_ == DType::Float32 ? max_float32_chunk_length
                                       : panel_bytes / (get_panel_width() * get_dtype_size(dtype_)));
    const Expr panel_count = ceildiv(column_count_, index(get_panel_width()));
    const Expr partition_count = builder_.bind_scalar(choose_partition_count(panel_count), "partition_count");
    const Expr partition_rows = builder_.bind_scalar(
        ceildiv(row_count_, partition_count * index(block_.row_count)) * index(block_.row_count), "partition_rows");
    const Var task("task", DType::Int64);
    Block body{make_stmt(Let{first_column_, (is_int(partition_count, 1) ? Expr(task) : task % panel_count) *
                                                index(get_panel_width())}),
               make_stmt(Let{sliver_count_, ceildiv(min(column_count_ - first_column_, index(get_panel_width())),
                                                    index(get_sliver_width()))})};
    if (has_full_panels())
      body[1] = make_stmt(Let{sliver_count_, min(column_count_, index(get_panel_width())) / index(get_sliver_width())});
    if (!b_)
      body.push_back(make_stmt(Allocate{
          panel_,
          {index(get_panel_width() / get_sliver_width()), min(depth_, max_chunk_length), index(get_sliver_width())},
          false}));
    const Expr first_row = is_int(partition_count, 1) ? index(0) : task / panel_count * partition_rows;
    const Expr end_row = is_int(partition_count, 1) ? row_count_ : min(first_row + partition_rows, row_count_);
    Block chunk_body = build_chunk(first_row, end_row, max_chunk_length);
    if (dtype_ == DType::Float32) add_flush(first_row, end_row, body, chunk_body);
    // At least one chunk runs, so that the result is initialized even if the depth is zero.
    body.push_back(make_stmt(For{first_k_, index(0), max(depth_, index(1)), max_chunk_length, chunk_body}));
    matrix_body.push_back(make_stmt(make_range_loop(task, panel_count * partition_count, body, LoopKind::Independent)));
    append_block(*builder_.out,
                 batch_.wrap_in_loops(matrix_body, get_all_axes(batch_.shape.size()), LoopKind::Independent, false));
  }

 private:
  [[nodiscard]] std::int64_t get_sliver_width() const { return block_.vector_count * lane_count_; }
  [[nodiscard]] std::int64_t get_panel_width() const {
    return get_sliver_width() *
           std::max<std::int64_t>(panel_row_bytes / (get_sliver_width() * get_dtype_size(dtype_)), 1);
  }
  [[nodiscard]] Stmt make_stmt(StmtKind kind) const { return {std::move(kind), builder_.loc}; }

  [[nodiscard]] Position make_position(const Expr& row, const Expr& column) const {
    Position position = batch_.position;
    position.insert(position.end(), {row, column});
    return position;
  }

  [[nodiscard]] Expr slice_current_matrix(const Expr& matrices) const {
    StridedSlice slice = make_full_slice(matrices.shape());
    slice.origin = make_position(index(0), index(0));
    slice.axes.erase(slice.axes.begin(), slice.axes.end() - 2);
    return make_expr(Slice{matrices, std::move(slice)});
  }

  [[nodiscard]] bool has_full_slivers() const { return as_int(column_count_).value_or(1) % get_sliver_width() == 0; }
  [[nodiscard]] bool has_full_panels() const {
    return has_full_slivers() &&
           (as_int(column_count_) <= get_panel_width() || *as_int(column_count_) % get_panel_width() == 0);
  }

  /// Returns the storage of the left operand `a`. Each panel reads all of it, and a column-major `a` costs one cache
  /// line per k, so it is copied row-major if there are several panels.
  [[nodiscard]] Region prepare_left_operand(const Expr& a) const {
    const bool prefers_row_major = as_int(column_count_).value_or(INT64_MAX) > get_panel_width();
    const auto region = builder_.as_region(a);
    const bool is_column_major = region && builder_.is_contiguous(*region, 0);
    return region && !(prefers_row_major && is_column_major) ? *region
                                                             : builder_.materialize_tile(a, "a", prefers_row_major);
  }

  /// Returns the storage of `b` if it needs no packing: it is a local, row-major tile no wider than a panel.
  [[nodiscard]] std::optional<Region> find_packed_operand(const Expr& b) const {
    const auto region = builder_.as_region(b);
    const bool is_packed = region && !builder_.is_argument(region->buffer) &&
                           builder_.is_contiguous(*region, b.rank() - 1) && has_full_slivers() &&
                           as_int(column_count_) <= get_panel_width();
    return is_packed ? region : std::nullopt;
  }

  [[nodiscard]] Expr choose_partition_count(const Expr& panel_count) const {
    if (builder_.idle_thread_count == 1 || !batch_.shape.empty()) return index(1);
    const Expr thread_count = index(builder_.idle_thread_count);
    const Expr min_partition_count = select(equal(panel_count % thread_count, index(0)), index(1),
                                            ceildiv(min(panel_count, index(2)) * thread_count, panel_count));
    const Expr requested_count =
        select(panel_count * index(min_rows_per_repacked_panel) <= row_count_, thread_count, min_partition_count);
    return max(min(requested_count, row_count_ / index(min_blocks_per_partition * block_.row_count)), index(1));
  }

  Block build_chunk(const Expr& begin, const Expr& end, const Expr& max_chunk_length) {
    const Expr length = min(depth_ - first_k_, max_chunk_length);
    Block body;
    if (!b_) {
      // Full panels need no masks, whose bounds would cost more to compute than the copy itself.
      const Expr is_full_panel = first_column_ + index(get_panel_width()) <= column_count_;
      const bool needs_one_variant =
          has_full_slivers() || as_int(column_count_).value_or(INT64_MAX) < get_panel_width();
      body = needs_one_variant
                 ? pack_panel(length, sliver_count_, has_full_slivers())
                 : Block{make_stmt(If{is_full_panel,
                                      pack_panel(length, index(get_panel_width() / get_sliver_width()), true),
                                      pack_panel(length, sliver_count_, false)})};
    }
    const std::int64_t remainder_rows = as_int(end).value_or(0) % block_.row_count;
    const Var first_row("row", DType::Int64);
    const Expr full_blocks_end = end - index(remainder_rows);
    Block prefetches;
    const auto make_sliver_loop = [&](const Expr& row, std::int64_t row_count, Block loop_body) {
      const Var sliver("sliver", DType::Int64);
      if (builder_.use_prefetches) append_block(loop_body, prefetch_result_block(row, row_count));
      loop_body.push_back(build_microkernel(row, row_count, as_int(end).has_value(), length));
      return make_stmt(
          make_range_loop(sliver, sliver_count_, substitute_var(loop_body, sliver_, sliver), LoopKind::Serial));
    };
    if (builder_.use_prefetches) prefetches = prefetch_next_panel(first_row - begin, end - begin, length, body);
    body.push_back(make_stmt(For{first_row,
                                 begin,
                                 full_blocks_end,
                                 index(block_.row_count),
                                 {make_sliver_loop(first_row, block_.row_count, prefetches)}}));
    if (remainder_rows > 0) body.push_back(make_sliver_loop(full_blocks_end, remainder_rows, {}));
    return body;
  }

  /// Flushes a task's part of the result to a carry after every `sums_per_flush` sums, and adds it back at the end.
  void add_flush(const Expr& first_row, const Expr& end_row, Block& task_body, Block& chunk_body) const {
    const Expr period = index(sums_per_flush * max_float32_sum_length);
    const Expr is_long = period < depth_;
    if (is_int(is_long, 0)) return;
    const Expr row_count = max(end_row - first_row, index(0));
    const Expr column_count = min(column_count_ - first_column_, index(get_panel_width()));
    const Buffer carries = make_buffer("carries", dtype_);
    task_body.push_back(
        make_stmt(Allocate{carries, {select(is_long, row_count, index(0)), index(get_panel_width())}, false}));

    NestBody nest = builder_.create_body({row_count, column_count});
    const Access target = passes::make_region_access(
        result_, make_position(first_row + nest.position[0], first_column_ + nest.position[1]));
    Access previous_carry = make_unchecked_access(carries, nest.position);
    previous_carry.mask = period <= first_k_;
    const Var carry("carry", dtype_);
    const Var partial_sum("partial", dtype_);
    const Expr next_k = first_k_ + index(max_float32_chunk_length);
    nest.emit_stmt(Let{carry, make_expr(Load{previous_carry, get_exact_identity_element(Op::Add, dtype_)})});
    nest.emit_stmt(Let{partial_sum, make_expr(Load{target, {}})});
    append_block(nest.stmts, flush_partial_sum(carry, partial_sum, builder_.loc));
    nest.emit_stmt(Store{make_unchecked_access(carries, nest.position), carry});
    nest.emit_stmt(Store{target, select(depth_ <= next_k, carry + partial_sum, partial_sum)});
    chunk_body.push_back(make_stmt(If{is_long & ((depth_ <= next_k) | equal(next_k % period, index(0))),
                                      nest.wrap_in_loops(nest.stmts, {0, 1}, LoopKind::Serial, false),
                                      {}}));
  }

  Block pack_panel(const Expr& length, const Expr& sliver_count, bool has_only_full_slivers) {
    NestBody nest = builder_.create_body({length, sliver_count, index(get_sliver_width())});
    const Expr sliver_start = first_column_ + nest.position[1] * index(get_sliver_width());
    const Expr column = sliver_start + nest.position[2];
    const Expr value = nest.get_element(cast(dtype_, node_.b), make_position(first_k_ + nest.position[0], column));
    const Expr is_in_bounds = has_only_full_slivers ? boolean(true) : nest.position[2] < column_count_ - sliver_start;
    // Column-invariant values are needed by some in-bounds column, so they need no mask and can stay scalars.
    StorageSet varying_values = compute_effects(column).reads;
    for (Stmt& body_stmt : nest.stmts) {
      if (has_intersection(compute_effects(body_stmt).reads, varying_values))
        varying_values.insert(get_declared_var(body_stmt)->get());
      body_stmt = map_operands(body_stmt,
                               [&](const Expr& operand) { return mask_loads(operand, is_in_bounds, &varying_values); });
    }
    // Stale values in the unused columns could be subnormal, which is slow.
    nest.emit_stmt(Store{make_unchecked_access(panel_, {nest.position[1], nest.position[0], nest.position[2]}),
                         select(is_in_bounds, mask_loads(value, is_in_bounds, &varying_values), constant(dtype_, 0))});
    if (builder_.use_prefetches)
      append_block(nest.stmts, make_operand_prefetches(first_k_ + nest.position[0] + index(prefetch_distance_rows),
                                                       column, nest.position[2], 3));
    return nest.wrap_in_loops(nest.stmts, {0, 1, 2}, LoopKind::Independent, true);
  }

  /// Returns prefetches of the argument elements that `b[k, column]` is computed from, if contiguous along `lane`.
  Block make_operand_prefetches(const Expr& k, const Expr& column, const Expr& lane, int locality) {
    NestBody nest = builder_.create_body({});
    nest.emit_stmt(Evaluate{nest.get_element(node_.b, make_position(k, column))});
    const Effects nest_effects = compute_effects(nest.stmts);
    Block prefetch_stmts;
    analysis::for_each_access(nest.stmts, [&](const Access& access, bool) {
      const auto is_computed = [&](const Expr& subscript) {
        return reads_memory(subscript) || nest_effects.may_affect(subscript);
      };
      const auto inner_axis = builder_.get_contiguous_axis(access.buffer, access.indices.size());
      if (!builder_.is_argument(access.buffer) || std::ranges::any_of(access.indices, is_computed) || !inner_axis ||
          !is_int(analysis::compute_stride(access.indices[*inner_axis], lane), 1))
        return;
      prefetch_stmts.push_back(make_read_prefetch(access, locality));
    });
    return prefetch_stmts;
  }

  /// Returns the prefetches that precede each register block. Together they cover the reads of the next packing step.
  Block prefetch_next_panel(const Expr& completed_rows, const Expr& row_count, const Expr& length, Block& setup) {
    if (b_ || (as_int(column_count_) && *as_int(column_count_) <= get_panel_width())) return {};
    const Var rows_per_block("prefetch_rows", DType::Int64);
    const Var k("k", DType::Int64);
    const Var lane("lane", DType::Int64);
    const Expr is_last_chunk = depth_ <= first_k_ + length;
    const Expr column =
        first_column_ + select(is_last_chunk, index(get_panel_width()), index(0)) + sliver_ * index(get_sliver_width());
    const Block line_prefetches =
        make_operand_prefetches(select(is_last_chunk, index(0), first_k_ + length) + k, column + lane, lane, 2);
    Block prefetch_stmts;
    for (std::int64_t offset = 0; offset < get_sliver_width();
         offset += std::int64_t{runtime::cache_line_bytes} / get_dtype_size(dtype_))
      append_block(prefetch_stmts, substitute_var(line_prefetches, lane, index(offset)));
    setup.push_back(
        make_stmt(Let{rows_per_block, ceildiv(length, max(ceildiv(row_count, index(block_.row_count)), index(1)))}));
    const Expr first_prefetch_row = completed_rows / index(block_.row_count) * rows_per_block;
    return {make_stmt(For{k, first_prefetch_row, first_prefetch_row + rows_per_block, index(1), prefetch_stmts})};
  }

  /// Returns prefetches of the register block at `first_row`, which the microkernel accesses only after its loop.
  [[nodiscard]] Block prefetch_result_block(const Expr& first_row, std::int64_t row_count) const {
    if (!builder_.is_argument(result_.buffer) || !builder_.is_contiguous(result_, node_.acc.rank() - 1)) return {};
    const Expr first_column = first_column_ + sliver_ * index(get_sliver_width());
    Block prefetch_stmts;
    for (std::int64_t row = 0; row < row_count; ++row) {
      for (std::int64_t offset = 0; offset < get_sliver_width();
           offset += std::int64_t{runtime::cache_line_bytes} / get_dtype_size(dtype_)) {
        const Access access =
            passes::make_region_access(result_, make_position(first_row + index(row), first_column + index(offset)));
        prefetch_stmts.push_back(make_read_prefetch(access, 2));
      }
    }
    return prefetch_stmts;
  }

  [[nodiscard]] Stmt make_read_prefetch(const Access& access, int locality) const {
    return make_stmt(make_prefetch({make_unchecked_access(access.buffer, access.indices)}, false, locality));
  }

  /// Returns a statement that adds a chunk of `length` to one register block of `row_count` rows from `first_row`.
  Stmt build_microkernel(const Expr& first_row, std::int64_t row_count, bool is_full_block, const Expr& length) {
    if (dtype_ != DType::Float32 || (as_int(depth_) && *as_int(depth_) <= max_float32_sum_length))
      return build_partial_sum(first_row, row_count, is_full_block, index(0), length);
    const Var begin("sum_begin", DType::Int64);
    const Expr step = index(max_float32_sum_length);
    const Stmt sum = build_partial_sum(first_row, row_count, is_full_block, begin, min(begin + step, length));
    return make_stmt(For{begin, index(0), max(length, index(1)), step, {sum}});
  }

  /// Returns a vector loop over the lanes that adds the range [begin, end) of the chunk to the register block.
  Stmt build_partial_sum(const Expr& first_row, std::int64_t row_count, bool is_full_block, const Expr& begin,
                         const Expr& end) {
    const Expr has_previous_sum = index(0) < first_k_ + begin;
    const Var lane("lane", DType::Int64);
    const Var k("k", DType::Int64);
    Block kernel_body;
    Block add_previous_result;
    Block k_loop_body;
    Block store_stmts;
    const Expr neutral_element = get_exact_identity_element(Op::Add, dtype_);
    const bool starts_at_zero = initial_value_ && are_identical(initial_value_, constant(dtype_, 0));
    const Expr initial_value = !initial_value_  ? neutral_element
                               : starts_at_zero ? initial_value_
                                                : select(has_previous_sum, neutral_element, initial_value_);
    std::vector<Var> b;
    const Expr offset = sliver_ * index(get_sliver_width()) + lane;
    for (std::int64_t v = 0; v < block_.vector_count; ++v) {
      b.emplace_back(fmt::format("b{}", v), dtype_);
      const Access source =
          b_ ? NestBody::get_element(*b_, {}, {}, make_position(first_k_ + k, offset + index(v * lane_count_)))
             : make_unchecked_access(panel_, {sliver_, k, lane + index(v * lane_count_)});
      k_loop_body.push_back(make_stmt(Let{b.back(), make_expr(Load{source, {}})}));
    }
    for (std::int64_t r = 0; r < row_count; ++r) {
      // Rows beyond the end recompute the last row, so the duplicate stores write the same values.
      const Expr row = is_full_block ? first_row + index(r) : min(first_row + index(r), row_count_ - index(1));
      const Var a(fmt::format("a{}", r), dtype_);
      k_loop_body.push_back(
          make_stmt(Let{a, make_expr(Load{passes::make_region_access(a_, {row, first_k_ + k}), {}})}));
      for (std::int64_t v = 0; v < block_.vector_count; ++v) {
        const Expr column = first_column_ + offset + index(v * lane_count_);
        Access target = NestBody::get_element(result_, {}, {}, make_position(row, column));
        if (!has_full_slivers()) target.mask = column < column_count_;
        const Var c(fmt::format("c{}{}", r, v), dtype_);
        kernel_body.push_back(make_stmt(Let{c, initial_value}));
        add_previous_result.push_back(
            make_stmt(Assign{c, c + make_expr(Load{target, target.mask ? constant(dtype_, 0) : Expr()})}));
        k_loop_body.push_back(make_stmt(Assign{c, c + a * b[v]}));
        store_stmts.push_back(make_stmt(Store{target, c}));
      }
    }
    kernel_body.push_back(make_stmt(For{k, begin, end, index(1), k_loop_body}));
    kernel_body.push_back(make_stmt(If{initial_value_ ? has_previous_sum : boolean(true), add_previous_result}));
    append_block(kernel_body, store_stmts);
    For lane_loop = make_range_loop(lane, index(lane_count_), kernel_body, LoopKind::Independent);
    lane_loop.is_vectorized = true;
    return make_stmt(lane_loop);
  }

  LoopNestBuilder& builder_;
  const Matmul& node_;
  const Region& result_;
  DType dtype_;
  Expr row_count_, column_count_, depth_;
  std::int64_t lane_count_;
  RegisterBlock block_;
  NestBody batch_;
  Region a_;
  std::optional<Region> b_;  ///< Set if the right operand needs no packing.
  Expr initial_value_;       ///< The initial scalar value of the result; null if the result is initialized in memory.
  Buffer panel_ = make_buffer("panel", dtype_);
  Var first_column_{"column", DType::Int64};
  Var sliver_count_{"sliver_count", DType::Int64}, sliver_{"sliver", DType::Int64};
  Var first_k_{"first_k", DType::Int64};
};

}  // namespace

Expr canonicalize_matmul(const Expr& value) {
  const auto* slice = value.as<Slice>();
  const Expr source = fuse_matmul_accumulator(slice != nullptr ? slice->tile : value);
  const auto* matmul = source.as<Matmul>();
  if (slice == nullptr) return source;
  if (matmul == nullptr || value.rank() != source.rank()) return value;
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (slice->strided_slice.axes[axis].source_axis != axis) return value;
  }
  const auto slice_operand = [&](const Expr& operand, int reduction_axis) {
    StridedSlice operand_slice = slice->strided_slice;
    operand_slice.origin[reduction_axis] = index(0);
    operand_slice.axes[reduction_axis] = make_source_axis(reduction_axis, operand.shape()[reduction_axis]);
    return make_expr(Slice{operand, std::move(operand_slice)});
  };
  return make_expr(Matmul{slice_operand(matmul->a, value.rank() - 1), slice_operand(matmul->b, value.rank() - 2),
                          make_expr(Slice{matmul->acc, slice->strided_slice}), matmul->allow_tf32});
}

void lower_operation(LoopNestBuilder& builder, const Matmul& node, const Region& result) {
  MatmulBuilder(builder, node, result).emit_matmul();
}

}  // namespace kiln::passes
