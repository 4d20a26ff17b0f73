//   for i, j: y[j, i] = f(x[i, j])   =>   for i, j: t[i, j] = x[i, j]
//                                         for i, j: y[j, i] = f(t[i, j])
//
//   for k: S(x[k, ...])   =>   copy stages 0 to n - 2
//                              for k: wait for stage k; barrier; copy stage k + n - 1; S(t[k % n, ...])
// The barrier also shows that all threads have finished with the slot that the next copy goes to.
#include "targets/cuda/tiles/stage_loads.h"

#include <algorithm>

#include "analysis/accesses.h"
#include "ir/build.h"
#include "ir/replace_exprs.h"
#include "schedule/loops.h"
#include "targets/cuda/geometry.h"
#include "targets/cuda/tiles/emit_nest.h"

namespace kiln::cuda {
namespace {

using namespace ir;

constexpr std::int64_t shortest_transposed = 8;
constexpr std::int64_t most_transposed_bytes = 64 << 10;
constexpr int product_stages = 3;
/// A multiprocessor should have room for two blocks.
constexpr std::int64_t most_unasked_bytes = 100 << 10;

const Axis* contiguous_axis(const Nest& nest, const Sizes& sizes, const Access& access) {
  const auto found =
      std::ranges::find_if(nest.axes, [&](const Axis& axis) { return sizes.is_contiguous(access, axis.index); });
  return found != nest.axes.end() ? &*found : nullptr;
}

/// A load of a nest, and a buffer for all that it reads, in the order of its source.
struct Staged {
  Staged(const Nest& nest, const Sizes& sizes, Expr value) : load(std::move(value)), loc(nest.loc) {
    const Access& from = load.as<Load>()->source;
    buffer = make_buffer(from.buffer->name + "_tile", load.dtype());
    for (const std::size_t axis : nest.axes_of(from)) axes.push_back(nest.axes[axis]);
    std::ranges::stable_partition(axes, [&](const Axis& axis) { return !sizes.is_contiguous(from, axis.index); });
    for (Axis& axis : axes) {
      axis.is_reduced = false;
      indices.push_back(axis.index);
      shape.push_back(axis.extent);
    }
  }

  /// The nest that fills `to`, which is in terms of `indices`.
  [[nodiscard]] Block copy(const Access& to, const Expr& value, LoopRole part) const {
    Nest nest(axes, {Stmt(Store{to, value}, loc)}, loc);
    nest.part = part;
    return Cloner().visit_block({nest.stmt()});
  }

  Expr load;
  SourceLoc loc;
  Buffer buffer;
  std::vector<Axis> axes;
  std::vector<Expr> indices;
  Shape shape;
};

Block with_transposes_staged(const Block& block, const Sizes& sizes) {
  Block out;
  for (const Stmt& stmt : block) {
    if (!is_nest(stmt)) {
      out.push_back(map_blocks(stmt, [&](const Block& inner) { return with_transposes_staged(inner, sizes); }));
      continue;
    }
    Nest nest(stmt, sizes);
    const auto* store = nest.body.back().as<Store>();
    const Axis* written = store != nullptr && sizes.is_argument(store->destination.buffer)
                              ? contiguous_axis(nest, sizes, store->destination)
                              : nullptr;
    ExprReplacer staged_reads;
    for (const Expr& load : written != nullptr ? nest.early_loads() : std::vector<Expr>()) {
      const Access& from = load.as<Load>()->source;
      const Axis* read = contiguous_axis(nest, sizes, from);
      if (!sizes.is_argument(from.buffer) || read == nullptr || read == written || !uses_var(load, written->index) ||
          std::min(read->most, written->most) < shortest_transposed)
        continue;
      const Staged staged(nest, sizes, load);
      if (sizes.most(staged.shape) * get_dtype_size(load.dtype()) > most_transposed_bytes ||
          staged.axes.size() != nest.axes.size())
        continue;
      out.emplace_back(Allocate{staged.buffer, staged.shape, false}, stmt->loc);
      append_block(out, staged.copy(make_unchecked_access(staged.buffer, staged.indices), load, LoopRole::Tile));
      staged_reads.replacements[load] = ir::load(staged.buffer, staged.indices);
    }
    append_block(out, staged_reads.visit_block({stmt}));
  }
  return out;
}

Stmt for_all_threads(const Block& body, const SourceLoc& loc) {
  return by_team(Var("thread", DType::Int64), 1, body, loc);
}

class LoopPipeliner final : Rewriter {
 public:
  LoopPipeliner(const Stmt& stmt, const Sizes& sizes, const analysis::RangeAnalysis& ranges)
      : loop_(*stmt.as<For>()),
        loc_(stmt->loc),
        sizes_(sizes),
        trips_(schedule::compute_loop_trip_count(loop_, ranges)),
        inside_(compute_effects(loop_.body)) {
    for (const Stmt& each : loop_.body) {
      if (!is_nest(each) && compute_effects(each).has_assert) break;
      if (const auto* array = each.as<Allocate>()) shapes_[array->buffer] = array->shape;
      if (const auto* let = each.as<Let>();
          let != nullptr && !reads_memory(let->value) && !inside_.writes.contains(let->var.get()))
        definitions_.add_replacement(let->var, definitions_.visit_expr(let->value));
      if (is_nest(each)) find_loads(each);
    }
  }

  std::optional<Block> run(std::int64_t most_bytes) {
    std::int64_t bytes = 0;
    for (const Staged& each : staged_) bytes += sizes_.most(each.shape) * get_dtype_size(each.buffer->dtype);
    const std::int64_t asked = loop_.pipeline_stages > 1 ? loop_.pipeline_stages : product_stages;
    stages_ = std::min({asked,
                        (loop_.pipeline_stages > 1 ? most_bytes : std::min(most_bytes, most_unasked_bytes)) /
                            std::max<std::int64_t>(bytes, 1),
                        sizes_.most(trips_)});
    if (staged_.empty() || stages_ < 2) return std::nullopt;
    Block out;
    for (Staged& each : staged_) {
      each.shape.insert(each.shape.begin(), index(stages_));
      out.emplace_back(Allocate{.buffer = each.buffer,
                                .shape = each.shape,
                                .is_zeroed = false,
                                .memory_space = MemorySpace::PipelinedShared},
                       each.loc);
    }
    const Var trips("trips", DType::Int64);
    const Var early("early", DType::Int64);
    append_block(
        out, {Stmt(Let{trips, trips_}, loc_), for_all_threads({Invoke{Primitive::SyncThreads}}, loc_),
              Stmt(make_range_loop(early, index(stages_ - 1), start_copies(early, trips), LoopKind::Serial), loc_)});
    Block body{
        Let{slot_, trip_ % index(stages_)},
        for_all_threads({Evaluate{call(Intrinsic::WaitForCopies, {stages_ - 2}, {})}, Invoke{Primitive::SyncThreads}},
                        loc_)};
    append_block(body, start_copies(trip_ + index(stages_ - 1), trips));
    Rewriter::add_replacement(loop_.index, position_);
    body.emplace_back(Let{position_, loop_.begin + trip_ * loop_.step});
    append_block(body, visit_block(loop_.body));
    out.emplace_back(make_range_loop(trip_, trips, body, LoopKind::Serial), loc_);
    return out;
  }

 private:
  void find_loads(const Stmt& stmt) {
    const Nest nest(stmt, sizes_);
    for (const Expr& load : nest.early_loads()) {
      const auto& [from, other] = *load.as<Load>();
      const Axis* axis = contiguous_axis(nest, sizes_, from);
      Staged staged(nest, sizes_, load);
      Rewriter at_origin;
      for (const Axis& each : nest.axes) at_origin.add_replacement(each.index, index(0));
      const Expr defined = definitions_.visit_expr(load);
      const auto is_fixed = [](const Expr& extent) { return as_int(extent) > 0; };
      if (!sizes_.is_argument(from.buffer) || axis == nullptr || !uses_var(defined, loop_.index) ||
          inside_.may_affect(at_origin.visit_expr(defined)) ||
          !std::ranges::all_of(nest.axes, is_fixed, &Axis::extent) ||
          sizes_.widest(from, axis->index, axis->extent) * get_dtype_size(load.dtype()) < 4)
        continue;
      const bool fills_with_zero = !other || are_identical(other, constant(load.dtype(), 0));
      if (const Buffer copy = fills_with_zero ? copy_made_by(nest, staged) : nullptr) {
        replaced_[copy] = staged.buffer;
        dropped_.insert(stmt.operator->());
      } else if (loop_.pipeline_stages == 1) {
        continue;
      }
      staged_.push_back(std::move(staged));
    }
  }

  /// The buffer that the nest does nothing but fill with the load, if a product reads it and it can be the stage
  /// itself.
  [[nodiscard]] Buffer copy_made_by(const Nest& nest, const Staged& staged) const {
    const auto* store = nest.body.size() == 1 ? nest.body[0].as<Store>() : nullptr;
    if (store == nullptr || !are_identical(store->value, staged.load) ||
        !are_identical(store->destination.indices, staged.indices) || store->destination.mask ||
        !shapes_.contains(store->destination.buffer) ||
        !are_identical(shapes_.at(store->destination.buffer), staged.shape))
      return nullptr;
    int writes = 0;
    analysis::for_each_access(loop_.body, [&](const Access& access, bool written) {
      writes += written && access.buffer == store->destination.buffer ? 1 : 0;
    });
    bool is_addressed = contains(loop_.body, [&](const Stmt& stmt) {
      return stmt.as<Alias>() != nullptr && stmt.as<Alias>()->buffer->base == store->destination.buffer;
    });
    walk_exprs(loop_.body, [&](const Expr& expr) {
      is_addressed |= expr.as<Address>() != nullptr && expr.as<Address>()->access.buffer == store->destination.buffer;
    });
    const bool is_factor = contains(loop_.body, [&](const Stmt& stmt) {
      return is_nest(stmt) && stmt.as<For>()->role != LoopRole::Tile &&
             compute_effects(stmt).reads.contains(store->destination.buffer.get());
    });
    return writes == 1 && is_factor && !is_addressed ? store->destination.buffer : nullptr;
  }

  Block start_copies(const Expr& trip, const Expr& trips) {
    Block copies;
    for (const Staged& each : staged_) {
      Access to = make_unchecked_access(each.buffer, each.indices);
      to.indices.insert(to.indices.begin(), trip % index(stages_));
      append_block(copies, each.copy(to,
                                     substitute_var(definitions_.visit_expr(each.load), loop_.index,
                                                    loop_.begin + trip * loop_.step),
                                     LoopRole::AsyncCopy));
    }
    return {Stmt(If{trip < trips, copies, {}}, loc_),
            for_all_threads({Evaluate{call(Intrinsic::CommitCopies, {}, {})}}, loc_)};
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    if (!dropped_.contains(stmt.operator->()) &&
        (stmt.as<Allocate>() == nullptr || !replaced_.contains(stmt.as<Allocate>()->buffer)))
      out.push_back(rebuild_node(stmt));
  }

  Expr visit_expr(const Expr& original) override {
    const auto found =
        std::ranges::find_if(staged_, [&](const Staged& each) { return are_identical(each.load, original); });
    if (found == staged_.end()) return rebuild_node(original);
    std::vector<Expr> indices = found->indices;
    indices.insert(indices.begin(), slot_);
    const auto& [from, other] = *original.as<Load>();
    const Expr value = load(found->buffer, indices);
    return from.mask ? select(visit_expr(from.mask), value, visit_expr(other)) : value;
  }

  void visit_access(Access& access) override {
    const auto found = replaced_.find(access.buffer);
    if (found == replaced_.end()) return;
    access.buffer = found->second;
    access.indices.insert(access.indices.begin(), slot_);
  }

  const For& loop_;
  SourceLoc loc_;
  const Sizes& sizes_;
  Expr trips_;
  Effects inside_;
  Rewriter definitions_;
  std::unordered_map<Buffer, Shape> shapes_;
  std::vector<Staged> staged_;
  std::unordered_map<Buffer, Buffer> replaced_;
  std::unordered_set<const StmtNode*> dropped_;
  std::int64_t stages_ = 1;
  Var trip_{"trip", DType::Int64}, slot_{"stage", DType::Int64}, position_{loop_.index.name(), DType::Int64};
};

class PipelineLoops final : public analysis::RangeRewriter {
 public:
  PipelineLoops(const Function& function, std::int64_t most_bytes)
      : RangeRewriter(function),
        sizes_(function),
        closed_(collect_bound_axes(function.body) & block_axes),
        most_bytes_(most_bytes) {}

  void visit_stmt(const Stmt& stmt, Block& out) override {
    const auto* loop = stmt.as<For>();
    if (!is_for_whole_block(stmt)) return out.push_back(stmt);
    if (loop != nullptr && closed_.none() && get_bound_axis(*loop).none() && schedule::is_countable(*loop)) {
      if (const auto made = LoopPipeliner(stmt, sizes_, ranges).run(most_bytes_)) return append_block(out, *made);
    }
    const Axes outer = std::exchange(closed_, loop != nullptr ? closed_ & ~get_bound_axis(*loop) : closed_);
    out.push_back(rebuild_node(stmt));
    closed_ = outer;
  }

 private:
  Sizes sizes_;
  Axes closed_;  ///< Along which blocks are copies, and so have no shared memory in common.
  std::int64_t most_bytes_;
};

}  // namespace

Block stage_transposes(const Function& function) { return with_transposes_staged(function.body, Sizes(function)); }

Block pipeline_loops(const Function& function, const gpu::Architecture& gpu) {
  return gpu.is_ampere_or_later() ? PipelineLoops(function, gpu.shared_bytes * 2 / 3).visit_block(function.body)
                                  : function.body;
}

}  // namespace kiln::cuda
