// A buffer is live from its first use to its last, and throughout any loop that uses it without declaring it. Buffers
// are placed in order of decreasing size, each at the lowest address that is free for its whole live range.
#include "targets/scratchpad/buffer_plan.h"

#include <bit>
#include <map>
#include <ranges>

#include "ir/build.h"
#include "ir/printer.h"
#include "ir/traverse.h"
#include "support/number.h"

namespace kiln::scratchpad {
namespace {

using namespace ir;

constexpr std::int64_t saturated_bytes = std::int64_t{1} << 50;
constexpr unsigned load_pipe_bit = 1U << load_pipe, store_pipe_bit = 1U << store_pipe;

}  // namespace

std::array<std::int64_t, max_rank + 1> compute_byte_strides(std::span<const std::int64_t> shape, DType dtype,
                                                            std::int64_t row_alignment) {
  std::array<std::int64_t, max_rank + 1> strides{};
  std::int64_t bytes = get_dtype_size(dtype);
  for (auto axis = std::ssize(shape); axis-- > 0;) {
    strides[axis] = bytes;
    bytes = static_cast<std::int64_t>(std::min<WideInt>(WideInt{bytes} * shape[axis], saturated_bytes));
    if (axis + 1 == std::ssize(shape)) bytes = round_up(bytes, row_alignment);
  }
  strides.back() = bytes;
  return strides;
}

/// A single buffer, or the group of all buffers that one pipelined loop replicates.
struct BufferPlanner::AllocationUnit {
  const LocalBuffer* local = nullptr;
  LiveInterval live_range;
  std::int64_t bytes = 0, address = 0, row_alignment = 1;
  unsigned pipe_mask = 0;
  int parallel_loop = -1, pipelined_loop = -1;
  std::vector<AllocationUnit> members;
};

BufferPlanner::BufferPlanner(const Function& function, const Machine& machine, const PipeSelector& select_pipe)
    : function_(function), machine_(machine) {
  std::vector<int> loops;
  collect_uses(function.body, loops, select_pipe);
  for (LocalBuffer& local : locals_) {
    if (local.last_loop >= 0)
      local.live_range.last = std::max(local.live_range.last, loops_[local.last_loop].interval.last);
  }
}

void BufferPlanner::collect_uses(const Block& block, std::vector<int>& loops, const PipeSelector& select_pipe) {
  for (const Stmt& stmt : block) {
    ++time_;
    if (const auto pipe = select_pipe(stmt)) {
      record_effects(compute_effects(stmt), *pipe, loops);
      continue;
    }
    if (const auto* array = stmt.as<Allocate>()) {
      local_indices_[array->buffer.get()] = locals_.size();
      locals_.push_back({stmt, loops});
      continue;
    }
    if (const auto* view = stmt.as<Alias>()) {
      if (local_indices_.contains(get_root_buffer(view->buffer)))
        locals_[local_indices_.at(get_root_buffer(view->buffer))].is_aliased = true;
      continue;
    }
    record_effects(compute_effects(remove_nested_stmts(stmt)), issue_pipe, loops);
    const bool is_loop = stmt.as<For>() != nullptr || stmt.as<ir::Loop>() != nullptr;
    if (is_loop) loops.push_back(static_cast<int>(loops_.size())), loops_.push_back({stmt.as<For>(), {time_}});
    for_each_block(stmt, [&](const Block& child_block) { collect_uses(child_block, loops, select_pipe); });
    if (is_loop) loops_[loops.back()].interval.last = time_, loops.pop_back();
  }
}

void BufferPlanner::record_effects(const Effects& effects, int pipe, const std::vector<int>& loops) {
  for (const StorageSet* storage_set : {&effects.reads, &effects.writes}) {
    for (const StorageId storage_id : *storage_set) {
      uses_[storage_id].pipe_mask |= 1U << pipe;
      uses_[storage_id].is_written |= storage_set == &effects.writes;
      if (!local_indices_.contains(storage_id)) continue;
      LocalBuffer& local = locals_[local_indices_.at(storage_id)];
      if (loops.size() > local.loops.size()) local.last_loop = loops[local.loops.size()];
      const int start = loops.size() > local.loops.size() ? loops_[local.last_loop].interval.first : time_;
      local.live_range = {std::min(local.live_range.first, start), time_};
    }
  }
}

bool BufferPlanner::is_contended(StorageId argument) const {
  const auto it = uses_.find(argument);
  return it != uses_.end() && it->second.is_written && !std::has_single_bit(it->second.pipe_mask);
}

BufferPlanner::AllocationUnit BufferPlanner::make_allocation_unit(const LocalBuffer& local,
                                                                  const std::vector<std::int64_t>& shape) const {
  const Allocate& array = *local.declaration.as<Allocate>();
  const auto use = uses_.find(array.buffer.get());
  if (use == uses_.end()) return {&local};
  const int memory_index = machine_.find_memory(array.scope);
  AllocationUnit item{.local = &local, .live_range = local.live_range, .pipe_mask = use->second.pipe_mask};
  if ((item.pipe_mask & (load_pipe_bit | store_pipe_bit)) != 0 && memory_index != global_memory && !local.is_aliased)
    item.row_alignment = machine_.row_alignment;
  item.bytes = round_up(compute_byte_strides(shape, array.buffer->dtype, item.row_alignment).back(),
                        machine_.memories[memory_index].alignment);
  for (const int loop : local.loops) {
    const For* node = loops_[loop].node;
    if (node == nullptr) continue;
    if (node->pipeline_stages > 1 && !std::has_single_bit(item.pipe_mask)) item.pipelined_loop = loop;
    if (node->kind == LoopKind::Overlapping && item.parallel_loop < 0) item.parallel_loop = loop;
  }
  return item;
}

std::int64_t BufferPlanner::assign_addresses(std::vector<AllocationUnit>& items) const {
  const auto must_not_overlap = [&](const AllocationUnit& a, const AllocationUnit& b) {
    const auto is_load_store_pair = [](const AllocationUnit& input, const AllocationUnit& output) {
      return (input.pipe_mask & load_pipe_bit) != 0 && (output.pipe_mask & store_pipe_bit) != 0;
    };
    return !function_.reuse_alloc ||
           (a.live_range.first <= b.live_range.last && b.live_range.first <= a.live_range.last) ||
           (a.parallel_loop >= 0 && a.parallel_loop == b.parallel_loop &&
            (is_load_store_pair(a, b) || is_load_store_pair(b, a)));
  };
  std::ranges::stable_sort(items, std::greater<>(), &AllocationUnit::bytes);
  std::multimap<std::int64_t, const AllocationUnit*> placed_items;
  std::int64_t peak_bytes = 0;
  for (AllocationUnit& item : items) {
    for (const auto& [address, other_item] : placed_items) {
      if (address >= item.address + item.bytes) break;
      if (must_not_overlap(item, *other_item)) item.address = std::max(item.address, address + other_item->bytes);
    }
    placed_items.emplace(item.address, &item);
    peak_bytes = std::min(std::max(peak_bytes, item.address + item.bytes), saturated_bytes);
  }
  return peak_bytes;
}

void BufferPlanner::throw_overflow_error(int memory_index, std::int64_t required_bytes,
                                         const std::vector<AllocationUnit>& items) const {
  const auto is_live = [&](const AllocationUnit& item, int time) {
    return !function_.reuse_alloc || (item.live_range.first <= time && time <= item.live_range.last);
  };
  const auto live_bytes = [&](const AllocationUnit& reference_item) {
    std::int64_t sum = 0;
    for (const AllocationUnit& item : items)
      sum = std::min(sum + (is_live(item, reference_item.live_range.first) ? item.bytes : 0), saturated_bytes);
    return sum;
  };
  const AllocationUnit& peak_item = *std::ranges::max_element(items, {}, live_bytes);
  // The overflow may be caused by fragmentation, or by buffers that a parallel loop keeps disjoint.
  const bool should_list_all = live_bytes(peak_item) <= machine_.memories[memory_index].capacity_bytes;
  std::string table = fmt::format("    {:>10}  {:>6}  {:>6}  {}", "bytes", "copies", "line", "tile");
  const LocalBuffer* largest_buffer = nullptr;
  for (const AllocationUnit& item : items) {
    if (!should_list_all && !is_live(item, peak_item.live_range.first)) continue;
    for (const AllocationUnit& member : item.local != nullptr ? std::span(&item, 1) : std::span(item.members)) {
      const Allocate& array = *member.local->declaration.as<Allocate>();
      const int line = make_remark(member.local->declaration->loc, "").line;
      table += fmt::format("\n    {:>10}  {:>6}  {:>6}  `{}`, {} of {}", member.bytes,
                           item.local != nullptr ? 1 : loops_[member.pipelined_loop].node->pipeline_stages,
                           line != 0 ? fmt::to_string(line) : "", array.buffer->name, to_string(array.shape),
                           array.buffer->dtype);
      if (largest_buffer == nullptr) largest_buffer = member.local;
    }
  }
  throw CompileError(Diagnostic{
      "buffer-overflow",
      make_remark(
          largest_buffer->declaration->loc,
          fmt::format("the tiles need {} bytes of the {} buffer, which has {}; use smaller tiles or fewer stages",
                      required_bytes, machine_.memories[memory_index].name,
                      machine_.memories[memory_index].capacity_bytes)),
      {make_remark({}, "these buffers are live:\n" + table)}});
}

BufferPlan BufferPlanner::compute_plan(const Grid& grid, Arguments arguments) const {
  try {
    return compute_plan(compute_max_shapes(function_, grid, arguments, false));
  } catch (const CompileError&) {
    return compute_plan(compute_max_shapes(function_, grid, arguments, true));
  }
}

BufferPlan BufferPlanner::compute_plan(const ShapeMap& shapes) const {
  BufferPlan plan;
  for (int memory_index = 0; memory_index < std::ssize(machine_.memories); ++memory_index) {
    std::vector<AllocationUnit> items;
    std::map<int, std::vector<AllocationUnit>> pipelined_items;
    for (const LocalBuffer& local : locals_) {
      const Allocate& array = *local.declaration.as<Allocate>();
      if (machine_.find_memory(array.scope) != memory_index || !shapes.contains(array.buffer.get())) continue;
      AllocationUnit item = make_allocation_unit(local, shapes.at(array.buffer.get()));
      (item.pipelined_loop >= 0 ? pipelined_items[item.pipelined_loop] : items).push_back(std::move(item));
    }
    for (auto& [loop, members] : pipelined_items) {
      const WideInt bytes = WideInt{assign_addresses(members)} * loops_[loop].node->pipeline_stages;
      items.push_back({.live_range = loops_[loop].interval,
                       .bytes = static_cast<std::int64_t>(std::min<WideInt>(bytes, saturated_bytes)),
                       .members = std::move(members)});
    }
    plan.peak_bytes.push_back(assign_addresses(items));
    if (plan.peak_bytes.back() > machine_.memories[memory_index].capacity_bytes)
      throw_overflow_error(memory_index, plan.peak_bytes.back(), items);
    for (const AllocationUnit& item : items) {
      for (const AllocationUnit& member : item.local != nullptr ? std::span(&item, 1) : std::span(item.members)) {
        Placement& placement = plan.placements[member.local->declaration.as<Allocate>()->buffer.get()];
        placement = {memory_index, item.address, member.bytes, member.row_alignment, member.pipe_mask != 0};
        if (item.local != nullptr) continue;
        placement.address += member.address;
        placement.loop = loops_[member.pipelined_loop].node;
        placement.stage_bytes = item.bytes / placement.loop->pipeline_stages;
      }
    }
  }
  return plan;
}

}  // namespace kiln::scratchpad
