// Computes each large intermediate a strip at a time, inside the nest that reads it, so that it stays in cache.
//   t[n, m]; P; for y: ... t[y + 1, x] ...   =>   for strip: t[17, m]; P for those rows; for y in strip: ...
// Strips overlap if a consumer reads adjacent rows. Later stages are fused first, so a whole pipeline uses one strip.
#include <algorithm>
#include <map>

#include "analysis/work.h"
#include "ir/build.h"
#include "schedule/auto/auto_schedule.h"
#include "schedule/loops.h"
#include "schedule/matmul_nests.h"
#include "schedule/primitives.h"
#include "schedule/tensors.h"

namespace kiln::schedule {
namespace {

using namespace ir;

constexpr std::int64_t max_unfused_elements = 8192;
constexpr std::int64_t strip_elements = 2048;
constexpr std::int64_t strip_rows = 16;
/// Each fused stage rewrites the nest, so compile time would be superlinear without this limit on its cost.
constexpr int max_fused_nest_cost = 400;
/// A multiple of the number of rows that `jam_rows` runs at once.
constexpr std::int64_t reduction_strip_rows = 24;

bool has_matmul_nest(const Block& block) {
  return contains(block, [](const Stmt& stmt) { return stmt.as<For>() != nullptr && find_matmul_nest(as_loop(stmt)); });
}

/// Inlines loops with one iteration, which would otherwise separate the loops that later stages reorder and tile.
struct UnitLoopRemover final : Walker {
  using Walker::Walker;

  void transform_stmt(const Stmt& stmt, Block& out) override {
    const auto* loop = stmt.as<For>();
    const bool is_unit_loop = loop != nullptr && is_countable(*loop) && !has_annotated_loop({stmt}) &&
                              is_int(compute_loop_trip_count(*loop, ranges), 1);
    append_block(out, is_unit_loop ? visit_block(instantiate_body(*loop, index(0))) : Block{visit_children(stmt)});
  }
};

class StageFuser final : public Walker {
 public:
  StageFuser(const Function& function, bool preserves_errors) : Walker(function), preserves_errors_(preserves_errors) {}

  Block visit_block(const Block& original) override {
    Block stmts = original;
    std::multimap<std::size_t, Buffer, std::greater<>> tensors_by_last_write;
    std::unordered_map<StorageId, std::size_t> last_write;
    for (const Stmt& stmt : original) {
      if (const auto* let = stmt.as<Let>()) ranges.define_var(let->var, let->value);
      if (stmt.as<For>() == nullptr) continue;
      for (const StorageId storage_id : compute_effects(stmt).writes) last_write[storage_id] = &stmt - original.data();
    }
    for (const Stmt& stmt : original) {
      const auto* allocation = stmt.as<Allocate>();
      if (allocation == nullptr) continue;
      context.record_shape(stmt);
      if (get_static_size(allocation->shape).value_or(INT64_MAX) > max_unfused_elements &&
          last_write.contains(allocation->buffer.get()))
        tensors_by_last_write.emplace(last_write[allocation->buffer.get()], allocation->buffer);
    }
    for (const auto& [position, tensor] : tensors_by_last_write) {
      const auto declaration =
          std::ranges::find(stmts, tensor, [](const Stmt& stmt) { return get_declared_buffer(stmt).first; });
      auto end = stmts.end();
      while (!accesses_tensor(end[-1], tensor)) --end;
      if (const auto fused_stmts = try_fuse_tensor(Block(declaration, end)))
        stmts.insert(stmts.erase(declaration, end), fused_stmts->begin(), fused_stmts->end());
    }
    return Walker::visit_block(stmts);
  }

 private:
  void transform_stmt(const Stmt& stmt, Block& out) override {
    out.push_back(
        stmt.as<For>() != nullptr && strip_lengths_.contains(as_loop(stmt).index.id()) ? stmt : visit_children(stmt));
  }

  bool accesses_tensor(const Stmt& stmt, const Buffer& tensor) {
    const auto [entry, is_new] = effects_cache_.try_emplace(stmt.operator->(), stmt, Effects());
    if (is_new) entry->second.second = compute_effects(stmt);
    return entry->second.second.may_access(tensor.get()) || get_declared_buffer(stmt).first == tensor;
  }

  /// Where to compute a tensor: in each iteration of `loop`, after it is split into strips of `strip_length`
  /// iterations.
  struct ComputeLevel {
    Var loop;
    std::int64_t strip_length;
  };

  /// Returns the compute level of `tensor` in the loop `stmt`. Outer loops leave `free_axis_count` of its axes
  /// unindexed.
  std::optional<ComputeLevel> find_compute_level(const Stmt& stmt, const Buffer& tensor, std::size_t free_axis_count,
                                                 std::int64_t row_count) {
    const For& loop = as_loop(stmt);
    if (loop.is_vectorized || loop.binding != Binding::None || !is_countable(loop)) return std::nullopt;
    if (loop.kind == LoopKind::Serial &&
        analysis::LoopDependences(loop, ranges).find_dependence({analysis::IterationOrder::Earlier}))
      return std::nullopt;
    const LoopRangeScope loop_scope(ranges, loop);
    const TensorFootprint footprint_region(context, loop.body, tensor, context.shapes.at(tensor));
    const auto varying_axis = std::ranges::find_if(
        footprint_region.origin, [&](const Expr& axis_origin) { return uses_var(axis_origin, loop.index); });
    const auto footprint_extent =
        varying_axis == footprint_region.origin.end()
            ? std::nullopt
            : as_int(footprint_region.allocated_shape[varying_axis - footprint_region.origin.begin()]);
    if (!footprint_extent) return std::nullopt;
    if (const auto it = strip_lengths_.find(loop.index.id()); it != strip_lengths_.end())
      return *footprint_extent <= 2 * it->second ? std::optional(ComputeLevel{loop.index, 1}) : std::nullopt;
    if (*footprint_extent > 1 || free_axis_count <= 2)
      return *footprint_extent <= strip_rows
                 ? std::optional(ComputeLevel{loop.index, free_axis_count == 1 ? strip_elements : row_count})
                 : std::nullopt;
    const auto reads_tensor = [&](const Stmt& body_stmt) {
      return compute_effects(body_stmt).may_access(tensor.get());
    };
    const Stmt& reader = *std::ranges::find_if(loop.body, reads_tensor);
    const bool has_one_reader = std::ranges::count_if(loop.body, reads_tensor) == 1 && reader.as<For>() != nullptr;
    return (has_one_reader ? find_compute_level(reader, tensor, free_axis_count - 1, row_count) : std::nullopt)
        .value_or(ComputeLevel{loop.index, 1});
  }

  std::optional<Block> try_fuse_tensor(Block stmts) {
    const Buffer tensor = stmts[0].as<Allocate>()->buffer;
    Block users;
    std::ranges::copy_if(stmts, std::back_inserter(users),
                         [&](const Stmt& stmt) { return compute_effects(stmt).may_access(tensor.get()); });
    if (users.size() < 2 || users.back().as<For>() == nullptr ||
        analysis::estimate_instruction_count({users.back()}) > max_fused_nest_cost ||
        !analysis::has_only_scalar_accesses(users, tensor))
      return std::nullopt;
    const Block producers(users.begin(), users.end() - 1);
    if (preserves_errors_ && (!are_accesses_proved(producers) || contains<Assert>(producers) || has_tiles(producers)))
      return std::nullopt;
    auto compute_level = find_compute_level(users.back(), tensor, context.shapes.at(tensor).size(),
                                            has_matmul_nest(users)        ? max_matmul_block_rows
                                            : contains<Assign>(producers) ? reduction_strip_rows
                                                                          : strip_rows);
    // A row that is already local to a loop gains nothing from strips.
    if (!compute_level || (!context.loops.empty() && compute_level->strip_length == strip_elements))
      return std::nullopt;
    return try_primitive([&] {
      if (compute_level->strip_length > 1) {
        stmts = edit_block(
            context, stmts, make_loop_matcher(compute_level->loop), [&](Context& inner_context, Block target_stmts) {
              const PrimitiveResult split_result = split(inner_context, target_stmts[0], compute_level->strip_length);
              compute_level->loop = split_result.loops[0];
              strip_lengths_[compute_level->loop.id()] = compute_level->strip_length;
              target_stmts[0] = split_result.block[0];
              return target_stmts;
            });
      }
      const Block fused_stmts = compute_at(context, stmts, compute_level->loop).block;
      return UnitLoopRemover(context, fused_stmts).visit_block(fused_stmts);
    });
  }

  bool preserves_errors_;
  /// Memoized effects. Each entry holds its statement, so that the key stays valid.
  std::unordered_map<const StmtNode*, std::pair<Stmt, Effects>> effects_cache_;
  std::unordered_map<std::uint64_t, std::int64_t> strip_lengths_;  ///< Keyed by the id of each strip loop.
};

}  // namespace

Block fuse_stages(const Function& function, const AutoOptions& options) {
  return StageFuser(function, options.preserves_errors).rewrite_function();
}

}  // namespace kiln::schedule
