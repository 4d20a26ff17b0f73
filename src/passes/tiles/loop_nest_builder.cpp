#include "passes/tiles/loop_nest_builder.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "analysis/accesses.h"
#include "analysis/linear.h"
#include "analysis/work.h"
#include "ir/build.h"
#include "ir/strided_slice.h"
#include "ir/traverse.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// The cost of a strided vector access relative to a contiguous one.
constexpr int strided_cost = 12;
constexpr int max_repeat_count = 16;

/// Returns whether a broadcast keeps its last axis, so that elements are computed in full vectors, and repeats
/// at most `max_repeat_count` times along each other axis.
bool is_row_broadcast(const StridedSlice& strided_slice) {
  const auto exceeds_repeat_limit = [](const StridedSlice::Axis& axis) {
    return !axis.source_axis && as_int(axis.extent) > max_repeat_count;
  };
  return strided_slice.axes.back().source_axis && std::ranges::none_of(strided_slice.axes, exceeds_repeat_limit);
}

/// Returns whether `tile` is a load of indices. It stays in the nest, so that upcoming rows can be prefetched.
bool is_index_load(const Expr& tile) {
  const Apply* cast_op = as_op(tile, Op::Cast);
  return tile.dtype() == DType::Int64 && (cast_op != nullptr ? cast_op->operands[0] : tile).as<Load>() != nullptr;
}

}  // namespace

std::vector<int> get_all_axes(std::size_t rank) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

NestBody::NestBody(const std::unordered_map<const ExprNode*, RecomputedTile>& recomputed_tiles, Shape extents,
                   SourceLoc loc)
    : shape(std::move(extents)), recomputed_tiles_(recomputed_tiles), loc_(std::move(loc)) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    indices_.emplace_back(std::string(1, static_cast<char>('i' + axis)), DType::Int64);
    position.push_back(is_int(shape[axis], 1) ? index(0) : indices_.back());
  }
}

Access NestBody::get_element(const Access& access, const Position& coordinates) {
  Access scalar_access = access;
  for (Expr& subscript : scalar_access.indices) subscript = get_element(subscript, coordinates);
  if (scalar_access.mask) scalar_access.mask = get_element(scalar_access.mask, coordinates);
  return scalar_access;
}

Access NestBody::get_element(const Region& region, const std::vector<Expr>& offsets, const Shape& tile_shape,
                             const Position& coordinates) {
  Position shifted_position = coordinates;
  Expr in_bounds_mask;
  for (std::size_t axis = 0; axis < offsets.size(); ++axis) {
    const Expr& extent = region.strided_slice.axes[axis].extent;
    // The offset is clamped so that the bounds below cannot overflow.
    const Expr offset = min(max(offsets[axis], index(0) - tile_shape[axis]), extent);
    in_bounds_mask = conjoin_optional(in_bounds_mask,
                                      (index(0) - offset <= coordinates[axis]) & (coordinates[axis] < extent - offset));
    shifted_position[axis] = offsets[axis] + coordinates[axis];
  }
  return {region.buffer, compute_source_indices(region.strided_slice, shifted_position), in_bounds_mask, region.loc,
          false};
}

Expr NestBody::get_element(const Expr& tile, const Position& coordinates) {
  if (!tile.is_tile()) return tile;
  if (const auto* node = tile.as<Ramp>()) return node->base + coordinates[0] * node->step;
  if (const auto* node = tile.as<Slice>())
    return get_element(node->tile, compute_source_indices(node->strided_slice, coordinates));
  if (const auto* node = tile.as<CopyIn>())
    return make_expr(Load{get_element(node->source, node->offsets, node->shape, coordinates), node->pad_value});
  if (const auto* node = tile.as<Load>())
    return make_expr(Load{get_element(node->source, coordinates),
                          node->masked_value ? get_element(node->masked_value, coordinates) : Expr()});
  if (tile.as<Apply>() != nullptr)
    return map_operands(tile, [&](const Expr& operand) { return get_element(operand, coordinates); });

  const RecomputedTile& recomputed_tile = recomputed_tiles_.at(tile.get());
  if (recomputed_tile.cost == 0) return get_element(recomputed_tile.value, coordinates);
  auto& cached_elements = element_cache_[tile.get()];
  const auto it =
      std::ranges::find_if(cached_elements, [&](const auto& entry) { return are_identical(entry.first, coordinates); });
  if (it != cached_elements.end()) return it->second;
  const Var var(tile.as<Variable>()->name, tile.dtype());
  emit_stmt(Let{var, get_element(recomputed_tile.value, coordinates)});
  cached_elements.emplace_back(coordinates, var);
  return var;
}

Block NestBody::wrap_in_loops(Block inner_body, const std::vector<int>& axes, LoopKind kind, bool is_vector) const {
  for (const int axis : axes | std::views::reverse) {
    if (is_int(shape[axis], 1)) continue;
    For loop = make_range_loop(indices_[axis], shape[axis], std::move(inner_body), kind);
    if (is_cooperative && kind != LoopKind::Serial) loop.role = LoopRole::Tile;
    loop.is_vectorized = is_cooperative ? loop.role == LoopRole::Tile : std::exchange(is_vector, false);
    inner_body = {Stmt(std::move(loop), loc_)};
  }
  return inner_body;
}

LoopNestBuilder::LoopNestBuilder(const Function& function, Simd vector_unit) : simd(vector_unit) {
  for (const Param& param : function.params) {
    if (const auto* array = param.as_array()) argument_contiguous_axes_[array->buffer] = array->contiguous_axis;
  }
}

NestBody LoopNestBuilder::create_body(const Shape& shape) const {
  NestBody nest(recomputed_tiles, shape, loc);
  nest.is_cooperative = is_cooperative;
  return nest;
}

Expr LoopNestBuilder::bind_scalar(const Expr& scalar, const std::string& name) {
  if (scalar.as<Literal>() != nullptr) return scalar;
  const Var var(name, scalar.dtype());
  emit_stmt(Let{var, scalar});
  return var;
}

std::optional<int> LoopNestBuilder::get_contiguous_axis(const Buffer& buffer, std::size_t rank) const {
  const auto it = argument_contiguous_axes_.find(buffer);
  return it != argument_contiguous_axes_.end() ? it->second : static_cast<int>(rank) - 1;
}

bool LoopNestBuilder::is_contiguous(const Region& region, std::size_t axis) const {
  const StridedSlice::Axis& slice_axis = region.strided_slice.axes[axis];
  return slice_axis.source_axis &&
         slice_axis.source_axis == get_contiguous_axis(region.buffer, region.strided_slice.origin.size()) &&
         is_int(slice_axis.step, 1);
}

std::vector<int> LoopNestBuilder::choose_loop_order(const NestBody& body, const Expr& result) const {
  Block stmts = body.stmts;
  if (result) stmts.emplace_back(Evaluate{result});
  const auto compute_innermost_cost = [&](int axis) {
    if (is_int(body.shape[axis], 1)) return std::numeric_limits<double>::infinity();
    double total_cost = 1 + analysis::estimate_instruction_count(stmts);
    analysis::for_each_access(stmts, [&](const Access& access, bool) {
      for (int i = 0; i < std::ssize(access.indices); ++i) {
        const auto stride = as_int(analysis::compute_stride(access.indices[i], body.position[axis]));
        const bool is_unit_stride =
            get_contiguous_axis(access.buffer, access.indices.size()) == i && (stride == 1 || stride == -1);
        if (stride != 0 && !is_unit_stride) total_cost += strided_cost;
      }
    });
    const auto lane_count = static_cast<double>(simd.get_lane_count(DType::Float32));
    return total_cost * std::max(1.0, lane_count / static_cast<double>(as_int(body.shape[axis]).value_or(INT64_MAX)));
  };
  std::vector<int> order = get_all_axes(body.shape.size());
  if (order.size() < 2) return order;
  const int innermost_axis = std::ranges::min(order | std::views::reverse, {}, compute_innermost_cost);
  if (innermost_axis == 0) std::ranges::reverse(order);
  std::erase(order, innermost_axis);
  order.push_back(innermost_axis);
  return order;
}

Region LoopNestBuilder::allocate_region(const std::string& name, DType dtype, const Shape& shape,
                                        std::vector<int> order) {
  if (order.empty()) order = get_all_axes(shape.size());
  Region region{make_buffer(name, dtype), make_full_slice(shape), loc};
  Shape storage_shape;
  for (const int axis : order) {
    region.strided_slice.axes[axis].source_axis = static_cast<int>(storage_shape.size());
    storage_shape.push_back(shape[axis]);
  }
  emit_stmt(Allocate{region.buffer, storage_shape, false});
  return region;
}

Region LoopNestBuilder::materialize_tile(const Expr& tile, const std::string& name, bool is_row_major) {
  NestBody nest = create_body(tile.shape());
  const Expr value = nest.get_element(tile);
  const std::vector<int> order = is_row_major ? get_all_axes(tile.rank()) : choose_loop_order(nest, value);
  Region region = allocate_region(name, tile.dtype(), tile.shape(), order);
  nest.emit_stmt(Store{NestBody::get_element(region, {}, {}, nest.position), value});
  append_block(*out, nest.wrap_in_loops(nest.stmts, order, LoopKind::Independent, true));
  return region;
}

Buffer LoopNestBuilder::pack_tile(const Expr& tile) {
  // The buffer is one-dimensional and accessed through an alias, because an alias has no row padding.
  const Buffer storage = allocate_region("packed", tile.dtype(), {compute_element_count(tile.shape())}).buffer;
  const Buffer shaped_alias = make_buffer("rows", tile.dtype(), storage);
  emit_stmt(Alias{shaped_alias, tile.shape()});
  store_tile({shaped_alias, make_full_slice(tile.shape()), loc}, {}, tile);
  return storage;
}

void LoopNestBuilder::store_tile(const Region& destination, const std::vector<Expr>& offsets, const Expr& value) {
  NestBody nest = create_body(value.is_tile() ? value.shape() : get_slice_shape(destination.strided_slice));
  const Access target = NestBody::get_element(destination, offsets, nest.shape, nest.position);
  const Expr element = nest.get_element(value);
  if (nest.stmts.empty() && !target.mask && are_identical(element, make_expr(Load{target, {}}))) return;
  nest.emit_stmt(Store{target, element});

  bool has_overlap = false;
  analysis::for_each_access(nest.stmts, [&](const Access& access, bool) {
    has_overlap |= get_root_buffer(access.buffer) == get_root_buffer(destination.buffer) &&
                   (access.buffer != destination.buffer || !are_identical(access.indices, target.indices));
  });
  if (has_overlap) {
    store_tile(destination, offsets, read_region(materialize_tile(value, "snapshot")));
  } else {
    append_block(*out, nest.wrap_in_loops(nest.stmts, choose_loop_order(nest), LoopKind::Independent, true));
  }
}

bool LoopNestBuilder::should_store_source(const Slice& slice) const {
  const auto& [source, strided_slice] = slice;
  return source.is_tile() && has_broadcast_axis(strided_slice) && !as_region(source) &&
         compute_cost(source) > (is_row_broadcast(strided_slice) ? max_recompute_cost : 1) &&
         (!is_index_load(source) || strided_slice.axes.back().source_axis);
}

bool LoopNestBuilder::has_argument(const StorageSet& buffers) const {
  return std::ranges::any_of(argument_contiguous_axes_,
                             [&](const auto& entry) { return buffers.contains(entry.first.get()); });
}

int LoopNestBuilder::compute_cost(const Expr& tile) const {
  int total_cost = analysis::estimate_instruction_count(tile);
  walk_preorder(tile, [&](const Expr& subexpr) {
    if (const auto it = recomputed_tiles.find(subexpr.get()); it != recomputed_tiles.end())
      total_cost += it->second.cost;
    const auto* copy = subexpr.as<CopyIn>();
    const auto is_unit_stride_axis = [&](int axis) {
      return is_contiguous(copy->source, axis) && !is_int(subexpr.shape()[axis], 1);
    };
    if (copy != nullptr && get_static_size(subexpr.shape()) != 1 &&
        argument_contiguous_axes_.contains(copy->source.buffer) &&
        std::ranges::none_of(get_all_axes(subexpr.rank()), is_unit_stride_axis)) {
      total_cost += strided_cost;
    }
  });
  return total_cost;
}

StorageSet LoopNestBuilder::collect_reads(const Expr& tile) const {
  StorageSet read_set = compute_effects(tile).reads;
  walk_preorder(tile, [&](const Expr& subexpr) {
    const auto it = recomputed_tiles.find(subexpr.get());
    if (it != recomputed_tiles.end()) read_set.insert(it->second.reads.begin(), it->second.reads.end());
  });
  return read_set;
}

std::optional<Region> LoopNestBuilder::as_region(const Expr& tile) const {
  if (const auto it = recomputed_tiles.find(tile.get()); it != recomputed_tiles.end())
    return as_region(it->second.value);
  if (const auto* copy = tile.as<CopyIn>(); copy != nullptr && copy->offsets.empty()) return copy->source;
  const auto* slice = tile.as<Slice>();
  std::optional<Region> region = slice != nullptr ? as_region(slice->tile) : std::nullopt;
  if (region) region->strided_slice = compose_slices(region->strided_slice, slice->strided_slice);
  return region;
}

}  // namespace kiln::passes
