// A tile stays in registers if each thread writes only its own part. A nest that reads other threads' parts gets a
// copy in shared memory, unless the tile might as well live there.
#include <algorithm>

#include "analysis/accesses.h"
#include "ir/build.h"
#include "targets/cuda/tiles/plan.h"

namespace kiln::cuda {
namespace {

using namespace ir;

/// Of one tile: for a thread, which has 255 registers, and for a block, which has 65536.
constexpr std::int64_t most_thread_words = 160;
constexpr std::int64_t most_block_words = 48 << 10;

struct Uses {
  bool is_read_in_place = false;
  int deepest_write = 0;
  int deepest_foreign_read = -1;
};

bool is_own(const Plan& plan, const Nest& nest, const Access& access) {
  const auto axes = plan.match(nest, access);
  return axes && spreads_of(*axes) == plan.local(access.buffer)->layout;
}

void find_private(Plan& plan) {
  std::unordered_map<const Local*, Uses> uses;
  for (Local& local : plan.locals) {
    local.is_private = local.may_be_private && local.is_settled;
    std::int64_t words = std::max(get_dtype_size(local.declared.buffer->dtype) / 4, 1);
    for (std::size_t i = 0; local.is_private && i < local.most.size(); ++i)
      words = capped_product(
          words, local.slots.emplace_back(Axis{.most = local.most[i], .spread = (*local.layout)[i]}.slots()));
    local.is_private &= words <= std::min(most_thread_words, most_block_words / plan.team.threads);
    uses[&local].is_read_in_place = local.elements() == 1;
  }
  for (const PlacedNest& nest : plan.nests) {
    const StorageSet written = compute_effects(nest.body).writes;
    const auto kept = std::ranges::count(nest.axes, false, &Axis::is_reduced);
    analysis::for_each_access(nest.body, [&](const Access& access, bool writes) {
      Local* local = plan.local(access.buffer);
      if (local == nullptr) return;
      Uses& own = uses[local];
      if (writes) own.deepest_write = std::max(own.deepest_write, nest.depth);
      if (!is_own(plan, nest, access)) {
        own.deepest_foreign_read = std::max(own.deepest_foreign_read, nest.depth);
        local->is_private &= !written.contains(access.buffer.get());
      } else if (writes) {
        const auto axes = *plan.match(nest, access);
        const auto is_kept = [](const Axis* axis) { return axis != nullptr && !axis->is_reduced; };
        local->is_private &= std::ranges::count_if(axes, is_kept) == kept;
      } else {
        own.is_read_in_place = true;
      }
    });
  }
  for (Local& local : plan.locals) {
    const Uses& own = uses[&local];
    local.is_private &= own.is_read_in_place && own.deepest_foreign_read <= own.deepest_write;
  }
}

/// Only one of the threads that have the same points writes memory, so the others would miss what else it writes.
bool demote_beside_memory(Plan& plan, const Nest& nest) {
  if (plan.copies_in(nest) == 0 || !writes_memory(plan, nest)) return false;
  bool changed = false;
  walk_preorder(nest.body, [&](const Stmt& stmt) {
    const auto* store = stmt.as<Store>();
    if (store == nullptr || is_accumulation(nest, *store) || !plan.is_private(store->destination.buffer)) return;
    plan.local(store->destination.buffer)->is_private = false;
    changed = true;
  });
  return changed;
}

class ReadCopies final : public Rewriter {
 public:
  ReadCopies(Plan& plan, PlacedNest& nest) : plan_(plan), nest_(nest) {}

  void visit_access(Access& access) override {
    if (!plan_.is_private(access.buffer) || is_own(plan_, nest_, access)) return;
    Buffer& copy = copies_[access.buffer];
    if (!copy) copy = add_copy(*plan_.local(access.buffer));
    access.buffer = copy;
  }

 private:
  Buffer add_copy(const Local& tile) {
    Allocate declared = tile.declared;
    declared.buffer = make_buffer(declared.buffer->name + "_shared", declared.buffer->dtype);
    plan_.add_local(declared, false).may_be_private = false;
    std::vector<Axis> axes;
    std::vector<Expr> indices;
    for (std::size_t i = 0; i < tile.most.size(); ++i) {
      if (tile.most[i] > 1)
        axes.push_back({Var(std::string(1, static_cast<char>('i' + i)), DType::Int64), declared.shape[i], tile.most[i],
                        false, (*tile.layout)[i]});
      indices.push_back(tile.most[i] > 1 ? axes.back().index : index(0));
    }
    nest_.copies.emplace_back(
        declared.buffer,
        Nest(axes,
             {Stmt(Store{make_unchecked_access(declared.buffer, indices), load(tile.declared.buffer, indices)},
                   nest_.loc)},
             nest_.loc));
    return declared.buffer;
  }

  Plan& plan_;
  PlacedNest& nest_;
  std::unordered_map<Buffer, Buffer> copies_;
};

}  // namespace

void choose_homes(Plan& plan) {
  find_private(plan);
  while (std::ranges::count_if(plan.nests, [&](const Nest& nest) { return demote_beside_memory(plan, nest); }) > 0) {
  }
  for (PlacedNest& nest : plan.nests) nest.body = ReadCopies(plan, nest).visit_block(nest.body);
}

}  // namespace kiln::cuda
