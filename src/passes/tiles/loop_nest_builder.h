// Builds loop nests over the elements of tiles.
//
// A tile expression is "element-wise" if each element can be computed independently: it consists of operations, ramps,
// slices, loads, scalars that are already computed, and recomputed variables.
#pragma once

#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/effects.h"
#include "ir/function.h"
#include "passes/simd.h"

namespace kiln::passes {

/// One scalar index for each axis.
using Position = std::vector<ir::Expr>;

/// A tile variable that has no storage: each use computes the elements that it needs.
struct RecomputedTile {
  ir::Expr value;
  int cost;
  ir::StorageSet reads;
};

/// The body of a loop nest, built over fresh index variables before the loop order is chosen.
///
///   NestBody nest = builder.create_body({m, n});   // `position` is (i, j)
///   nest.emit_stmt(Store{target, nest.get_element(tile)});
///   nest.wrap_in_loops(nest.stmts, {0, 1}, ...);   // for i: for j: target = tile[i, j]
///
/// An axis of extent 1 has the constant index 0 and gets no loop. A recomputed tile is evaluated once per position.
class NestBody {
 public:
  NestBody(const std::unordered_map<const ir::ExprNode*, RecomputedTile>& recomputed_tiles, ir::Shape extents,
           SourceLoc loc);

  /// Returns the element of the element-wise `tile` at `coordinates`. May append to `stmts`.
  ir::Expr get_element(const ir::Expr& tile, const Position& coordinates);
  ir::Expr get_element(const ir::Expr& tile) { return get_element(tile, position); }
  ir::Access get_element(const ir::Access& access, const Position& coordinates);
  /// Returns an access to an element of `region`. If `offsets` is not empty, it is masked off outside the region.
  static ir::Access get_element(const ir::Region& region, const std::vector<ir::Expr>& offsets,
                                const ir::Shape& tile_shape, const Position& coordinates);

  void emit_stmt(ir::StmtKind stmt) { stmts.emplace_back(std::move(stmt), loc_); }

  /// Wraps `inner_body` in a loop for each of `axes`, outermost first. `is_vector` makes the innermost a vector loop.
  [[nodiscard]] ir::Block wrap_in_loops(ir::Block inner_body, const std::vector<int>& axes, ir::LoopKind kind,
                                        bool is_vector) const;

  ir::Shape shape;
  Position position;
  ir::Block stmts;
  bool is_cooperative = false;  ///< Whether non-serial loops are distributed across the threads of a block.

 private:
  const std::unordered_map<const ir::ExprNode*, RecomputedTile>& recomputed_tiles_;
  std::vector<ir::Var> indices_;
  std::map<const ir::ExprNode*, std::vector<std::pair<Position, ir::Expr>>> element_cache_;
  SourceLoc loc_;
};

/// Emits loop nests that compute tiles, and allocates their storage.
///
/// For example, `materialize_tile(exp(x), "t")` appends to `out`:
///   t: Var[n]; for i in lanes: t[i] = exp(x[i])
///
/// Tile arguments must be element-wise, and every tile variable in them must be in `recomputed_tiles`. The caller sets
/// `out` and `loc` before emitting.
class LoopNestBuilder {
 public:
  LoopNestBuilder(const ir::Function& function, Simd vector_unit);

  void emit_stmt(ir::StmtKind stmt) { out->emplace_back(std::move(stmt), loc); }
  /// Returns `scalar` if it is a literal, or else a new variable that holds its current value.
  ir::Expr bind_scalar(const ir::Expr& scalar, const std::string& name = "t");

  [[nodiscard]] NestBody create_body(const ir::Shape& shape) const;

  /// Returns the axes from outermost to innermost, ordered so that most accesses of `body` are contiguous.
  /// `result` is an additional expression that the statements of `body` do not contain yet.
  [[nodiscard]] std::vector<int> choose_loop_order(const NestBody& body, const ir::Expr& result = {}) const;

  /// Allocates a local buffer whose axes are laid out in `order`, by default row-major.
  ir::Region allocate_region(const std::string& name, DType dtype, const ir::Shape& shape, std::vector<int> order = {});

  /// Computes the element-wise `tile` into a new buffer, whose layout follows the tile's loads unless `is_row_major`.
  ir::Region materialize_tile(const ir::Expr& tile, const std::string& name, bool is_row_major = false);
  /// Computes the element-wise `tile` into a new dense, row-major buffer.
  ir::Buffer pack_tile(const ir::Expr& tile);
  /// Writes `value`, an element-wise tile or a scalar, as `CopyOut` does. `value` may read `destination`.
  void store_tile(const ir::Region& destination, const std::vector<ir::Expr>& offsets, const ir::Expr& value);

  /// Recomputing an element costs no more than storing and loading it, up to this many instructions.
  static constexpr int max_recompute_cost = 4;

  [[nodiscard]] RecomputedTile describe_recomputed(const ir::Expr& tile) const {
    return {tile, compute_cost(tile), collect_reads(tile)};
  }
  /// Returns whether `slice` is a broadcast whose source is too expensive to recompute for each repetition.
  [[nodiscard]] bool should_store_source(const ir::Slice& slice) const;
  [[nodiscard]] bool has_argument(const ir::StorageSet& buffers) const;

  /// Returns the instruction count for one element of `tile`, including its recomputed variables.
  [[nodiscard]] int compute_cost(const ir::Expr& tile) const;
  [[nodiscard]] ir::StorageSet collect_reads(const ir::Expr& tile) const;
  /// Returns the region that `tile` loads, or nullopt if `tile` is not a direct load.
  [[nodiscard]] std::optional<ir::Region> as_region(const ir::Expr& tile) const;
  [[nodiscard]] bool is_contiguous(const ir::Region& region, std::size_t axis) const;
  [[nodiscard]] std::optional<int> get_contiguous_axis(const ir::Buffer& buffer, std::size_t rank) const;

  [[nodiscard]] bool is_argument(const ir::Buffer& buffer) const {
    return argument_contiguous_axes_.contains(buffer) || buffer->base;
  }

  Simd simd;
  int idle_thread_count = 1;  ///< The number of threads available to the next emitted nest.
  bool use_prefetches = false;
  bool is_cooperative = false;  ///< Copied to each new `NestBody`.
  ir::Block* out = nullptr;
  SourceLoc loc;
  std::unordered_map<const ir::ExprNode*, RecomputedTile> recomputed_tiles;

 private:
  std::unordered_map<ir::Buffer, std::optional<int>> argument_contiguous_axes_;
};

/// Returns an access to the element of `region` at `position`.
inline ir::Access make_region_access(const ir::Region& region, const Position& position) {
  return NestBody::get_element(region, {}, {}, position);
}

/// Returns `items` without the entries at `axes`, which must be in ascending order.
template <class T>
std::vector<T> remove_axes(const std::vector<T>& items, const std::vector<int>& axes) {
  std::vector<T> remaining_items;
  for (int axis = 0; axis < std::ssize(items); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) remaining_items.push_back(items[axis]);
  }
  return remaining_items;
}

/// Returns the axes 0, 1, ..., `rank` - 1.
std::vector<int> get_all_axes(std::size_t rank);

}  // namespace kiln::passes
