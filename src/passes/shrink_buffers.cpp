// Moves a local buffer into the only loop that uses it, if each iteration accesses a disjoint slab along some axis.
//   t[n, m]; for i in range(0, n, s): ... t[i + r, j] ...   =>   for i in range(0, n, s): t[s, m]; ... t[r, j] ...
// where 0 <= r < s. A buffer left with one element becomes a variable. Expects checks to be explicit.
#include "passes/shrink_buffers.h"

#include <algorithm>
#include <utility>

#include "analysis/buffer_users.h"
#include "analysis/ranges.h"
#include "ir/build.h"
#include "ir/masking.h"

namespace kiln::passes {
namespace {

using namespace ir;

Expr get_slab_offset(const Expr& subscript, const Expr& loop_index) {
  return analysis::to_linear_form(subscript - loop_index).to_expr();
}

/// Finds, for each local buffer and enclosing loop, the axes along which an access may leave the iteration's slab.
struct SlabFinder final : analysis::RangeRewriter {
  using RangeRewriter::RangeRewriter;
  std::vector<const For*> enclosing_loops;
  /// For each buffer and loop index, a bit mask of the axes that cannot be shrunk.
  std::map<std::pair<StorageId, StorageId>, unsigned> excluded_axes;
  StorageSet local_buffers;

  [[nodiscard]] bool is_fixed(const Expr& expr) const { return ranges.is_fixed(expr); }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    if (const auto* allocate = stmt.as<Allocate>()) local_buffers.insert(allocate->buffer.get());
    if (const auto* loop = stmt.as<For>()) enclosing_loops.push_back(loop);
    out.push_back(rebuild_node(stmt));
    if (stmt.as<For>() != nullptr) enclosing_loops.pop_back();
  }

  void visit_access(Access& access) override {
    if (!local_buffers.contains(access.buffer.get())) return;
    for (const For* loop : enclosing_loops) {
      unsigned& axis_mask = excluded_axes[{access.buffer.get(), loop->index.get()}];
      for (std::size_t axis = 0; axis < access.indices.size(); ++axis) {
        const Expr& subscript = access.indices[axis];
        const Expr slab_offset = uses_var(subscript, loop->index) ? get_slab_offset(subscript, loop->index) : Expr();
        if (!slab_offset || !ranges.is_fixed(loop->step) ||
            !ranges.can_prove((index(0) <= slab_offset) & (slab_offset < loop->step)))
          axis_mask |= 1U << axis;
      }
    }
  }
};

class BufferShrinker final : public Rewriter {
 public:
  explicit BufferShrinker(const Function& function) : finder_(function) {
    finder_.visit_block(function.body);
    walk_preorder(function.body, [&](const Stmt& stmt) {
      if (const auto* alias = stmt.as<Alias>()) address_taken_buffers_.insert(get_root_buffer(alias->buffer));
      if (is_vector_loop(stmt)) vector_store_targets_.merge(compute_effects(stmt).writes);
      if (const auto* atomic = stmt.as<Atomic>())
        address_taken_buffers_.insert(get_root_buffer(atomic->destination.buffer));
    });
    walk_exprs(function.body, [&](const Expr& expr) {
      if (const auto* address = expr.as<Address>())
        address_taken_buffers_.insert(get_root_buffer(address->access.buffer));
    });
  }

  Block visit_block(const Block& stmts) override {
    const analysis::BufferUsers buffer_users = analysis::find_buffer_users(stmts);
    std::unordered_map<std::size_t, Block> moved_allocations;
    Block out;
    for (std::size_t i = 0; i < stmts.size(); ++i) {
      if (const auto* allocate = stmts[i].as<Allocate>();
          allocate != nullptr && !address_taken_buffers_.contains(allocate->buffer.get())) {
        const std::vector<std::size_t>& users = buffer_users.at(allocate->buffer.get());
        if (const auto shrunk_allocation =
                users.size() == 1 ? shrink_allocation(*allocate, stmts[users[0]]) : std::nullopt) {
          moved_allocations[users[0]].emplace_back(*shrunk_allocation, stmts[i]->loc);
          continue;
        }
      }
      const auto allocations = moved_allocations.find(i);
      const auto prepend_allocations = [&](const Block& body) {
        append_block(allocations->second, body);
        return allocations->second;
      };
      visit_stmt(allocations == moved_allocations.end() ? stmts[i] : map_blocks(stmts[i], prepend_allocations), out);
    }
    return out;
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    const auto* allocate = stmt.as<Allocate>();
    const auto* store = stmt.as<Store>();
    if (allocate != nullptr && get_static_size(allocate->shape) == 1 && can_become_variable(allocate->buffer.get())) {
      const Var& var = scalars_[allocate->buffer] = Var(allocate->buffer->name, allocate->buffer->dtype);
      out.emplace_back(Let{var, constant(var.dtype(), 0)}, stmt->loc);
    } else if (store != nullptr && scalars_.contains(store->destination.buffer)) {
      const Var& var = scalars_.at(store->destination.buffer);
      out.emplace_back(Assign{var, visit_expr(apply_store_mask(*store, var))}, stmt->loc);
    } else {
      const bool was_in_vector_loop = std::exchange(is_in_vector_loop_, is_in_vector_loop_ || is_vector_loop(stmt));
      out.push_back(rebuild_node(stmt));
      is_in_vector_loop_ = was_in_vector_loop;
    }
  }

  Expr visit_expr(const Expr& expr) override {
    const auto* load = expr.as<Load>();
    if (load == nullptr || !scalars_.contains(load->source.buffer)) return rebuild_node(expr);
    const Var& var = scalars_.at(load->source.buffer);
    return load->source.mask ? rebuild_node(apply_load_mask(*load, var)) : Expr(var);
  }

  void visit_access(Access& access) override {
    for (const auto& [axis, loop_index] : slabs_[access.buffer])
      access.indices[axis] = get_slab_offset(access.indices[axis], loop_index);
  }

 private:
  static bool is_vector_loop(const Stmt& stmt) { return stmt.as<For>() != nullptr && stmt.as<For>()->is_vectorized; }

  /// Returns whether `buffer` can become a variable. The lanes of a vector loop cannot write to one variable.
  [[nodiscard]] bool can_become_variable(StorageId buffer) const {
    return !address_taken_buffers_.contains(buffer) && (is_in_vector_loop_ || !vector_store_targets_.contains(buffer));
  }

  std::optional<Allocate> shrink_allocation(Allocate allocate, const Stmt& user) {
    const auto* loop = user.as<For>();
    if (loop == nullptr) return std::nullopt;
    const auto it = finder_.excluded_axes.find({allocate.buffer.get(), loop->index.get()});
    auto& slabs = slabs_[allocate.buffer];
    const Effects header_effects = compute_effects(remove_nested_stmts(user));
    for (std::size_t axis = 0; it != finder_.excluded_axes.end() && axis < allocate.shape.size(); ++axis) {
      if ((it->second >> axis & 1U) != 0 || header_effects.reads.contains(allocate.buffer.get())) continue;
      Shape shape = allocate.shape;
      // A second loop along the same axis indexes the already shrunk buffer, which `finder_` has not analyzed.
      if (std::ranges::count(slabs, axis, &Slab::first) > 0) continue;
      shape[axis] = min(loop->step, as_int(loop->step) && !as_int(shape[axis]) ? loop->step : shape[axis]);
      if (loop->is_vectorized && get_static_size(shape) != 1) continue;
      if (!std::ranges::all_of(shape, [&](const Expr& extent) { return finder_.is_fixed(extent); })) continue;
      slabs.emplace_back(axis, loop->index);
      allocate.shape = std::move(shape);
      return allocate;
    }
    return std::nullopt;
  }

  using Slab = std::pair<std::size_t, Expr>;
  SlabFinder finder_;
  StorageSet address_taken_buffers_, vector_store_targets_;
  bool is_in_vector_loop_ = false;
  std::unordered_map<Buffer, std::vector<Slab>> slabs_;
  std::unordered_map<Buffer, Var> scalars_;
};

}  // namespace

Block shrink_buffers(const Function& function) { return BufferShrinker(function).visit_block(function.body); }

}  // namespace kiln::passes
