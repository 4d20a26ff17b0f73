// A thread goes through its points in rounds. In each it loads all that it can into registers, in vectors where those
// are aligned, then computes, and then stores.
//
// Along reduced axes it keeps totals of its own. Lanes combine them by shuffles, and warps through shared memory.
#include "targets/cuda/tiles/emit_nest.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "analysis/accesses.h"
#include "ir/build.h"
#include "passes/block_sums.h"
#include "targets/cuda/tiles/products.h"

namespace kiln::cuda {
namespace {

using namespace ir;
using AxisList = std::vector<std::size_t>;

constexpr std::int64_t points_in_round = 16;
/// A thread reads this many warps' totals itself. Its lanes share out more.
constexpr std::size_t most_bits_read_alone = 2;
constexpr std::int64_t most_exchanged_bytes = 16 << 10;
constexpr unsigned lanes = (1U << lane_bits) - 1;

Block only_if(const Expr& condition, Block body) {
  return !condition || is_int(condition, 1) ? body : Block{If{condition, std::move(body), {}}};
}

Expr has_none_of(const Expr& thread, unsigned bits) {
  return bits == 0 ? Expr() : equal(thread & index(bits), index(0));
}

/// Values that a thread has for each of its slots along some axes.
struct Registers {
  Buffer buffer;
  AxisList axes;
};

/// Rewrites a nest's own code for one of a thread's points.
class Point final : public Rewriter {
 public:
  Point(const Plan& plan, const Nest& nest) : slots(nest.axes.size(), index(0)), positions(slots), plan_(plan) {}

  [[nodiscard]] Access in(const Registers& registers) const {
    Access access = make_unchecked_access(registers.buffer, {});
    for (const std::size_t axis : registers.axes) access.indices.push_back(slots[axis]);
    return access;
  }
  [[nodiscard]] Expr get(const Registers& registers) const { return make_expr(Load{in(registers), {}}); }
  Access of(const Access& access) { return visit_expr(make_expr(Address{access})).as<Address>()->access; }

  Expr visit_expr(const Expr& original) override {
    if (const auto found = loaded.find(original); found != loaded.end()) return get(found->second);
    return rebuild_node(original);
  }

  void visit_access(Access& access) override {
    if (const auto found = moved.find(access.buffer); found != moved.end()) {
      access = {found->second.buffer, in(found->second).indices, access.mask, access.loc, false};
    } else if (plan_.is_private(access.buffer)) {
      for (Expr& position : access.indices) {
        const auto axis = std::ranges::find(positions, position.get(), &Expr::get);
        position = axis != positions.end() ? slots[axis - positions.begin()] : index(0);
      }
    }
  }

  std::vector<Expr> slots, positions;
  Expr inside;  ///< Optional.
  std::map<Expr, Registers, ExprOrder> loaded;
  std::unordered_map<Buffer, Registers> moved;

 private:
  const Plan& plan_;
};

class NestEmitter {
 public:
  NestEmitter(const Plan& plan, const Nest& nest) : plan_(plan), nest_(nest), copies_(plan.copies_in(nest)) {
    for (std::size_t axis = 0; axis < nest.axes.size(); ++axis) {
      all_.push_back(axis);
      (nest.axes[axis].is_reduced ? reduced_ : kept_).push_back(axis);
      if (nest.axes[axis].is_reduced) combined_ |= nest.axes[axis].spread.mask();
    }
    choose_rounds();
    if (writes_memory(plan, nest)) {
      idle_ = copies_;
      if (!reduced_.empty()) combined_ |= std::exchange(copies_, 0);
    }
    walk_preorder(nest.body, [&](const Stmt& stmt) {
      const auto* store = stmt.as<Store>();
      if (store == nullptr || !is_accumulation(nest, *store)) return;
      const bool is_blocked =
          *store->reduction_op == Op::Add && store->value.dtype() == DType::Float32 && is_long_reduction();
      if (combined_ == 0 && plan.is_private(store->destination.buffer) && !is_blocked) return;
      if (std::ranges::none_of(totals_,
                               [&](const Total& each) { return each.target.buffer == store->destination.buffer; }))
        totals_.push_back({store->destination,
                           *store->reduction_op,
                           {make_buffer("part", store->destination.buffer->dtype), kept_},
                           {is_blocked ? make_buffer("carry", DType::Float32) : nullptr, kept_}});
    });
  }

  Block run() {
    if (can_use_tensor_cores(plan_, nest_)) return {team(on_tensor_cores(nest_, thread_))};
    if (totals_.empty()) return {team(only_if(has_none_of(thread_, idle_), in_rounds(all_, one_round())))};
    Block shared;
    Block first;
    Block round = one_round();
    Block add_carries;
    for (const Total& total : totals_) {
      for (const Registers& registers : {total.own, total.carry}) {
        if (!registers.buffer) continue;
        shared.emplace_back(Allocate{.buffer = registers.buffer,
                                     .shape = shape_of(kept_),
                                     .is_zeroed = false,
                                     .memory_space = MemorySpace::Registers});
        append_block(
            first, each_slot(kept_, [&](Point& point) -> Block {
              return {Store{point.in(registers), get_exact_identity_element(total.op, registers.buffer->dtype)}};
            }));
      }
      if (!total.carry.buffer) continue;
      append_block(round, each_slot(kept_, [&](Point& point) {
                     return passes::flush_partial_sum(point.get(total.carry), point.get(total.own), nest_.loc);
                   }));
      append_block(add_carries, each_slot(kept_, [&](Point& point) -> Block {
                     return {Store{point.in(total.own), point.get(total.own) + point.get(total.carry)}};
                   }));
    }
    append_block(first, only_if(has_none_of(thread_, idle_), in_rounds(reduced_, round)));
    append_block(first, add_carries);
    Block second;
    for (const Total& total : totals_) combine(total, shared, first, second);
    shared.push_back(team(first));
    shared.push_back(team(second));
    return in_rounds(kept_, shared);
  }

 private:
  struct Total {
    Access target;
    Op op;
    Registers own;
    Registers carry;  ///< For a blocked sum, which is flushed after each round. Else it has no buffer.
  };

  /// Whether a thread may have more points along the reduced axes than one partial sum should take.
  [[nodiscard]] bool is_long_reduction() const {
    std::int64_t slot_count = 1;
    for (const std::size_t axis : reduced_) slot_count = capped_product(slot_count, nest_.axes[axis].slots());
    return !nest_.is_product() && slot_count > passes::max_summands;
  }

  /// Registers can only be indexed by constants, so an axis that indexes them has a single round.
  void choose_rounds() {
    for (const Axis& axis : nest_.axes) counts_.push_back(axis.spread.width);
    analysis::for_each_access(nest_.body, [&](const Access& access, bool) {
      for (const std::size_t axis : plan_.is_private(access.buffer) ? nest_.axes_of(access) : AxisList())
        counts_[axis] = nest_.axes[axis].slots();
    });
    for (const std::size_t axis : all_ | std::views::reverse) {
      const std::int64_t room = (nest_.is_heavy() ? 1 : points_in_round) /
                                std::accumulate(counts_.begin(), counts_.end(), std::int64_t{1}, capped_product);
      counts_[axis] = std::min(counts_[axis] * std::max<std::int64_t>(room, 1), nest_.axes[axis].slots());
    }
    for (const std::size_t axis : all_)
      rounds_.push_back(counts_[axis] < nest_.axes[axis].slots() ? Var("round", DType::Int64) : Var());
  }

  [[nodiscard]] std::int64_t stride(std::size_t axis) const {
    return counts_[axis] << nest_.axes[axis].spread.bits.size();
  }
  [[nodiscard]] Stmt team(const Block& body) const { return by_team(thread_, plan_.team.size(), body, nest_.loc); }

  [[nodiscard]] Shape shape_of(const AxisList& axes) const {
    Shape shape;
    for (const std::size_t axis : axes) shape.push_back(index(counts_[axis]));
    return shape;
  }

  [[nodiscard]] Block in_rounds(const AxisList& axes, Block body) const {
    for (const std::size_t axis : axes | std::views::reverse) {
      if (rounds_[axis])
        body = {Stmt(make_range_loop(rounds_[axis], ceildiv(nest_.axes[axis].extent, index(stride(axis))),
                                     std::move(body), LoopKind::Serial),
                     nest_.loc)};
    }
    return body;
  }

  /// Runs what `write` gives for each of the thread's slots along `axes`, or along `wide` for every `width`-th.
  template <class Write>
  Block each_slot(const AxisList& axes, const Write& write, std::size_t wide = SIZE_MAX, int width = 1) const {
    Point point(plan_, nest_);
    std::vector<std::pair<Var, std::int64_t>> loops;
    Block body;
    for (const std::size_t i : axes) {
      const Axis& axis = nest_.axes[i];
      const int step = i == wide ? width : 1;
      if (counts_[i] > step)
        point.slots[i] =
            loops.emplace_back(Var(axis.index.name() + "_slot", DType::Int64), counts_[i] / step).first * index(step);
      const Var position(axis.index.name(), DType::Int64);
      body.emplace_back(Let{position, (rounds_[i] ? rounds_[i] * index(stride(i)) : index(0)) +
                                          axis.spread.position(thread_, point.slots[i])});
      point.add_replacement(axis.index, point.positions[i] = position);
      if (as_int(axis.extent) > 0 && *as_int(axis.extent) % stride(i) == 0) continue;
      // The same test for a whole vector, where that is right.
      const int run = std::min(axis.spread.width, plan_.sizes.multiple(axis.extent));
      point.inside = conjoin_optional(
          point.inside, (run > step ? position - point.slots[i] % index(run) : Expr(position)) < axis.extent);
    }
    append_block(body, write(point));
    for (const auto& [slot, count] : loops | std::views::reverse) body = {unrolled(slot, count, std::move(body))};
    return body;
  }

  /// The axis along which the access can be a vector, and its width.
  [[nodiscard]] std::pair<std::size_t, int> vector_of(const Access& access) const {
    for (const std::size_t axis : all_) {
      const int width = std::min(nest_.axes[axis].spread.width, plan_.widest(access, nest_.axes[axis]));
      if (width > 1) return {axis, width};
    }
    return {SIZE_MAX, 1};
  }

  Registers declare(const Access& access, AxisList axes, Block& out) const {
    if (const auto last = std::ranges::find(axes, vector_of(access).first); last != axes.end())
      std::rotate(last, last + 1, axes.end());
    Registers made{make_buffer(access.buffer->name + "_own", access.buffer->dtype), std::move(axes)};
    out.emplace_back(Allocate{made.buffer, shape_of(made.axes), false});
    return made;
  }

  /// Between memory and registers. A load gives `other` where it is masked off. Only vectors are stored.
  Block transfer(const Access& access, const Registers& registers, const Expr& other, bool stores) const {
    const auto [axis, width] = vector_of(access);
    return each_slot(
        registers.axes,
        [&](Point& point) -> Block {
          Access memory = point.of(access);
          const Expr whether = conjoin_optional(conjoin_optional(point.inside, std::exchange(memory.mask, Expr())),
                                                stores ? Expr() : has_points(registers.axes));
          const Access own = point.in(registers);
          if (width == 1) {
            memory.mask = whether;
            return {Store{own, make_expr(Load{memory, other})}};
          }
          std::vector<Expr> operands{make_expr(Address{stores ? memory : own, true}),
                                     make_expr(Address{stores ? own : memory})};
          if (whether && !stores) operands.insert(operands.end(), {whether, other});
          return only_if(stores ? whether : Expr(),
                         {Evaluate{call(stores ? Intrinsic::StoreVector : Intrinsic::LoadVector, {width}, operands)}});
        },
        axis, width);
  }

  /// Whether the other axes have any points. If not, an access that does not move along them must not be made.
  [[nodiscard]] Expr has_points(const AxisList& axes) const {
    Expr all;
    for (const std::size_t axis : all_) {
      if (std::ranges::count(axes, axis) == 0 && !rounds_[axis] && as_int(nest_.axes[axis].extent).value_or(0) <= 0)
        all = conjoin_optional(all, index(0) < nest_.axes[axis].extent);
    }
    return all;
  }

  Block copy_asynchronously() const {
    const Store& store = *nest_.body[0].as<Store>();
    const Access& source = store.value.as<Load>()->source;
    const auto [axis, width] = vector_of(source);
    return each_slot(
        all_,
        [&](Point& point) {
          Access from = point.of(source);
          const Expr whether = conjoin_optional(boolean(true), std::exchange(from.mask, Expr()));
          return only_if(point.inside, {Evaluate{call(Intrinsic::CopyAsync, {width},
                                                      {make_expr(Address{point.of(store.destination), true}),
                                                       make_expr(Address{from}), whether})}});
        },
        axis, width);
  }

  /// The store that ends the body, if it can wait and go in vectors.
  [[nodiscard]] const Store* late_store() const {
    const auto* store = nest_.body.back().as<Store>();
    if (store == nullptr || is_accumulation(nest_, *store) || plan_.is_private(store->destination.buffer) ||
        vector_of(store->destination).second == 1)
      return nullptr;
    Effects body = compute_effects(nest_.body);
    body.writes.erase(get_root_buffer(store->destination.buffer));
    const bool is_plain = std::ranges::none_of(store->destination.indices, reads_memory) &&
                          (!store->destination.mask || !reads_memory(store->destination.mask));
    return is_plain && !body.may_affect(make_expr(Address{store->destination})) &&
                   nest_.axes_of(store->destination).size() == all_.size()
               ? store
               : nullptr;
  }

  Block one_round() const {
    if (nest_.part == LoopRole::AsyncCopy) return copy_asynchronously();
    Block out;
    std::map<Expr, Registers, ExprOrder> loaded;
    for (const Expr& each : nest_.early_loads()) {
      const auto& [from, other] = *each.as<Load>();
      const auto is_total = [&](const Total& total) { return total.target.buffer == from.buffer; };
      if (plan_.is_private(from.buffer) || std::ranges::any_of(totals_, is_total)) continue;
      const Registers& registers = loaded[each] = declare(from, nest_.axes_of(from), out);
      append_block(out, transfer(from, registers, other ? other : constant(each.dtype(), 0), false));
    }
    const Store* late = late_store();
    const Registers results = late != nullptr ? declare(late->destination, all_, out) : Registers();
    append_block(out, each_slot(all_, [&](Point& point) {
                   point.loaded = loaded;
                   for (const Total& total : totals_) point.moved[total.target.buffer] = total.own;
                   Block body = point.visit_block(nest_.body);
                   if (late != nullptr)
                     body.back() = Stmt(Store{point.in(results), body.back().as<Store>()->value}, body.back()->loc);
                   return only_if(point.inside, body);
                 }));
    if (late != nullptr) append_block(out, transfer(late->destination, results, {}, true));
    return out;
  }

  static Block shuffle(const Total& total, const Point& point, unsigned bits) {
    Block out;
    for (const int bit : bits_in(bits)) {
      const Var other("other", total.own.buffer->dtype);
      out.emplace_back(Invoke{Primitive::ShuffleXor, other, {point.get(total.own), index(1 << bit)}});
      out.emplace_back(Store{point.in(total.own), apply(total.op, {point.get(total.own), other})});
    }
    return out;
  }

  /// `first` and `second` are what threads do before and after a barrier, and `shared` what they need for it.
  void combine(const Total& total, Block& shared, Block& first, Block& second) const {
    append_block(first, each_slot(kept_, [&](Point& point) { return shuffle(total, point, combined_ & lanes); }));
    if ((combined_ & ~lanes) != 0) exchange(total, shared, first, second);
    const Expr is_first = has_none_of(thread_, plan_.is_private(total.target.buffer) ? 0 : combined_ | copies_);
    append_block(second, each_slot(kept_, [&](Point& point) {
                   const Access target = point.of(total.target);
                   return only_if(
                       conjoin_optional(point.inside, is_first),
                       {Store{target, apply(total.op, {make_expr(Load{target, {}}), point.get(total.own)})}});
                 }));
  }

  void exchange(const Total& total, Block& shared, Block& first, Block& second) const {
    const std::vector<int> warps = bits_in(combined_ & ~lanes);
    const std::vector<int> apart = bits_in(plan_.team.mask() & ~combined_ & ~copies_);
    const DType dtype = total.own.buffer->dtype;
    Allocate parts{make_buffer("parts", dtype), shape_of(kept_), false};
    parts.shape.insert(parts.shape.end(), {index(1 << warps.size()), index(1 << apart.size())});
    const int cluster = plan_.team.cluster;
    if (cluster > 1 || *get_static_size(parts.shape) * get_dtype_size(dtype) <= most_exchanged_bytes)
      parts.memory_space = MemorySpace::Shared;
    shared.emplace_back(parts, nest_.loc);
    const auto part = [&](const Point& point, const Expr& warp) {
      Access access = point.in({parts.buffer, kept_});
      access.indices.insert(access.indices.end(), {warp, gather_bits(thread_, apart)});
      return access;
    };
    append_block(first, only_if(has_none_of(thread_, (combined_ & lanes) | copies_),
                                each_slot(kept_, [&](Point& point) -> Block {
                                  const Access own = part(point, gather_bits(thread_, warps));
                                  if (cluster == 1) return {Store{own, point.get(total.own)}};
                                  return {Evaluate{call(Intrinsic::StoreInCluster, {cluster},
                                                        {make_expr(Address{own, true}), point.get(total.own)})}};
                                })));
    std::vector<int> readers = bits_in(warps.size() > most_bits_read_alone ? combined_ & lanes : 0);
    readers.resize(std::min(readers.size(), warps.size()));
    append_block(second, each_slot(kept_, [&](Point& point) {
                   const Var turn("turn", DType::Int64);
                   const Expr next = make_expr(
                       Load{part(point, turn * index(1 << readers.size()) + gather_bits(thread_, readers)), {}});
                   Block out{Store{point.in(total.own), get_exact_identity_element(total.op, dtype)},
                             unrolled(turn, 1 << (warps.size() - readers.size()),
                                      {Store{point.in(total.own), apply(total.op, {point.get(total.own), next})}})};
                   append_block(out, shuffle(total, point, Spread{1, readers}.mask()));
                   return out;
                 }));
  }

  const Plan& plan_;
  const Nest& nest_;
  Var thread_{"thread", DType::Int64};
  AxisList all_, kept_, reduced_;
  std::vector<std::int64_t> counts_;  ///< For each axis, a thread's slots in one round.
  std::vector<Var> rounds_;           ///< Null where there is one.
  // Bits of a thread's number.
  unsigned copies_;        ///< In which threads that compute the same differ.
  unsigned idle_ = 0;      ///< A thread with any of these has no points.
  unsigned combined_ = 0;  ///< In which those whose totals are combined differ.
  std::vector<Total> totals_;
};

}  // namespace

Stmt by_team(const Var& thread, int size, const Block& body, const SourceLoc& loc) {
  const Var own(thread.name(), DType::Int64);
  For loop = make_range_loop(own, index(size), substitute_var(body, thread, own), LoopKind::Serial);
  loop.binding = Binding::ThreadX;
  loop.role = LoopRole::ThreadIndex;
  return {std::move(loop), loc};
}

Stmt unrolled(const Var& own, std::int64_t count, Block body) {
  For loop = make_range_loop(own, index(count), std::move(body), LoopKind::Serial);
  loop.role = LoopRole::Unrolled;
  return loop;
}

Block emit_nest(const Plan& plan, const Nest& nest) { return NestEmitter(plan, nest).run(); }

}  // namespace kiln::cuda
