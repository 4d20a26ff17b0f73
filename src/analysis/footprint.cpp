#include "analysis/footprint.h"

#include <algorithm>

#include "analysis/accesses.h"
#include "ir/build.h"
#include "ir/operands.h"
#include "ir/strided_slice.h"

namespace kiln::analysis {
namespace {

using namespace ir;

/// Calls `visit` for each access to `buffer`, with `ranges` holding the facts that are true at that access.
struct AccessWalker final : RangeRewriter {
  Buffer buffer;
  std::function<void(const Access&)> visit;

  AccessWalker(RangeAnalysis& outer_ranges, const Block& stmts, Buffer target_buffer,
               std::function<void(const Access&)> callback)
      : RangeRewriter(outer_ranges, stmts), buffer(std::move(target_buffer)), visit(std::move(callback)) {
    trusts_checks = false;
  }

  void visit_access(Access& access) override {
    if (access.buffer != buffer) return;
    const std::size_t checkpoint = ranges.get_checkpoint();
    if (access.mask) ranges.assume_condition(access.mask);
    visit(access);
    ranges.restore_checkpoint(checkpoint);
  }
};

const Stmt* find_first_accessing_stmt(const Block& block, const Buffer& buffer) {
  const auto it =
      std::ranges::find_if(block, [&](const Stmt& stmt) { return compute_effects(stmt).may_access(buffer.get()); });
  return it == block.end() ? nullptr : &*it;
}

/// Returns the access that `stmt` writes on every path before any other use of `buffer`, or null. Appends the
/// enclosing loops to `loops`.
const Access* find_first_write(const Stmt* stmt, const Buffer& buffer, std::vector<const For*>* loops) {
  if (stmt == nullptr) return nullptr;
  bool reads_buffer = false;
  for_each_operand(*stmt, [&](const Expr& operand) { reads_buffer |= reads_any(operand, {buffer.get()}); });
  if (reads_buffer) return nullptr;
  if (const auto* store = stmt->as<Store>()) return store->destination.mask ? nullptr : &store->destination;
  if (const auto* loop = stmt->as<For>();
      loop != nullptr && loops != nullptr && !compute_effects(loop->body).has_jump()) {
    loops->push_back(loop);
    return find_first_write(find_first_accessing_stmt(loop->body, buffer), buffer, loops);
  }
  const auto* branch = stmt->as<If>();
  if (branch == nullptr) return nullptr;
  const Access* then_write = find_first_write(find_first_accessing_stmt(branch->then_block, buffer), buffer, nullptr);
  const Access* else_write = find_first_write(find_first_accessing_stmt(branch->else_block, buffer), buffer, nullptr);
  return then_write != nullptr && else_write != nullptr && are_identical(then_write->indices, else_write->indices)
             ? then_write
             : nullptr;
}

}  // namespace

bool has_only_scalar_accesses(const Block& block, const Buffer& buffer) {
  bool is_scalar_only = true;
  const auto check_accesses = [&](const auto& kind) {
    for_each_field<Region>(kind, [&](const Region& region) {
      is_scalar_only &= get_root_buffer(region.buffer) != get_root_buffer(buffer);
    });
    for_each_field<Access>(kind, [&](const Access& access) {
      is_scalar_only &= get_root_buffer(access.buffer) != get_root_buffer(buffer) ||
                        (access.buffer == buffer && !make_expr(Load{access, {}}).is_tile());
    });
  };
  walk_preorder(block, [&](const Stmt& stmt) { check_accesses(stmt->kind); });
  walk_exprs(block, [&](const Expr& expr) { check_accesses(expr->kind); });
  return is_scalar_only;
}

IndexBounds compute_footprint(RangeAnalysis& ranges, const Block& block, const Buffer& buffer, std::size_t rank) {
  const Effects block_effects = compute_effects(block);
  std::vector<IndexBounds> access_bounds;
  AccessWalker(ranges, block, buffer, [&](const Access& access) {
    IndexBounds& bounds = access_bounds.emplace_back();
    for (const Expr& index_expr : access.indices) {
      bounds.emplace_back(ranges.find_bound(index_expr, BoundSide::Lower, make_outer_scope_predicate(block_effects)),
                          ranges.find_bound(index_expr, BoundSide::Upper, make_outer_scope_predicate(block_effects)));
    }
  }).visit_block(block);
  IndexBounds bounding_box = access_bounds.empty() ? IndexBounds(rank) : access_bounds[0];
  for (const IndexBounds& bounds : access_bounds) {
    for (std::size_t axis = 0; axis < rank; ++axis) {
      auto& [first, last] = bounding_box[axis];
      first = first && bounds[axis].first ? ranges.simplify_expr(min(first, bounds[axis].first)) : Expr();
      last = last && bounds[axis].second ? ranges.simplify_expr(max(last, bounds[axis].second)) : Expr();
    }
  }
  return bounding_box;
}

std::optional<IndexBounds> find_overwritten_bounds(const Stmt& nest, const Buffer& buffer) {
  std::vector<const For*> loops;
  const Access* write_access =
      has_only_scalar_accesses({nest}, buffer) ? find_first_write(&nest, buffer, &loops) : nullptr;
  if (write_access == nullptr) return std::nullopt;
  bool is_valid = true;
  for_each_access(nest, [&](const Access& access, bool) {
    is_valid &= access.buffer != buffer || are_identical(access.indices, write_access->indices);
  });
  const Effects block_effects = compute_effects(nest);
  IndexBounds bounds;
  for (const Expr& index_expr : write_access->indices) {
    const auto loop =
        std::ranges::find_if(loops, [&](const For* candidate) { return uses_var(index_expr, candidate->index); });
    if (loop == loops.end()) {
      bounds.emplace_back(index_expr, index_expr);
    } else {
      const Expr offset = to_linear_form(index_expr - (*loop)->index).to_expr();
      is_valid &= is_int((*loop)->step, 1);
      bounds.emplace_back((*loop)->begin + offset, (*loop)->end + offset - index(1));
      loops.erase(loop);
    }
    is_valid &= !block_effects.may_affect(bounds.back().first) && !block_effects.may_affect(bounds.back().second);
  }
  return is_valid && loops.empty() ? std::optional(bounds) : std::nullopt;
}

bool is_written_before_read(RangeAnalysis& ranges, const Block& block, const Buffer& buffer, const Shape& shape) {
  const Stmt* first_stmt = find_first_accessing_stmt(block, buffer);
  if (first_stmt == nullptr) return true;
  if (const auto* copy = first_stmt->as<CopyOut>())
    return copy->offsets.empty() && is_full_slice(copy->destination.strided_slice, shape) &&
           !compute_effects(*first_stmt).reads.contains(buffer.get());
  const std::optional<IndexBounds> overwritten_bounds = find_overwritten_bounds(*first_stmt, buffer);
  if (!overwritten_bounds) return false;
  std::vector<std::size_t> partial_axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const auto& [low, high] = (*overwritten_bounds)[axis];
    const Expr trailing_count = ranges.simplify_expr(shape[axis] - index(1) - high);
    if (!ranges.can_prove((low <= index(0)) & (trailing_count <= index(0)))) partial_axes.push_back(axis);
  }
  bool is_covered = partial_axes.empty() || has_only_scalar_accesses(block, buffer);
  AccessWalker(ranges, block, buffer, [&](const Access& access) {
    for (const std::size_t axis : partial_axes) {
      const Expr& index_expr = access.indices[axis];
      is_covered &= ranges.can_prove(((*overwritten_bounds)[axis].first <= index_expr) &
                                     (index_expr <= (*overwritten_bounds)[axis].second));
    }
  }).visit_block(block);
  return is_covered;
}

}  // namespace kiln::analysis
