// Neighbouring nests whose dependences all stay within a row are cut into the same chunks of rows, and a block takes a
// chunk through all of them:
//   for i, j: m[i] = max(m[i], x[i, j])        for first on blocks: (for i, j: m[first + i] = ...)
//   for i, j: y[i, j] = x[i, j] - m[i]    =>                        (for i, j: y[first + i, j] = ...)
// A reduction with too few rows is cut along its longest reduced axis instead, and a second nest combines the parts.
#include "targets/cuda/tiles/spread_over_blocks.h"

#include <algorithm>

#include "analysis/accesses.h"
#include "analysis/equal_extents.h"
#include "ir/build.h"
#include "schedule/loops.h"
#include "targets/cuda/tiles/nest.h"

namespace kiln::cuda {
namespace {

using namespace ir;

constexpr std::int64_t points_in_chunk = 4096;
constexpr std::int64_t heavy_points_in_chunk = 128;
constexpr std::int64_t shortest_run = 32;
constexpr std::int64_t few_blocks = 128;
constexpr std::int64_t reduction_parts = 512;

struct Cut {
  Var first;
  Expr begin, end, step;
};

/// One loop on blocks for all the cuts, of which the last changes fastest.
Stmt on_blocks(const std::vector<Cut>& cuts, const Block& inner, const SourceLoc& loc) {
  For loop{cuts[0].first, cuts[0].begin, cuts[0].end, cuts[0].step, inner};
  if (cuts.size() > 1) {
    loop = {Var("block", DType::Int64), index(0), index(1), index(1)};
    for (auto cut = cuts.rbegin(); cut != cuts.rend(); ++cut) {
      const Expr trips = compute_trip_count(cut->begin, cut->end, cut->step);
      const Expr rest = loop.index / loop.end;
      loop.body.emplace_back(Let{cut->first, cut->begin + (cut + 1 == cuts.rend() ? rest : rest % trips) * cut->step});
      loop.end = loop.end * trips;
    }
    append_block(loop.body, inner);
  }
  loop.binding = Binding::BlockX;
  return {std::move(loop), loc};
}

/// Leaves the nest with the positions of one axis that belong to a cut.
void narrow(Nest& nest, std::size_t position, const Cut& cut) {
  Axis& axis = nest.axes[position];
  const Var own(axis.index.name(), DType::Int64);
  nest.body = substitute_var(nest.body, axis.index, cut.first + own);
  const bool divides = as_int(cut.step) && as_int(cut.end) && *as_int(cut.end) % *as_int(cut.step) == 0;
  std::tie(axis.index, axis.extent) = std::pair(own, divides ? cut.step : min(cut.step, cut.end - cut.first));
}

/// For each buffer, the one of its axes that all the nest's accesses index by `index` alone, or -1.
using Alignment = std::unordered_map<StorageId, int>;

void align(Alignment& alignment, StorageId place, int along) {
  int& known = alignment.try_emplace(place, along).first->second;
  if (known != along) known = -1;
}

Alignment alignment_of(const Nest& nest, const Var& index) {
  Alignment alignment;
  analysis::for_each_access(nest.body, [&](const Access& access, bool) {
    const auto found = std::ranges::find(access.indices, index.get(), &Expr::get);
    align(alignment, get_root_buffer(access.buffer),
          found == access.indices.end() || access.buffer->base ? -1 : static_cast<int>(found - access.indices.begin()));
  });
  return alignment;
}

class Group {
 public:
  explicit Group(const Sizes& sizes) : sizes_(sizes) {}

  [[nodiscard]] bool conflicts_with(const Stmt& stmt) const { return may_conflict(effects_, compute_effects(stmt)); }

  /// Notes the extents that a check has found to be equal.
  void learn(const Expr& condition) {
    equals_.add_equalities(condition, [&](const Expr& test) { return sizes_.is_fixed(test); });
  }

  bool try_add(const Nest& nest) {
    const Effects effects = compute_effects(nest.body);
    std::vector<Row> rows;
    for (std::size_t axis = 0; axis < nest.axes.size(); ++axis) {
      if (nest.axes[axis].is_reduced) continue;
      Row row{nest.axes[axis].extent, nest.axes[axis].most, alignment_of(nest, nest.axes[axis].index)};
      const auto match = std::ranges::find_if(rows_, [&](const Row& other) {
        return continues(other, row, effects) &&
               std::ranges::none_of(rows, [&](const Row& taken) { return taken.axes[0] == other.axes[0]; });
      });
      if (!nests_.empty() && match == rows_.end()) continue;
      if (!nests_.empty()) {
        for (const auto& [place, along] : match->alignment) align(row.alignment, place, along);
        row.axes = match->axes;
      }
      row.axes.push_back(axis);
      rows.push_back(std::move(row));
    }
    if (!nests_.empty() && (rows.empty() || has_too_few(rows, nest) || has_too_few(rows, nests_.back()))) return false;
    rows_ = std::move(rows);
    nests_.push_back(nest);
    effects_.add_effects(nest.stmt());
    return true;
  }

  void flush(Block& out) {
    if (nests_.empty()) return;
    const std::vector<std::int64_t> chunks = choose_chunks();
    std::vector<Cut> cuts;
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      if (chunks[i] >= rows_[i].most) continue;
      cuts.push_back({Var("first", DType::Int64), index(0), rows_[i].extent, index(chunks[i])});
      for (std::size_t n = 0; n < nests_.size(); ++n) narrow(nests_[n], rows_[i].axes[n], cuts.back());
    }
    Block body;
    for (const Nest& nest : nests_) body.push_back(nest.stmt());
    out.push_back(cuts.empty() ? body[0] : on_blocks(cuts, body, nests_[0].loc));
    if (cuts.empty()) out.insert(out.end(), body.begin() + 1, body.end());
    std::tie(nests_, rows_, effects_) = std::tuple(std::vector<Nest>(), std::vector<Row>(), Effects());
  }

 private:
  /// An axis that all the nests have, and along which their dependences do not reach.
  struct Row {
    Expr extent;
    std::int64_t most;
    Alignment alignment;
    std::vector<std::size_t> axes;  ///< In each nest.
  };

  bool continues(const Row& row, const Row& next, const Effects& effects) {
    return are_identical(equals_.get_representative(row.extent), equals_.get_representative(next.extent)) &&
           std::ranges::all_of(next.alignment, [&](const auto& entry) {
             const auto& [place, along] = entry;
             const bool meets =
                 effects_.writes.contains(place) || (effects.writes.contains(place) && effects_.may_access(place));
             return !meets || (along >= 0 && row.alignment.contains(place) && row.alignment.at(place) == along);
           });
  }

  /// Whether a large nest would be left with a handful of blocks.
  static bool has_too_few(const std::vector<Row>& rows, const Nest& nest) {
    std::int64_t count = 1;
    for (const Row& row : rows) count = capped_product(count, row.most);
    return count < shortest_run && nest.points() / count > 64 * points_in_chunk;
  }

  [[nodiscard]] std::vector<std::int64_t> choose_chunks() const {
    std::int64_t room = points_in_chunk;
    std::vector<bool> is_contiguous(rows_.size());
    for (std::size_t n = 0; n < nests_.size(); ++n) {
      const Nest& nest = nests_[n];
      std::int64_t rest = 1;
      for (std::size_t axis = 0; axis < nest.axes.size(); ++axis) {
        if (std::ranges::none_of(rows_, [&](const Row& row) { return row.axes[n] == axis; }))
          rest = capped_product(rest, nest.axes[axis].most);
      }
      room = std::min(room, (nest.is_heavy() ? heavy_points_in_chunk : points_in_chunk) / rest);
      for_each_contiguous(nest, sizes_, [&](const Access& access, bool, const Axis& axis) {
        for (std::size_t i = 0; i < rows_.size(); ++i) {
          if (sizes_.is_argument(access.buffer) && &nest.axes[rows_[i].axes[n]] == &axis &&
              nest.axes_of(access).size() == nest.axes.size())
            is_contiguous[i] = true;
        }
      });
    }
    std::vector<std::int64_t> chunks(rows_.size(), 1);
    // The contiguous axes grow in turn, and then the others from the innermost.
    const auto grow = [&](std::size_t i) {
      if (chunks[i] >= rows_[i].most || (room < 2 && (!is_contiguous[i] || chunks[i] >= shortest_run))) return false;
      chunks[i] *= 2;
      room /= 2;
      return true;
    };
    for (bool grew = true; std::exchange(grew, false);) {
      for (std::size_t i = 0; i < rows_.size(); ++i) grew |= is_contiguous[i] && grow(i);
    }
    for (std::size_t i = rows_.size(); i-- > 0;) {
      while (grow(i)) {
      }
    }
    return chunks;
  }

  const Sizes& sizes_;
  std::vector<Nest> nests_;
  std::vector<Row> rows_;
  Effects effects_;
  analysis::EqualExtents equals_;
};

struct IntoParts final : Rewriter {
  std::unordered_map<Buffer, Buffer> parts;
  std::vector<Expr> position;

  void visit_access(Access& access) override {
    if (const auto found = parts.find(access.buffer); found != parts.end())
      access = make_unchecked_access(found->second, position);
  }
};

class Spreader {
 public:
  explicit Spreader(const Function& function) : sizes_(function) {}

  Block run(const Block& block) {
    Block out;
    Group group(sizes_);
    for (const Stmt& stmt : block) {
      if (is_nest(stmt)) {
        add(Nest(stmt, sizes_), group, out);
        continue;
      }
      const bool is_light = stmt.as<Let>() != nullptr || stmt.as<Allocate>() != nullptr || stmt.as<Assert>() != nullptr;
      if (!is_light || group.conflicts_with(stmt)) group.flush(out);
      if (const auto* check = stmt.as<Assert>()) group.learn(check->condition);
      if (is_free(stmt)) {
        out.push_back(bound(stmt));
      } else {
        const bool is_bound = stmt.as<For>() != nullptr && stmt.as<For>()->binding != Binding::None;
        out.push_back(is_bound ? stmt : map_blocks(stmt, [&](const Block& inner) { return run(inner); }));
      }
    }
    group.flush(out);
    return out;
  }

 private:
  void add(const Nest& nest, Group& group, Block& out) {
    std::int64_t kept = 1;
    for (const Axis& axis : nest.axes) kept = capped_product(kept, axis.is_reduced ? 1 : axis.most);
    if (kept <= few_blocks / 2 && nest.points() / kept > 64 * points_in_chunk / (kept == 1 ? 16 : 1) &&
        !nest.is_product()) {
      group.flush(out);
      reduce_in_parts(nest, out);
    } else if (!group.try_add(nest)) {
      group.flush(out);
      group.try_add(nest);
    }
  }

  static void reduce_in_parts(Nest nest, Block& out) {
    const auto longest =
        std::ranges::max_element(nest.axes, {}, [](const Axis& axis) { return axis.is_reduced ? axis.most : 0; });
    const Expr extent = longest->extent;
    const Var length("length", DType::Int64);
    const Var part("part", DType::Int64);
    const Cut cut{Var("first", DType::Int64), index(0), extent, length};
    const std::int64_t count = std::clamp<std::int64_t>(nest.points() / points_in_chunk, 1, reduction_parts);
    out.emplace_back(Let{length, max(ceildiv(extent, index(count * 16)), index(1)) * index(16)}, nest.loc);
    std::vector<Axis> kept;
    std::ranges::copy_if(nest.axes, std::back_inserter(kept), [](const Axis& axis) { return !axis.is_reduced; });
    IntoParts into;
    into.position = {part};
    Shape shape{index(count)};
    for (const Axis& axis : kept) {
      into.position.push_back(axis.index);
      shape.push_back(axis.extent);
    }
    Block start;
    Block finish;
    walk_preorder(nest.body, [&](const Stmt& stmt) {
      const auto* store = stmt.as<Store>();
      if (store == nullptr || !store->reduction_op || into.parts.contains(store->destination.buffer)) return;
      const Buffer& parts = into.parts[store->destination.buffer] = make_buffer("parts", store->value.dtype());
      out.emplace_back(Allocate{parts, shape, false}, nest.loc);
      start.emplace_back(Store{make_unchecked_access(parts, into.position),
                               get_exact_identity_element(*store->reduction_op, parts->dtype)},
                         nest.loc);
      Store update = *store;
      update.value = apply(*store->reduction_op, {make_expr(Load{store->destination, {}}), load(parts, into.position)});
      finish.emplace_back(std::move(update), nest.loc);
    });
    nest.body = into.visit_block(nest.body);
    narrow(nest, longest - nest.axes.begin(), cut);
    Block body{Let{cut.first, part * length}};
    append_block(
        body, Cloner().visit_block(kept.empty() || start.empty() ? start : Block{Nest(kept, start, nest.loc).stmt()}));
    body.push_back(nest.stmt());
    out.push_back(on_blocks({{part, index(0), index(count), index(1)}}, body, nest.loc));
    kept.push_back({part, index(count), count, true});
    // Its totals may all have been dead code.
    if (!finish.empty()) append_block(out, Cloner().visit_block({Nest(kept, finish, nest.loc).stmt()}));
  }

  /// Whether it is a loop around nests whose iterations may run in any order.
  [[nodiscard]] bool is_free(const Stmt& stmt) const {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || loop->binding != Binding::None || is_nest(stmt) || !schedule::is_countable(*loop) ||
        !find_assigned_outer_vars(loop->body).empty())
      return false;
    const Effects inside = compute_effects(loop->body);
    // The promise of `parallel=True` covers only the arguments.
    bool is_kept = loop->kind == LoopKind::Independent || loop->kind == LoopKind::Overlapping;
    analysis::for_each_access(loop->body, [&](const Access& access, bool written) {
      is_kept &= !written || loop->kind == LoopKind::Independent || sizes_.is_argument(access.buffer) ||
                 inside.declarations.contains(get_root_buffer(access.buffer));
    });
    return is_kept && !inside.has_io && !contains(loop->body, [](const Stmt& inner) {
             return inner.as<For>() != nullptr && inner.as<For>()->binding > Binding::Cpu &&
                    inner.as<For>()->binding < Binding::ThreadX;
           });
  }

  [[nodiscard]] Stmt bound(const Stmt& outermost) const {
    const Effects inside = compute_effects(outermost);
    std::vector<Cut> cuts;
    Block body{outermost};
    while (body.size() == 1 && is_free(body[0])) {
      For loop = *body[0].as<For>();
      if (!cuts.empty() &&
          (inside.may_affect(loop.begin) || inside.may_affect(loop.end) || inside.may_affect(loop.step)))
        break;
      cuts.push_back({loop.index, loop.begin, loop.end, loop.step});
      body = std::move(loop.body);
    }
    return on_blocks(cuts, body, outermost->loc);
  }

  Sizes sizes_;
};

}  // namespace

Block spread_over_blocks(const Function& function) { return Spreader(function).run(function.body); }

}  // namespace kiln::cuda
