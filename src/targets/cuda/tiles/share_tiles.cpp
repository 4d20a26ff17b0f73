#include "targets/cuda/tiles/share_tiles.h"

#include <algorithm>

#include "ir/build.h"
#include "runtime/launch_limits.h"
#include "targets/cuda/geometry.h"
#include "targets/cuda/tiles/emit_nest.h"
#include "targets/cuda/tiles/pad_shared.h"
#include "targets/cuda/tiles/products.h"

namespace kiln::cuda {
namespace {

using namespace ir;

class Sharer final : public Rewriter {
 public:
  Sharer(Plan& plan, bool has_grid) : plan_(plan), paddings_(pad_shared(plan)) {
    for (const Nest& nest : plan.nests) {
      const auto factors = can_use_tensor_cores(plan, nest) ? Factors::of(nest) : std::nullopt;
      if (factors) on_chip_.insert({factors->a.buffer.get(), factors->b.buffer.get()});
      const Effects effects = compute_effects(nest.body);
      for (const StorageId place : has_grid&& plan.gpu.version != 0 ? effects.writes : StorageSet())
        tiles_.insert(place);
    }
  }

  Block run(const Block& stmts) {
    Block out;
    for (const Stmt& stmt : stmts) {
      const auto found = plan_.by_statement.find(stmt.operator->());
      if (found == plan_.by_statement.end()) {
        out.push_back(map_blocks(stmt, [&](const Block& inner) { return run(inner); }));
        continue;
      }
      for (const auto& [buffer, copy] : found->second->copies) {
        out.emplace_back(plan_.local(buffer)->declared, stmt->loc);
        append_block(out, emit_nest(plan_, copy));
      }
      const Block work = emit_nest(plan_, *found->second);
      // As one statement, so that a single block runs it and its barriers are that block's own.
      append_block(out, found->second->among_blocks ? Block{Stmt(If{boolean(true), work, {}}, stmt->loc)} : work);
    }
    return out;
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->role == LoopRole::ThreadIndex) {
      For whole = *rebuild_node(stmt).as<For>();
      whole.end = index(plan_.team.size());
      out.emplace_back(std::move(whole), stmt->loc);
      return;
    }
    const Local* local = stmt.as<Allocate>() != nullptr ? plan_.local(stmt.as<Allocate>()->buffer) : nullptr;
    if (local == nullptr) return out.push_back(rebuild_node(stmt));
    Allocate array = local->declared;
    // The author has chosen its size, and would rather hear that it does not fit than have it in global memory.
    const bool is_chosen =
        tiles_.contains(array.buffer.get()) && get_static_size(array.shape) && array.scope != "global";
    if (local->is_private) {
      array.memory_space = MemorySpace::Registers;
      std::ranges::transform(local->slots, array.shape.begin(), index);
    } else if (array.memory_space == MemorySpace::Any && (is_chosen || on_chip_.contains(array.buffer.get()))) {
      array.memory_space = MemorySpace::Shared;
    }
    if (const auto found = paddings_.find(array.buffer); found != paddings_.end())
      array.shape = {index(found->second.elements(*local))};
    out.emplace_back(std::move(array), stmt->loc);
  }

  void visit_access(Access& access) override {
    if (const auto found = paddings_.find(access.buffer); found != paddings_.end())
      access.indices = {found->second.offset(*plan_.local(access.buffer), access.indices)};
  }

 private:
  Plan& plan_;
  std::unordered_map<Buffer, Padding> paddings_;
  StorageSet on_chip_, tiles_;
};

/// The block that the loops on threads ask for, with each extent a power of two and at least a warp in all.
std::optional<Extents> bound_threads(const Function& function) {
  if (!contains(function.body,
                [](const Stmt& stmt) { return !is_for_whole_block(stmt) && stmt.as<For>()->role == LoopRole::None; }))
    return std::nullopt;
  Extents threads = Geometry(function).threads;
  for (std::int64_t& extent : threads)
    extent = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(extent)));
  while (runtime::compute_volume(threads) > limits::max_block_threads) *std::ranges::max_element(threads) /= 2;
  while (runtime::compute_volume(threads) < 32) threads[0] *= 2;
  return threads;
}

}  // namespace

SharedOut share_tiles(const Function& function, const gpu::Architecture& gpu, bool has_grid, int largest_cluster) {
  if (!contains(function.body, is_nest)) return {function.body};
  const Sizes sizes(function);
  Plan plan(function, sizes, gpu);
  std::optional<Extents> threads = bound_threads(function);
  if (threads) largest_cluster = 1;
  if (!threads && function.num_warps != 0) threads = {32 * function.num_warps, 1, 1};
  choose_team(plan, threads ? std::optional<int>(runtime::compute_volume(*threads)) : std::nullopt, largest_cluster);
  choose_spreads(plan);
  choose_homes(plan);
  // The blocks of a cluster share nothing but totals.
  if (plan.team.cluster > 1 && std::ranges::any_of(plan.locals, [](const Local& local) { return !local.is_private; }))
    return share_tiles(function, gpu, has_grid, 1);
  Sharer sharer(plan, has_grid);
  return {sharer.visit_block(sharer.run(function.body)), threads.value_or(Extents{plan.team.threads, 1, 1}),
          plan.team.cluster};
}

}  // namespace kiln::cuda
