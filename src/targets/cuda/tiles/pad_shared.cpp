// Tries each padding on the addresses that the first warp would use.
#include "targets/cuda/tiles/pad_shared.h"

#include <algorithm>

#include "analysis/accesses.h"
#include "ir/build.h"
#include "runtime/gpu/banks.h"
#include "targets/cuda/tiles/products.h"

namespace kiln::cuda {
namespace {

using namespace ir;

/// One instruction of a warp.
struct Pattern {
  std::array<std::pair<std::int64_t, std::int64_t>, 32> places{};  ///< Each lane's row and column.
  std::uint32_t lanes = ~0U;
  int width = 1;
  bool needs_alignment = false;
};

std::int64_t slab_of(const Padding& padding, const Local& local) {
  const std::int64_t rows = local.most.size() > 1 ? local.most.end()[-2] : 1;
  const std::int64_t unit = gpu::vector_bytes / get_dtype_size(local.declared.buffer->dtype);
  return divide_up((rows * padding.pitch) + (rows / padding.group * padding.pad), unit) * unit;
}

Pattern pattern_of(const Plan& plan, const Nest& nest, const Access& access) {
  Pattern pattern{.needs_alignment = nest.part == LoopRole::AsyncCopy};
  for (const Axis& axis : nest.axes) {
    const auto step = [&](const Expr& position) {
      return as_int(analysis::compute_stride(position, axis.index)).value_or(0);
    };
    const std::int64_t down = access.indices.size() > 1 ? step(access.indices.end()[-2]) : 0;
    const std::int64_t across = step(access.indices.back());
    pattern.width = std::max(pattern.width, std::min(axis.spread.width, plan.widest(access, axis)));
    for (int lane = 0; lane < 32; ++lane) {
      const std::int64_t position = *as_int(axis.spread.position(index(lane), index(0)));
      pattern.places[lane].first += position * down;
      pattern.places[lane].second += position * across;
      if (position >= axis.most) pattern.lanes &= ~(1U << lane);
    }
  }
  return pattern;
}

Pattern pattern_of_fragments(const Nest& nest, const Access& factor) {
  const bool is_vector = is_half(factor.buffer->dtype);
  Pattern pattern{.width = is_vector ? 8 : 1, .needs_alignment = is_vector};
  for (int lane = 0; lane < 32; ++lane) {
    auto& [row, column] = pattern.places[lane] = is_vector ? std::pair(lane, 0) : std::pair(lane / 4, lane % 4);
    if (!is_vector && !uses_var(factor.indices.back(), nest.axes[2].index)) std::swap(row, column);
  }
  return pattern;
}

bool is_aligned(const Padding& padding, int size) {
  return (padding.pitch | padding.pad) * size % gpu::vector_bytes == 0;
}

std::int64_t passes_of(const std::vector<Pattern>& patterns, const Padding& padding, int size) {
  std::int64_t total = 0;
  for (const Pattern& pattern : patterns) {
    if (pattern.needs_alignment && !is_aligned(padding, size)) return unbounded;
    std::array<std::int64_t, 32> addresses{};
    std::ranges::transform(pattern.places, addresses.begin(), [&](const auto& place) {
      return unbounded +
             (((place.first * padding.pitch) + (place.first / padding.group * padding.pad) + place.second) * size);
    });
    const int width = is_aligned(padding, size) ? pattern.width : 1;
    const gpu::WavefrontCounts passes = gpu::count_wavefronts(addresses.data(), pattern.lanes, width * size);
    total += (passes.ideal_count + passes.conflict_count) * pattern.width / width;
  }
  return total;
}

Padding best_padding(const Local& local, const std::vector<Pattern>& patterns) {
  const int size = get_dtype_size(local.declared.buffer->dtype);
  const std::int64_t unit = gpu::vector_bytes / size;
  const std::int64_t columns = local.most.back();
  const std::int64_t pitch = divide_up(columns, unit) * unit;
  std::vector<Padding> choices{{pitch}, {columns}};
  for (const std::int64_t pad : {unit, 2 * unit, std::max<std::int64_t>(4 / size, 1)}) {
    for (const std::int64_t group : {8, 4, 2, 1}) choices.push_back({pitch, group, pad});
  }
  return local.most.size() == 1
             ? choices[0]
             : std::ranges::min(choices, {}, [&](const Padding& each) { return passes_of(patterns, each, size); });
}

}  // namespace

std::int64_t Padding::elements(const Local& local) const {
  std::int64_t count = slab_of(*this, local);
  for (std::size_t axis = 0; axis + 2 < local.most.size(); ++axis) count *= local.most[axis];
  return count;
}

Expr Padding::offset(const Local& local, const std::vector<Expr>& indices) const {
  Expr slab = index(0);
  for (std::size_t axis = 0; axis + 2 < indices.size(); ++axis) slab = slab * index(local.most[axis]) + indices[axis];
  const Expr row = indices.size() > 1 ? indices.end()[-2] : index(0);
  const Expr start = group == 1 ? row * index(pitch + pad) : row * index(pitch) + row / index(group) * index(pad);
  return slab * index(slab_of(*this, local)) + start + indices.back();
}

std::unordered_map<Buffer, Padding> pad_shared(Plan& plan) {
  std::unordered_map<const Local*, std::vector<Pattern>> patterns;
  const auto add = [&](const Nest& nest) {
    const bool has_fragments = can_use_tensor_cores(plan, nest);
    analysis::for_each_access(nest.body, [&](const Access& access, bool) {
      const Local* local = plan.local(access.buffer);
      if (local != nullptr && local->is_laid_out())
        patterns[local].push_back(has_fragments ? pattern_of_fragments(nest, access) : pattern_of(plan, nest, access));
    });
  };
  for (const PlacedNest& nest : plan.nests) {
    add(nest);
    for (const auto& [buffer, copy] : nest.copies) add(copy);
  }
  std::unordered_map<Buffer, Padding> paddings;
  for (Local& local : plan.locals) {
    if (!patterns.contains(&local)) continue;
    const Padding& padding = paddings[local.declared.buffer] = best_padding(local, patterns[&local]);
    local.has_aligned_rows = is_aligned(padding, get_dtype_size(local.declared.buffer->dtype));
  }
  return paddings;
}

}  // namespace kiln::cuda
