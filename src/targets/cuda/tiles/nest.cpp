#include "targets/cuda/tiles/nest.h"

#include <algorithm>
#include <ranges>

#include "analysis/accesses.h"
#include "ir/build.h"

namespace kiln::cuda {

using namespace ir;

unsigned Spread::mask() const {
  unsigned all = 0;
  for (const int bit : bits) all |= 1U << bit;
  return all;
}

Expr Spread::position(const Expr& thread, const Expr& slot) const {
  if (bits.empty()) return slot;
  const Expr within = width > 1 ? slot % index(width) : index(0);
  return gather_bits(thread, bits) * index(width) + (slot / index(width) * index(span()) + within);
}

Expr gather_bits(const Expr& thread, const std::vector<int>& bits) {
  Expr number = index(0);
  for (std::size_t first = 0, last = 0; first < bits.size(); first = ++last) {
    while (last + 1 < bits.size() && bits[last + 1] == bits[last] + 1) ++last;
    number = number + thread / index(1 << bits[first]) % index(2 << (last - first)) * index(1 << first);
  }
  return number;
}

std::vector<int> bits_in(unsigned mask) {
  std::vector<int> bits;
  for (; mask != 0; mask &= mask - 1) bits.push_back(std::countr_zero(mask));
  return bits;
}

Nest::Nest(const Stmt& stmt, const Sizes& sizes) : body{stmt}, loc(stmt->loc) {
  while (body.size() == 1 && is_nest(body[0])) {
    For loop = *body[0].as<For>();
    axes.push_back({loop.index, loop.end, sizes.most(loop.end), loop.kind == LoopKind::Reduction});
    part = std::max(part, loop.role);
    body = std::move(loop.body);
  }
}

Stmt Nest::stmt() const {
  Block inner = body;
  for (const Axis& axis : axes | std::views::reverse) {
    For loop = make_range_loop(axis.index, axis.extent, std::move(inner),
                               axis.is_reduced ? LoopKind::Reduction : LoopKind::Independent);
    loop.role = is_product() && !axis.is_reduced ? LoopRole::Tile : part;
    loop.is_vectorized = true;
    inner = {Stmt(std::move(loop), loc)};
  }
  return inner[0];
}

std::int64_t Nest::points() const {
  std::int64_t count = 1;
  for (const Axis& axis : axes) count = capped_product(count, is_product() && axis.is_reduced ? 1 : axis.most);
  return count;
}

bool Nest::is_heavy() const {
  bool has_loops = contains<For>(body) || contains<Loop>(body);
  walk_exprs(body, [&](const Expr& expr) { has_loops |= expr.as<Call>() != nullptr; });
  return has_loops;
}

const Axis* Nest::axis_of(const Expr& index) const {
  const auto found = std::ranges::find(axes, index.get(), [](const Axis& axis) { return axis.index.get(); });
  return found != axes.end() ? &*found : nullptr;
}

std::vector<std::size_t> Nest::axes_of(const Access& access) const {
  const StorageSet reads = compute_effects(make_expr(Address{access})).reads;
  std::vector<std::size_t> found;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (reads.contains(axes[axis].index.get())) found.push_back(axis);
  }
  return found;
}

std::vector<Expr> Nest::early_loads() const {
  std::vector<Expr> loads;
  Effects before;
  // A load stands for all that look like it, so what it reads may be written only after the last of those.
  if (!body.empty())
    before.writes =
        compute_effects(Block(body.begin(), body.end() - (body.back().as<Store>() != nullptr ? 1 : 0))).writes;
  for (const Stmt& stmt : body) {
    if (before.has_assert || before.has_jump()) break;
    for_each_operand(stmt, [&](const Expr& operand) {
      walk_preorder(operand, [&](const Expr& part) {
        const auto* load = part.as<Load>();
        if (load == nullptr || before.may_affect(part) || std::ranges::any_of(load->source.indices, reads_memory) ||
            (load->source.mask && reads_memory(load->source.mask)) ||
            (load->masked_value &&
             (reads_memory(load->masked_value) ||
              std::ranges::any_of(axes, [&](const Axis& axis) { return uses_var(load->masked_value, axis.index); }))))
          return;
        if (std::ranges::none_of(loads, [&](const Expr& other) { return are_identical(other, part); }))
          loads.push_back(part);
      });
    });
    before.add_effects(stmt);
  }
  return loads;
}

bool is_for_whole_block(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  return loop == nullptr || (loop->binding < Binding::ThreadX && loop->role == LoopRole::None);
}

void for_each_contiguous(const Nest& nest, const Sizes& sizes,
                         const std::function<void(const Access&, bool, const Axis&)>& visit) {
  analysis::for_each_access(nest.body, [&](const Access& access, bool written) {
    const auto found =
        std::ranges::find_if(nest.axes, [&](const Axis& axis) { return sizes.is_contiguous(access, axis.index); });
    if (found != nest.axes.end()) visit(access, written, *found);
  });
}

}  // namespace kiln::cuda
