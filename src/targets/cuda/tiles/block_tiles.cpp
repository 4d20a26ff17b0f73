// The operations that are not element-wise, as perfect nests. A sum is an update along axes that are marked as reduced.
#include "targets/cuda/tiles/block_tiles.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "ir/build.h"
#include "ir/masking.h"
#include "ir/strided_slice.h"
#include "passes/block_sums.h"
#include "passes/tiles/reductions.h"
#include "targets/cuda/tiles/nest.h"

namespace kiln::cuda {
namespace {

using namespace ir;
using namespace passes;

/// With this many lines to scan, each thread takes a whole one.
constexpr std::int64_t many_lines = 128;
constexpr std::int64_t shortest_piece = 8;
constexpr std::int64_t max_narrow_summands = 1 << 16;
constexpr std::int64_t largest_accumulator = 32768;
constexpr std::int64_t largest_factor_bytes = 96 << 10;

Expr get(const Region& region, const Position& position) {
  return make_expr(Load{make_region_access(region, position), {}});
}

Position moved(Position position, int axis, Expr along) {
  position[axis] = std::move(along);
  return position;
}

void emit_nest(LoopNestBuilder& nests, const NestBody& nest) {
  append_block(*nests.out,
               nest.wrap_in_loops(nest.stmts, get_all_axes(nest.shape.size()), LoopKind::Independent, true));
}

class BlockTiles final : public CooperativeTileLowering {
 public:
  BlockTiles(const Function& function, const gpu::Architecture& gpu, bool has_grid)
      : sizes_(function), gpu_(gpu), has_grid_(has_grid) {}

  [[nodiscard]] bool can_store(const Expr& tile) const override {
    return sizes_.most(tile.shape()) * std::max(get_dtype_size(tile.dtype()), 4) <=
           block_register_bytes * gpu_.get_max_cluster_size();
  }

  Region lower_operation(LoopNestBuilder& nests, const Reduce& node) const override {
    // One thread combines each line, in order.
    if (!node.combiner.op) return passes::lower_operation(nests, node);
    const Op op = *node.combiner.op;
    NestBody nest = nests.create_body(node.tile.shape());
    const Expr value = nest.get_element(node.tile);
    Region result =
        nests.allocate_region(get_result_name(node.combiner), value.dtype(), remove_axes(nest.shape, node.axes));
    nests.store_tile(result, {}, node.combiner.identity);
    const Position kept = remove_axes(nest.position, node.axes);
    nest.emit_stmt(Store{.destination = make_region_access(result, kept),
                         .value = apply(op, {get(result, kept), value}),
                         .reduction_op = op});
    const Block line = nest.wrap_in_loops(nest.stmts, node.axes, LoopKind::Reduction, true);
    append_block(*nests.out, nest.wrap_in_loops(line, remove_axes(get_all_axes(nest.shape.size()), node.axes),
                                                LoopKind::Independent, true));
    return result;
  }

  /// A long line goes in pieces: each is summed by a thread, then their totals are, and then those are added on.
  Region lower_operation(LoopNestBuilder& nests, const Scan& node) const override {
    const Shape& shape = node.tile.shape();
    const int axis = node.axis;
    const Expr& length = shape[axis];
    Region result = nests.allocate_region("sums", node.tile.dtype(), shape);
    const bool has_enough_lines = get_static_size(remove_axes(shape, {axis})) >= many_lines;
    if (has_enough_lines || sizes_.most(length) <= shortest_piece * shortest_piece) {
      scan_pieces(nests, node.combiner, node.tile, axis, max(length, index(1)), index(1), result);
      return result;
    }
    // Odd, so that threads start in different banks.
    const auto root = static_cast<std::int64_t>(std::sqrt(std::min<std::int64_t>(sizes_.most(length), 1 << 22)));
    const Expr piece = index(root | 1);
    const Expr count = ceildiv(length, piece);
    const Region totals = nests.allocate_region("totals", result.buffer->dtype, moved(shape, axis, count));
    scan_pieces(nests, node.combiner, node.tile, axis, piece, count, result);
    NestBody ends = nests.create_body(moved(shape, axis, count));
    const Expr last = min((ends.position[axis] + index(1)) * piece, length) - index(1);
    ends.emit_stmt(Store{make_region_access(totals, ends.position), get(result, moved(ends.position, axis, last))});
    emit_nest(nests, ends);
    scan_pieces(nests, node.combiner, read_region(totals), axis, max(count, index(1)), index(1), totals);
    NestBody nest = nests.create_body(shape);
    const Expr before = get(totals, moved(nest.position, axis, nest.position[axis] / piece - index(1)));
    nest.emit_stmt(If{
        piece <= nest.position[axis],
        {Store{make_region_access(result, nest.position), node.combiner.combine(before, get(result, nest.position))}},
        {}});
    emit_nest(nests, nest);
    return result;
  }

  /// A merge sort in which each element finds its own place in the next pass.
  Region lower_operation(LoopNestBuilder& nests, const Argsort& node) const override {
    const Shape& shape = node.tile.shape();
    const Expr& length = shape[node.axis];
    std::vector<int> layout = remove_axes(get_all_axes(shape.size()), {node.axis});
    layout.push_back(node.axis);
    const DType key_dtype = is_half(node.tile.dtype()) ? DType::Float32 : node.tile.dtype();
    const Region keys = nests.allocate_region("keys", key_dtype, shape, layout);
    Region order = nests.allocate_region("order", DType::Int64, shape, layout);
    const Region spare = nests.allocate_region("spare", DType::Int64, shape, layout);
    nests.store_tile(keys, {}, cast(key_dtype, node.tile));
    NestBody start = nests.create_body(shape);
    start.emit_stmt(Store{make_region_access(order, start.position), start.position[node.axis]});
    emit_nest(nests, start);

    const Var run("run", DType::Int64);
    nests.emit_stmt(Let{run, index(1)});
    Block passes{If{length <= run, {Jump::Break}, {}}};
    for (const auto& [from, to] : {std::pair(order, spare), std::pair(spare, order)}) {
      NestBody nest = nests.create_body(shape);
      const Position first = moved(nest.position, node.axis, index(0));
      const Var place("place", DType::Int64);
      nest.emit_stmt(
          Let{place, call(Intrinsic::MergedIndex, {},
                          {make_expr(Address{make_region_access(keys, first)}),
                           make_expr(Address{make_region_access(from, first)}), nest.position[node.axis], run, length},
                          DType::Int64)});
      nest.emit_stmt(Store{make_region_access(to, moved(first, node.axis, place)), get(from, nest.position)});
      append_block(passes, nest.wrap_in_loops(nest.stmts, layout, LoopKind::Independent, true));
      passes.emplace_back(Assign{run, run * index(2)});
    }
    nests.emit_stmt(Loop{passes});
    return order;
  }

  void lower_operation(LoopNestBuilder& nests, const Matmul& node, const Region& result) const override {
    const auto elements = [](const Expr& tile) { return get_static_size(tile.shape()).value_or(unbounded); };
    const bool is_one_step = has_grid_ && !needs_blocked_sum(node) && node.acc.rank() == 2 &&
                             elements(node.acc) <= largest_accumulator &&
                             (elements(node.a) + elements(node.b)) * get_dtype_size(node.a.dtype()) <=
                                 std::min(largest_factor_bytes, gpu_.shared_bytes / 2);
    if (!is_one_step) return multiply_in_tiles(nests, node, result);
    const bool is_in_place = !nests.is_argument(result.buffer);
    const Region total =
        is_in_place ? result : nests.allocate_region("product", result.buffer->dtype, node.acc.shape());
    const auto in_memory = [&](const Expr& factor, const std::string& name) {
      const auto region = nests.as_region(factor);
      return region && !nests.is_argument(region->buffer) ? *region : nests.materialize_tile(factor, name);
    };
    const Region a = in_memory(node.a, "left");
    const Region b = in_memory(node.b, "right");
    nests.store_tile(total, {}, node.acc);
    accumulate(nests, a, b, total, node.allow_tf32);
    if (!is_in_place) nests.store_tile(result, {}, read_region(total));
  }

 private:
  /// Narrower operands have rounding errors of their own, which only a much longer sum exceeds.
  [[nodiscard]] bool needs_blocked_sum(const Matmul& node) const {
    const bool is_exact = node.a.dtype() == DType::Float32 && !node.allow_tf32;
    return node.acc.dtype() == DType::Float32 &&
           sizes_.most(node.a.shape().back()) > (is_exact ? 2 * max_summands : max_narrow_summands);
  }

  /// A scan that starts again every `piece` elements.
  static void scan_pieces(LoopNestBuilder& nests, const Combiner& combiner, const Expr& tile, int axis,
                          const Expr& piece, const Expr& count, const Region& result) {
    NestBody nest = nests.create_body(moved(tile.shape(), axis, count));
    const Var along("along", DType::Int64);
    const Var total("sum", tile.dtype());
    const Position position = moved(nest.position, axis, along);
    nest.emit_stmt(Assign{total, combiner.combine(total, nest.get_element(tile, position))});
    nest.emit_stmt(Store{make_region_access(result, position), total});
    const Expr first = nest.position[axis] * piece;
    nest.stmts = {Let{total, combiner.get_neutral_element()},
                  For{along, first, min(first + piece, tile.shape()[axis]), index(1), nest.stmts}};
    emit_nest(nests, nest);
  }

  static void accumulate(LoopNestBuilder& nests, const Region& a, const Region& b, const Region& total,
                         bool allow_tf32) {
    Shape shape = get_slice_shape(total.strided_slice);
    shape.push_back(a.strided_slice.axes[1].extent);
    NestBody nest = nests.create_body(shape);
    const auto [i, j, k] = std::tuple(nest.position[0], nest.position[1], nest.position[2]);
    const DType dtype = total.buffer->dtype;
    const Expr term = cast(dtype, get(a, {i, k})) * cast(dtype, get(b, {k, j}));
    nest.emit_stmt(Store{
        .destination = make_region_access(total, {i, j}), .value = get(total, {i, j}) + term, .reduction_op = Op::Add});
    Block sum = nest.wrap_in_loops(nest.stmts, {2}, LoopKind::Reduction, true);
    if (is_nest(sum[0])) {
      For loop = *sum[0].as<For>();
      loop.role = allow_tf32 ? LoopRole::Tf32MatmulReduction : LoopRole::MatmulReduction;
      sum[0] = Stmt(std::move(loop), nests.loc);
    }
    append_block(*nests.out, nest.wrap_in_loops(sum, {0, 1}, LoopKind::Independent, true));
  }

  /// Copies a box of a matrix into new memory, with zeros beyond its edges.
  static Region copy_box(LoopNestBuilder& nests, const Expr& matrix, const Position& corner, const Shape& box,
                         const std::string& name) {
    NestBody nest = nests.create_body(box);
    const auto [position, inside] = place_in_box(matrix.shape(), corner, nest.position);
    Expr value = nest.get_element(matrix, position);
    Region copy = nests.allocate_region(name, matrix.dtype(), box, nests.choose_loop_order(nest, value));
    const Expr zero = constant(matrix.dtype(), 0);
    const auto* plain = value.as<Load>();
    if (nest.stmts.empty()) {
      const bool pads_itself = plain != nullptr && (!plain->masked_value || are_identical(plain->masked_value, zero));
      nest.emit_stmt(Store{make_region_access(copy, nest.position),
                           pads_itself ? mask_loads(value, inside) : select(inside, mask_loads(value, inside), zero)});
    } else {
      nest.emit_stmt(Store{make_region_access(copy, nest.position), value});
      nest.stmts = {If{inside, nest.stmts, {Store{make_region_access(copy, nest.position), zero}}}};
    }
    emit_nest(nests, nest);
    return copy;
  }

  static std::pair<Position, Expr> place_in_box(const Shape& shape, Position corner, const Position& within) {
    Expr inside;
    for (std::size_t axis = 0, own = corner.size() - 2; axis < 2; ++axis, ++own) {
      corner[own] = corner[own] + within[axis];
      inside = conjoin_optional(inside, corner[own] < shape[own]);
    }
    return {corner, inside};
  }

  void multiply_in_tiles(LoopNestBuilder& nests, Matmul node, const Region& result) const {
    const auto start = nests.as_region(node.acc);
    if (nests.collect_reads(node.acc).contains(get_root_buffer(result.buffer)) &&
        (!start || !are_identical(read_region(*start), read_region(result))))
      node.acc = read_region(nests.materialize_tile(node.acc, "snapshot"));
    const Shape& shape = node.acc.shape();
    const int rank = node.acc.rank();
    const auto side = [&](const Expr& extent, std::int64_t longest) {
      return index(std::min(divide_up(sizes_.most(extent), 16) * 16, longest));
    };
    const int bytes = get_dtype_size(node.a.dtype());
    const bool is_large = get_dtype_size(node.acc.dtype()) <= 4 && sizes_.most(shape) > (1 << 20);
    const Expr height = side(shape[rank - 2], is_large ? 128 : 64);
    // A product of few rows goes in wide tiles.
    const Shape box{height, side(shape[rank - 1], *as_int(height) <= 32 ? 256 : is_large ? 128 : 64)};
    const Expr depth = side(node.a.shape().back(), bytes <= 2 ? 64 : 16);

    std::vector<For> loops;
    Position corner;
    for (int axis = 0; axis < rank; ++axis) {
      const Expr step = axis < rank - 2 ? index(1) : box[axis - rank + 2];
      loops.push_back({Var(axis < rank - 2   ? "batch"
                           : axis < rank - 1 ? "row"
                                             : "column",
                           DType::Int64),
                       index(0),
                       shape[axis],
                       step,
                       {},
                       LoopKind::Independent});
      corner.push_back(loops.back().index);
    }
    For steps{Var("k", DType::Int64), index(0), node.a.shape().back(), depth};
    Block body;
    Block* const outer = std::exchange(nests.out, &body);
    const Region total = copy_box(nests, node.acc, corner, box, "product");
    std::optional<Region> carry;
    if (needs_blocked_sum(node)) {
      carry = nests.allocate_region("carry", DType::Float32, box);
      nests.store_tile(*carry, {}, get_exact_identity_element(Op::Add, DType::Float32));
    }
    nests.out = &steps.body;
    const Region a = copy_box(nests, node.a, moved(corner, rank - 1, steps.index), {box[0], depth}, "left");
    const Region b = copy_box(nests, node.b, moved(corner, rank - 2, steps.index), {depth, box[1]}, "right");
    accumulate(nests, a, b, total, node.allow_tf32);
    if (carry) {
      NestBody flush = nests.create_body(box);
      flush.stmts = flush_partial_sum(get(*carry, flush.position), get(total, flush.position), nests.loc);
      const Expr period = index(max_summands) / depth;
      nests.emit_stmt(If{equal(steps.index / depth % period, period - index(1)),
                         flush.wrap_in_loops(flush.stmts, {0, 1}, LoopKind::Independent, true),
                         {}});
    }
    nests.out = &body;
    nests.emit_stmt(std::move(steps));
    NestBody nest = nests.create_body(box);
    const auto [position, inside] = place_in_box(shape, corner, nest.position);
    Access target = make_region_access(result, position);
    target.mask = inside;
    const Expr sum = get(total, nest.position);
    nest.emit_stmt(Store{target, carry ? sum + get(*carry, nest.position) : sum});
    emit_nest(nests, nest);
    for (For& loop : loops | std::views::reverse) {
      loop.body = std::move(body);
      body = {Stmt(loop, nests.loc)};
    }
    nests.out = outer;
    append_block(*outer, body);
  }

  Sizes sizes_;
  gpu::Architecture gpu_;
  bool has_grid_;
};

}  // namespace

std::unique_ptr<CooperativeTileLowering> make_block_tiles(const Function& function, const gpu::Architecture& gpu,
                                                          bool has_grid) {
  return std::make_unique<BlockTiles>(function, gpu, has_grid);
}

}  // namespace kiln::cuda
