#include "targets/cuda/tiles/plan.h"

#include <algorithm>
#include <utility>

#include "analysis/accesses.h"
#include "ir/build.h"
#include "targets/cuda/geometry.h"

namespace kiln::cuda {

using namespace ir;

std::int64_t Local::elements() const {
  std::int64_t count = 1;
  for (const std::int64_t extent : most) count = capped_product(count, extent);
  return count;
}

bool Local::is_laid_out() const {
  return !is_private && !among_blocks && !most.empty() && !is_aliased &&
         elements() * get_dtype_size(declared.buffer->dtype) <= limits::max_shared_bytes;
}

Plan::Plan(const Function& function, const Sizes& known, const gpu::Architecture& architecture)
    : sizes(known), gpu(architecture) {
  collect(function.body, 0, (collect_bound_axes(function.body) & block_axes).to_ulong());
}

Local& Plan::add_local(const Allocate& declared, bool among_blocks) {
  Local& made = locals.emplace_back(Local{declared,
                                          {},
                                          among_blocks,
                                          !among_blocks && declared.memory_space == MemorySpace::Any &&
                                              (declared.scope.empty() || declared.scope == "local")});
  for (const Expr& extent : declared.shape) made.most.push_back(sizes.most(extent));
  return *(by_buffer[declared.buffer] = &made);
}

/// `closed_axes` are those of the grid along which blocks are copies.
void Plan::collect(const Block& block, int depth, unsigned closed_axes) {
  for (const Stmt& stmt : block) {
    const auto* store = stmt.as<Store>();
    const Local* target = store != nullptr ? local(store->destination.buffer) : nullptr;
    if (const auto* array = stmt.as<Allocate>()) add_local(*array, closed_axes != 0);
    if (is_nest(stmt) || (target != nullptr && target->elements() == 1)) {
      by_statement[stmt.operator->()] = &nests.emplace_back(PlacedNest{Nest(stmt, sizes), depth, closed_axes != 0});
      forbid_addressed({stmt});
    } else if (!is_for_whole_block(stmt)) {
      walk_preorder({stmt}, [&](const Stmt& inner) { add_other(inner); });
    } else {
      add_other(stmt);
      const unsigned opened = stmt.as<For>() != nullptr ? get_bound_axis(*stmt.as<For>()).to_ulong() : 0;
      for_each_block(stmt, [&](const Block& inner) {
        collect(inner, depth + (stmt.as<If>() == nullptr ? 1 : 0), closed_axes & ~opened);
      });
    }
  }
}

/// A statement that is no nest can read a single element, which every thread has, and do nothing else with registers.
void Plan::add_other(const Stmt& stmt) {
  const Stmt alone = map_blocks(stmt, [](const Block&) { return Block(); });
  forbid_addressed({alone});
  analysis::for_each_access(alone, [&](const Access& access, bool written) {
    if (Local* used = local(access.buffer)) used->may_be_private &= !written && used->elements() == 1;
  });
}

void Plan::forbid_addressed(const Block& block) {
  const auto forbid = [&](const Buffer& buffer, bool is_aliased) {
    Local* used = local(buffer);
    if (used == nullptr) return;
    used->may_be_private = false;
    used->is_aliased |= is_aliased;
  };
  walk_preorder(block, [&](const Stmt& stmt) {
    if (const auto* alias = stmt.as<Alias>()) forbid(alias->buffer->base, true);
    if (const auto* atomic = stmt.as<Atomic>()) forbid(atomic->destination.buffer, false);
  });
  walk_exprs(block, [&](const Expr& expr) {
    if (const auto* address = expr.as<Address>()) forbid(address->access.buffer, true);
  });
}

const Local* Plan::local(const Buffer& buffer) const {
  const auto found = by_buffer.find(buffer);
  return found != by_buffer.end() ? found->second : nullptr;
}

Local* Plan::local(const Buffer& buffer) { return const_cast<Local*>(std::as_const(*this).local(buffer)); }

int Plan::widest(const Access& access, const Axis& axis) const {
  const Local* own = local(access.buffer);
  const bool is_aligned =
      own != nullptr ? own->is_laid_out() && own->has_aligned_rows : sizes.is_argument(access.buffer);
  return is_aligned ? sizes.widest(access, axis.index, axis.extent) : 1;
}

std::optional<std::vector<const Axis*>> Plan::match(const Nest& nest, const Access& access) const {
  const Local* own = local(access.buffer);
  if (own == nullptr || !own->may_be_private ||
      (nest.is_product() &&
       std::ranges::any_of(nest.axes_of(access), [&](std::size_t axis) { return nest.axes[axis].is_reduced; })))
    return std::nullopt;
  std::vector<const Axis*> axes;
  for (std::size_t i = 0; i < access.indices.size(); ++i) {
    const Axis* axis = own->most[i] == 1 ? nullptr : nest.axis_of(access.indices[i]);
    if (own->most[i] > 1 && (axis == nullptr || axis->most > own->most[i] || std::ranges::count(axes, axis) > 0))
      return std::nullopt;
    axes.push_back(axis);
  }
  return axes;
}

unsigned Plan::copies_in(const Nest& nest) const {
  unsigned free = team.mask();
  for (const Axis& axis : nest.axes) free &= ~axis.spread.mask();
  return free;
}

bool is_accumulation(const Nest& nest, const Store& store) {
  return store.reduction_op && std::ranges::any_of(nest.axes, &Axis::is_reduced);
}

bool writes_memory(const Plan& plan, const Nest& nest) {
  const Effects effects = compute_effects(nest.body);
  return effects.has_io || contains(nest.body, [&](const Stmt& stmt) {
           const auto* store = stmt.as<Store>();
           if (store == nullptr) return stmt.as<Atomic>() != nullptr || stmt.as<Evaluate>() != nullptr;
           return !is_accumulation(nest, *store) && !plan.is_private(store->destination.buffer) &&
                  !effects.declarations.contains(get_root_buffer(store->destination.buffer));
         });
}

std::vector<Spread> spreads_of(const std::vector<const Axis*>& axes) {
  std::vector<Spread> spreads;
  for (const Axis* axis : axes) spreads.push_back(axis != nullptr ? axis->spread : Spread());
  return spreads;
}

}  // namespace kiln::cuda
