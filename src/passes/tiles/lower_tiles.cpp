// Turns tiles into loop nests over scalars.
//   t = copy_in(x, ...); y[:] = exp(t - max(t))   =>   for i in lanes: m = max(m, x[i])
//                                                      for i in lanes: y[i] = exp(x[i] - m)
// Bufferization has decided which tile variables are stored. This pass assigns a layout to each of those, and
// recomputes the elements of the others at each use.
#include "passes/tiles/lower_tiles.h"

#include <algorithm>
#include <utility>

#include "analysis/linear.h"
#include "ir/build.h"
#include "ir/operands.h"
#include "ir/strided_slice.h"
#include "ir/traverse.h"
#include "passes/tiles/matmul.h"
#include "passes/tiles/reductions.h"
#include "support/overloaded.h"

namespace kiln::passes {
namespace {

using namespace ir;

class TileLowerer {
 public:
  TileLowerer(const Function& function, const TileOptions& options)
      : builder_(function, options.simd), cooperative_lowering_(options.cooperative_lowering) {
    builder_.is_cooperative = options.cooperative_lowering != nullptr;
    builder_.idle_thread_count = options.thread_count;
    builder_.use_prefetches = options.use_prefetches;
    walk_exprs(function.body, [&](const Expr& expr) {
      if (expr.as<Variable>() != nullptr) read_variables_.insert(expr.get());
      if (const auto* matmul = expr.as<Matmul>()) right_operands_.insert(matmul->b.get());
    });
  }

  Block lower_block(const Block& stmts) {
    Block out;
    Block* outer_block = std::exchange(builder_.out, &out);
    for (const Stmt& stmt : stmts) {
      builder_.loc = stmt->loc;
      match(
          stmt->kind,
          [&](const Allocate& node) {
            builder_.emit_stmt(
                Allocate{.buffer = node.buffer, .shape = node.shape, .is_zeroed = false, .scope = node.scope});
            if (!node.is_zeroed) return;
            builder_.store_tile({node.buffer, make_full_slice(node.shape), stmt->loc}, {},
                                constant(node.buffer->dtype, 0));
          },
          [&](const CopyOut& node) { write_region(node.destination, node.offsets, node.value); },
          [&](const OneOf<Let, Assign, Store, Atomic, Assert, Print, Invoke> auto& node) { lower_stmt(node); },
          [&](const OneOf<Alias, For, Loop, If, Jump, Evaluate> auto&) {
            const Stmt header = map_operands(stmt, [&](const Expr& operand) { return prepare_expr(operand); });
            const int saved_thread_count = builder_.idle_thread_count;
            if (stmt.as<For>() != nullptr && stmt.as<For>()->kind != LoopKind::Serial) builder_.idle_thread_count = 1;
            const bool was_cooperative = builder_.is_cooperative;
            if (const auto* loop = stmt.as<For>()) builder_.is_cooperative &= !is_per_thread(*loop);
            out.push_back(map_blocks(header, [&](const Block& child_block) { return lower_block(child_block); }));
            builder_.is_cooperative = was_cooperative;
            builder_.idle_thread_count = saved_thread_count;
          });
    }
    builder_.out = outer_block;
    return out;
  }

 private:
  /// Rewrites `original` as an element-wise tile or a tile-free scalar, and emits the statements that it depends on.
  Expr prepare_expr(const Expr& original) {
    const Expr expr = fuse_matmul_accumulator(original);
    if (const auto it = tile_storage_.find(expr.get()); it != tile_storage_.end()) return read_region(it->second);
    if (expr.as<Variable>() != nullptr) return expr;
    const Expr prepared_expr = map_operands(expr, [&](const Expr& operand) {
      const Expr prepared_value = prepare_expr(operand);
      const bool is_loop_invariant = expr.is_tile() && !prepared_value.is_tile() &&
                                     builder_.compute_cost(prepared_value) > 0 && !is_extent(expr, operand);
      return is_loop_invariant ? builder_.bind_scalar(prepared_value) : prepared_value;
    });
    return match(
        prepared_expr->kind,
        [&](const OneOf<Reduce, Scan, Argsort> auto& node) {
          return get_region_value(builder_.is_cooperative ? cooperative_lowering_->lower_operation(builder_, node)
                                                          : lower_operation(builder_, node));
        },
        [&](const Matmul& node) {
          const Region result = builder_.allocate_region("matmul_result", prepared_expr.dtype(), prepared_expr.shape());
          emit_matmul(node, result);
          return read_region(result);
        },
        [&](const Reshape& node) {
          const Buffer reshaped_buffer = make_buffer("reshaped", prepared_expr.dtype(), builder_.pack_tile(node.tile));
          builder_.emit_stmt(Alias{reshaped_buffer, node.shape});
          return get_region_value({reshaped_buffer, make_full_slice(node.shape), builder_.loc});
        },
        [&](const Slice& node) { return prepare_slice(node, prepared_expr); },
        [&](const auto&) { return prepared_expr; });
  }

  /// Returns whether `operand` is an extent of `tile`. Extents stay unbound, since fusion compares them structurally.
  static bool is_extent(const Expr& tile, const Expr& operand) {
    return std::ranges::any_of(tile.shape(), [&](const Expr& extent) { return extent.get() == operand.get(); });
  }

  static Expr get_region_value(const Region& region) {
    return region.strided_slice.axes.empty() ? load(region.buffer, region.strided_slice.origin) : read_region(region);
  }

  Expr prepare_slice(const Slice& node, const Expr& slice) {
    if (!slice.is_tile()) {
      NestBody nest = builder_.create_body({});
      const Expr element = nest.get_element(node.tile, node.strided_slice.origin);
      append_block(*builder_.out, nest.stmts);
      return element;
    }
    if (!builder_.should_store_source(node)) return slice;
    return make_expr(Slice{read_region(builder_.materialize_tile(node.tile, "broadcast_source")), node.strided_slice});
  }

  void lower_stmt(const Let& node) {
    if (node.placement == Placement::Uninitialized || fuse_matmul_accumulator(node.value).as<Matmul>() != nullptr) {
      const Region storage = builder_.allocate_region(node.var.name(), node.var.dtype(), node.var.shape());
      if (node.placement != Placement::Uninitialized) write_region(storage, {}, node.value);
      tile_storage_[node.var.get()] = storage;
      return;
    }
    const Expr value = prepare_expr(node.value);
    if (!value.is_tile()) {
      builder_.emit_stmt(Let{node.var, value});
    } else if (node.placement == Placement::Recomputed) {
      builder_.recomputed_tiles.emplace(node.var.get(), builder_.describe_recomputed(value));
    } else {
      tile_storage_[node.var.get()] =
          builder_.materialize_tile(value, node.var.name(), right_operands_.contains(node.var.get()));
    }
  }

  void write_region(Region destination, std::vector<Expr> offsets, const Expr& original) {
    for_each_field<Expr>(destination.strided_slice,
                         [&](Expr& slice_operand) { slice_operand = prepare_expr(slice_operand); });
    for (Expr& offset : offsets) offset = prepare_expr(offset);
    const Expr value = builder_.is_cooperative ? fuse_matmul_accumulator(original) : canonicalize_matmul(original);
    const auto* matmul = value.as<Matmul>();
    if (matmul == nullptr || !offsets.empty() ||
        !builder_.is_contiguous(destination, destination.strided_slice.axes.size() - 1)) {
      const Expr prepared_value = prepare_expr(value);
      builder_.store_tile(destination, offsets,
                          prepared_value.is_tile() ? prepared_value : builder_.bind_scalar(prepared_value));
      return;
    }
    const auto prepare_disjoint_operand = [&](const Expr& operand) {
      const Expr prepared_value = prepare_expr(operand);
      return builder_.collect_reads(prepared_value).contains(get_root_buffer(destination.buffer))
                 ? read_region(builder_.materialize_tile(prepared_value, "snapshot"))
                 : prepared_value;
    };
    emit_matmul(Matmul{prepare_disjoint_operand(matmul->a), prepare_disjoint_operand(matmul->b),
                       prepare_expr(matmul->acc), matmul->allow_tf32},
                destination);
  }

  void emit_matmul(const Matmul& node, const Region& result) {
    builder_.is_cooperative ? cooperative_lowering_->lower_operation(builder_, node, result)
                            : lower_operation(builder_, node, result);
  }

  void lower_stmt(const Assign& node) {
    if (node.var.is_tile()) {
      write_region(tile_storage_.at(node.var.get()), {}, node.value);
    } else {
      builder_.emit_stmt(Assign{node.var, prepare_expr(node.value)});
    }
  }

  /// Prepares the operands of the scatter `node` and returns its shape. An operand that reads the target is copied
  /// first.
  template <class Node>
  Shape prepare_scatter(Node& node) {
    const Shape shape = make_expr(Load{node.destination, {}}).shape();
    for_each_field<Expr>(node, [&](Expr& operand) {
      operand = prepare_expr(operand);
      if (shape.empty()) return;
      if (!operand.is_tile()) {
        operand = builder_.bind_scalar(operand);
      } else if (builder_.collect_reads(operand).contains(get_root_buffer(node.destination.buffer))) {
        operand = read_region(builder_.materialize_tile(operand, "snapshot"));
      }
    });
    return shape;
  }

  void lower_stmt(Store node) {
    NestBody nest = builder_.create_body(prepare_scatter(node));
    const Expr value = nest.get_element(node.value);
    const Access target = nest.get_element(node.destination, nest.position);
    nest.emit_stmt(Store{.destination = target,
                         .value = value,
                         .has_lane_conflicts = node.has_lane_conflicts,
                         .reduction_op = node.reduction_op});
    // Vector lanes are stored in order, so the last write to a repeated index takes effect.
    emit_in_order(nest, target, true);
  }

  /// Emits `nest` in iteration order. Only axes along which `target` is injective are distributed across threads.
  void emit_in_order(const NestBody& nest, const Access& target, bool is_vector) {
    Effects body_effects = compute_effects(nest.stmts);
    for (const Expr& subscript : nest.position) body_effects.declarations.insert(subscript.get());
    std::vector<int> disjoint_axes;
    for (int axis = 0; nest.is_cooperative && axis < std::ssize(nest.shape); ++axis) {
      const Expr& axis_index = nest.position[axis];
      const auto is_injective = [&](const Expr& subscript) {
        const std::int64_t step = as_int(analysis::compute_stride(subscript, axis_index)).value_or(0);
        return step % 2 != 0 && !body_effects.may_affect(substitute_var(subscript, axis_index, index(0)));
      };
      if (axis_index.as<Variable>() != nullptr && std::ranges::any_of(target.indices, is_injective))
        disjoint_axes.push_back(axis);
    }
    const Block serial_nest = nest.wrap_in_loops(
        nest.stmts, remove_axes(get_all_axes(nest.shape.size()), disjoint_axes), LoopKind::Serial, is_vector);
    append_block(*builder_.out, nest.wrap_in_loops(serial_nest, disjoint_axes, LoopKind::Independent, false));
  }

  void lower_stmt(Atomic node) {
    NestBody nest = builder_.create_body(prepare_scatter(node));
    const Var old_value =
        node.old_value.is_tile() ? Var(node.old_value.name(), node.old_value.dtype()) : node.old_value;
    const Expr value = nest.get_element(node.value);
    const Expr expected = node.expected_value ? nest.get_element(node.expected_value) : Expr();
    const Access target = nest.get_element(node.destination, nest.position);
    nest.emit_stmt(Atomic{node.op, old_value, target, value, expected});
    const bool is_read = read_variables_.contains(node.old_value.get());
    if (node.old_value.is_tile() && is_read) {
      const Region& old_values = tile_storage_[node.old_value.get()] =
          builder_.allocate_region(old_value.name(), old_value.dtype(), nest.shape);
      nest.emit_stmt(Store{make_region_access(old_values, nest.position), old_value});
    }
    if (!nest.is_cooperative || is_read || node.op >= AtomicOp::Exchange) return emit_in_order(nest, target, false);
    append_block(*builder_.out,
                 nest.wrap_in_loops(nest.stmts, get_all_axes(nest.shape.size()), LoopKind::Independent, false));
  }

  void lower_stmt(Invoke node) {
    Shape shape;
    for (Expr& operand : node.operands) {
      operand = prepare_expr(operand);
      if (!operand.is_tile()) continue;
      shape = operand.shape();
      if (builder_.compute_cost(operand) > 0) operand = read_region(builder_.materialize_tile(operand, "snapshot"));
    }
    NestBody nest = builder_.create_body(shape);
    for (Expr& operand : node.operands) operand = nest.get_element(operand);
    const Var tile_result = node.result;
    if (tile_result && tile_result.is_tile()) node.result = Var(tile_result.name(), tile_result.dtype());
    nest.emit_stmt(node);
    if (tile_result && tile_result.is_tile()) {
      const Region& results = tile_storage_[tile_result.get()] =
          builder_.allocate_region(tile_result.name(), tile_result.dtype(), shape);
      nest.emit_stmt(Store{NestBody::get_element(results, {}, {}, nest.position), node.result});
    }
    append_block(*builder_.out, nest.wrap_in_loops(nest.stmts, get_all_axes(shape.size()), LoopKind::Serial, false));
  }

  void lower_stmt(Assert node) {
    for_each_field<Expr>(node, [&](Expr& operand) { operand = prepare_expr(operand); });
    NestBody nest = builder_.create_body(node.condition.shape());
    for_each_field<Expr>(node, [&](Expr& operand) { operand = nest.get_element(operand); });
    nest.emit_stmt(node);
    append_block(*builder_.out,
                 nest.wrap_in_loops(nest.stmts, get_all_axes(nest.shape.size()), LoopKind::Independent, true));
  }

  /// Lowers a print. Each tile is stored to memory and replaced by a `TileArgument` of its address and extents.
  void lower_stmt(Print node) {
    for (Expr& value : node.message.values) {
      value = prepare_expr(value);
      if (!value.is_tile()) continue;
      std::vector<Expr> operands = value.shape();
      operands.insert(operands.begin(),
                      make_expr(Address{make_unchecked_access(builder_.pack_tile(value), {index(0)})}));
      value = call(Intrinsic::TileArgument, {}, std::move(operands), value.dtype());
    }
    builder_.emit_stmt(std::move(node));
  }

  LoopNestBuilder builder_;
  const CooperativeTileLowering* cooperative_lowering_;
  StorageSet read_variables_;
  StorageSet right_operands_;  ///< The right operands of matmuls, which are stored row-major to avoid repacking.
  std::unordered_map<StorageId, Region> tile_storage_;
};

}  // namespace

Block lower_tiles(const Function& function, const TileOptions& options) {
  return TileLowerer(function, options).lower_block(function.body);
}

}  // namespace kiln::passes
