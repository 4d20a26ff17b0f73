// Privatizes each local tensor in the innermost possible loop, and shrinks it to the part that one iteration uses.
//   t[n, m]; for i: for j: ... t[i, j] ...   =>   for i: for j: t = 0; ... t ...
// A tensor can be privatized if no two iterations access the same element, or if each iteration writes an element
// before reading it. A one-element tensor becomes a variable, and unobservable zero-initialization is removed.
#include "schedule/shrink_locals.h"

#include <algorithm>

#include "analysis/buffer_users.h"
#include "ir/build.h"
#include "schedule/loops.h"
#include "schedule/tensors.h"

namespace kiln::schedule {
namespace {

using namespace ir;

class LocalTensorShrinker final : public Walker {
 public:
  using Walker::Walker;

  std::function<bool(const Buffer&)> may_shrink = [](const Buffer&) { return true; };

  Block visit_block(const Block& original) override {
    if (std::ranges::none_of(original, [](const Stmt& stmt) { return stmt.as<Allocate>() != nullptr; }))
      return Walker::visit_block(original);
    Block stmts = original;
    const analysis::BufferUsers users = analysis::find_buffer_users(stmts);
    for (const Stmt& stmt : stmts) {
      if (const auto* let = stmt.as<Let>()) ranges.define_var(let->var, let->value);
    }
    std::vector<Block> replacements;
    for (const Stmt& stmt : stmts) replacements.push_back({stmt});
    for (std::size_t i = 0; i < stmts.size(); ++i) {
      const auto* allocation = stmts[i].as<Allocate>();
      if (allocation == nullptr) continue;
      context.shapes[allocation->buffer] = allocation->shape;
      const bool is_fixed =
          std::ranges::all_of(allocation->shape, [&](const Expr& extent) { return ranges.is_fixed(extent); });
      if (is_fixed && may_shrink(allocation->buffer))
        replacements[i] = shrink_tensor(*allocation, stmts[i]->loc, replacements, users.at(allocation->buffer.get()));
    }
    stmts.clear();
    for (const Block& replacement : replacements) append_block(stmts, replacement);
    return Walker::visit_block(stmts);
  }

 private:
  /// Shrinks `allocation` and rewrites its users in `replacements`. Returns the replacement for the allocation.
  Block shrink_tensor(Allocate allocation, const SourceLoc& loc, std::vector<Block>& replacements,
                      const std::vector<std::size_t>& user_indices) {
    const Buffer& tensor = allocation.buffer;
    Block users;
    for (const std::size_t user_index : user_indices) append_block(users, replacements[user_index]);
    const bool is_indexed = has_only_scalar_accesses(users, tensor);
    if (is_indexed && get_static_size(allocation.shape) == 1) {
      const Var var(tensor->name, tensor->dtype);
      const std::vector<Expr> origin(allocation.shape.size(), index(0));
      for (const std::size_t user_index : user_indices) {
        const Block checked_stmts = rewrite_accesses(replacements[user_index], tensor, allocation.shape,
                                                     [&](Access& access) { access.indices = origin; });
        replacements[user_index] = replace_element_with_variable(checked_stmts, load(tensor, origin), var);
        ranges.record_assignments(replacements[user_index]);
      }
      return {Stmt(Let{var, constant(tensor->dtype, 0)}, loc)};
    }
    if (users.size() == 1 && users[0].as<For>() != nullptr && is_countable(as_loop(users[0]))) {
      For loop = as_loop(users[0]);
      if ((is_indexed && try_privatize_slab(loop, allocation, loc)) || try_privatize_tensor(loop, allocation, loc)) {
        replacements[user_indices[0]] = {Stmt(std::move(loop), users[0]->loc)};
        return {};
      }
    }
    allocation.is_zeroed &= !is_indexed || !analysis::is_written_before_read(ranges, users, tensor, allocation.shape);
    return {Stmt(std::move(allocation), loc)};
  }

  bool try_privatize_slab(For& loop, Allocate allocation, const SourceLoc& loc) {
    const Buffer& tensor = allocation.buffer;
    std::optional<TensorFootprint> footprint_region;
    {
      const LoopRangeScope loop_scope(ranges, loop);
      footprint_region.emplace(context, loop.body, tensor, allocation.shape);
    }
    bool has_slab_axis = false;
    for (std::size_t axis = 0; axis < allocation.shape.size(); ++axis) {
      const bool is_slab =
          as_int(footprint_region->allocated_shape[axis]) && uses_var(footprint_region->origin[axis], loop.index);
      if (!is_slab)
        std::tie(footprint_region->origin[axis], footprint_region->allocated_shape[axis]) =
            std::pair(index(0), allocation.shape[axis]);
      has_slab_axis |= is_slab;
    }
    // A vector lane can have a private variable, but not a private tensor.
    if (!has_slab_axis || (loop.is_vectorized && get_static_size(footprint_region->allocated_shape) != 1) ||
        analysis::LoopDependences(loop, ranges).has_carried_dependence(tensor.get()))
      return false;
    loop.body = rewrite_accesses(loop.body, tensor, allocation.shape, [&](Access& access) {
      footprint_region->rebase_access(access, tensor);
      for (std::size_t axis = footprint_region->allocated_shape.size(); axis-- > 0;) {
        if (is_int(footprint_region->allocated_shape[axis], 1))
          access.indices.erase(access.indices.begin() + static_cast<std::ptrdiff_t>(axis));
      }
    });
    allocation.shape = footprint_region->allocated_shape;
    std::erase_if(allocation.shape, [](const Expr& extent) { return is_int(extent, 1); });
    loop.body.emplace(loop.body.begin(), std::move(allocation), loc);
    return true;
  }

  bool try_privatize_tensor(For& loop, Allocate allocation, const SourceLoc& loc) {
    const LoopRangeScope loop_scope(ranges, loop);
    if (loop.is_vectorized || !analysis::is_written_before_read(ranges, loop.body, allocation.buffer, allocation.shape))
      return false;
    allocation.is_zeroed = false;
    loop.body.emplace(loop.body.begin(), std::move(allocation), loc);
    return true;
  }
};

}  // namespace

Block shrink_locals_in_block(const Context& context, const Block& code,
                             const std::function<bool(const Buffer&)>& may_shrink) {
  LocalTensorShrinker shrinker(context, code);
  shrinker.may_shrink = may_shrink;
  return shrinker.visit_block(code);
}

Block shrink_locals(const Function& function) { return LocalTensorShrinker(function).rewrite_function(); }

}  // namespace kiln::schedule
