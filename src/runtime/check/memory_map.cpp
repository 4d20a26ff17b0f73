#include "runtime/check/memory_map.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "runtime/block_coordinates.h"
#include "runtime/overlap.h"

namespace kiln::runtime {
namespace {

using abi::Word;

/// No memory is mapped below this address, or at a negative one.
constexpr Word min_valid_address = 1 << 16;

std::vector<Word> compute_element_indices(const ArrayView& view, Word address) {
  std::vector<Word> indices(view.rank);
  std::vector<int> axes(view.rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, std::greater(), [&](int axis) { return std::abs(view.strides[axis]); });
  Word remaining_bytes = address - AddressRange(view).begin;
  for (const int axis : axes) {
    const Word stride_bytes = std::abs(view.strides[axis]);
    const Word count = stride_bytes == 0 ? 0 : std::min(remaining_bytes / stride_bytes, view.shape[axis] - 1);
    remaining_bytes -= count * stride_bytes;
    indices[axis] = view.strides[axis] < 0 ? view.shape[axis] - 1 - count : count;
  }
  return indices;
}

MemoryRegion make_argument_region(const ArgumentRange& range, bool is_written) {
  return {Origin::Kind::Parameter,
          range.name,
          range.begin,
          range.end,
          range.element_bytes,
          is_written,
          range.view ? &*range.view : nullptr,
          range.is_freed};
}

}  // namespace

std::string MemoryRegion::describe_address(Word address) const {
  if (kind == Origin::Kind::Unknown) return fmt::format("address {:#x}", static_cast<std::uint64_t>(address));
  if (view != nullptr) return fmt::format("`{}[{}]`", name, fmt::join(compute_element_indices(*view, address), ", "));
  const Word offset = address - begin;
  if (offset % element_bytes != 0) return fmt::format("byte {} of `{}`", offset, name);
  return fmt::format("`{}[{}]`", name, offset / element_bytes);
}

MemoryMap::MemoryMap(const ThreadCode& code, const Grid& grid, const NativeArguments& arguments)
    : code_(code), grid_(grid), arguments_(arguments) {
  using Kind = Probe::Kind;
  const bool has_bulk_stores = std::ranges::any_of(code.instructions, &Instruction::writes_global_memory);
  for (const ArgumentRange& range : arguments.ranges) {
    is_written_.push_back(
        has_bulk_stores || std::ranges::any_of(code.probes, [&](const Probe& probe) {
          if (probe.kind > Kind::AtomicUpdate || probe.kind == Kind::Read || probe.kind == Kind::AtomicRead)
            return false;
          if (probe.origin.kind != Origin::Kind::Parameter) return probe.origin.kind == Origin::Kind::Unknown;
          const ArgumentRange& written_range = arguments.ranges[probe.origin.position];
          return !written_range.is_known || (range.begin < written_range.end && written_range.begin < range.end);
        }));
  }
}

MemoryRegion MemoryMap::get_origin_region(const Origin& origin, Word address, int access_bytes) const {
  if (origin.kind != Origin::Kind::Parameter)
    return {origin.kind, origin.name, address, address + origin.bytes.value_or(grid_.shared_bytes),
            origin.element_bytes != 0 ? origin.element_bytes : access_bytes};
  const ArgumentRange& range = arguments_.ranges[origin.position];
  return range.is_known ? make_argument_region(range, is_written_[origin.position]) : MemoryRegion();
}

MemoryRegion MemoryMap::find_region(const abi::Block& block, const Origin& origin, Word origin_address, Word address,
                                    int access_bytes) const {
  if (origin.kind != Origin::Kind::Unknown && origin.kind != Origin::Kind::SharedWindow) {
    const MemoryRegion region = get_origin_region(origin, origin_address, access_bytes);
    if (region.kind != Origin::Kind::Unknown || arguments_.find_allocation == nullptr) return region;
  }
  if (const auto rank = find_cluster_rank(block, address)) {
    for (const Origin& array : code_.shared_arrays) {
      const Word start = get_shared_start(block, *rank) + array.position;
      if (const MemoryRegion region = get_origin_region(array, start, access_bytes); region.contains(address))
        return region;
    }
  }
  if (origin.kind == Origin::Kind::SharedWindow) return {};
  for (std::int64_t i = 0; i < std::ssize(arguments_.ranges); ++i) {
    if (const ArgumentRange& range = arguments_.ranges[i];
        range.is_known && range.begin <= address && address < range.end)
      return get_origin_region({Origin::Kind::Parameter, "", i}, 0, 0);
  }
  if (const ArgumentRange* range =
          arguments_.find_allocation != nullptr ? arguments_.find_allocation(address) : nullptr)
    return make_argument_region(*range, true);
  const auto make_local_region = [](const void* begin, const void* end) {
    return MemoryRegion{Origin::Kind::Local, "local memory", std::bit_cast<Word>(begin), std::bit_cast<Word>(end)};
  };
  const auto* arguments = arguments_.words.data();
  for (const MemoryRegion& region : {make_local_region(block.frames, block.frames_end),
                                     make_local_region(__builtin_frame_address(0), block.stack_limit + max_stack_bytes),
                                     make_local_region(arguments, arguments + arguments_.words.size())}) {
    if (region.contains(address)) return region;
  }
  return {};
}

bool MemoryMap::may_be_valid(const abi::Block& block, Word address) const {
  const bool is_near_shared =
      address >= std::bit_cast<Word>(block.shared) - abi::padding_bytes && address < std::bit_cast<Word>(block.frames);
  return address >= min_valid_address && !is_near_shared && (arguments_.has_raw_pointers || code_.has_escaped_pointers);
}

}  // namespace kiln::runtime
