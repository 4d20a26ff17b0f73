// Assigns each large local buffer a numbered slot of scratch memory. A slot is released after the last statement of
// its block that accesses the buffer, unless the function forbids reuse. Expects flattened buffers.
#include "targets/cpu/passes/plan_buffers.h"

#include <set>
#include <unordered_map>
#include <utility>

#include "analysis/accesses.h"
#include "analysis/buffer_users.h"
#include "ir/build.h"
#include "ir/traverse.h"

namespace kiln::cpu {
namespace {

using namespace ir;

struct BufferPlanner {
  std::int64_t remaining_stack_bytes;
  std::int64_t max_stack_buffer_bytes;
  bool can_reuse_slots;
  std::set<int> free_slots;
  int slot_count = 0;

  std::optional<int> assign_slot(const Allocate& allocate) {
    const std::int64_t element_bytes = get_dtype_size(allocate.buffer->dtype);
    if (const auto count = get_static_size(allocate.shape);
        count && *count <= std::min(remaining_stack_bytes, max_stack_buffer_bytes) / element_bytes) {
      remaining_stack_bytes -= *count * element_bytes;
      return std::nullopt;
    }
    return can_reuse_slots && !free_slots.empty() ? free_slots.extract(free_slots.begin()).value() : slot_count++;
  }

  Block plan_block(const Block& block) {
    const analysis::BufferUsers buffer_users = analysis::find_buffer_users(block);
    std::unordered_map<std::size_t, std::vector<int>> slots_released_after;
    Block out;
    for (std::size_t i = 0; i < block.size(); ++i) {
      if (const auto* allocate = block[i].as<Allocate>()) {
        Allocate allocation = *allocate;
        allocation.scratch_index = assign_slot(allocation);
        const std::vector<std::size_t>& users = buffer_users.at(allocation.buffer.get());
        if (allocation.scratch_index)
          slots_released_after[users.empty() ? i : users.back()].push_back(*allocation.scratch_index);
        out.emplace_back(std::move(allocation), block[i]->loc);
      } else {
        out.push_back(map_blocks(block[i], [&](const Block& child_block) { return plan_block(child_block); }));
      }
      free_slots.insert(slots_released_after[i].begin(), slots_released_after[i].end());
    }
    return out;
  }
};

/// Sinks each allocation to the first statement that uses it, so that it can reuse a slot released in between.
Block sink_allocations(const Block& block) {
  std::unordered_map<Buffer, Stmt> pending_allocations;
  Block out;
  for (const Stmt& stmt : block) {
    if (const auto* allocate = stmt.as<Allocate>()) {
      // The size is evaluated at the original position, since it may read a variable that changes.
      Allocate allocation = *allocate;
      if (!as_int(allocation.shape[0])) {
        const Var size(allocation.buffer->name + "_size", DType::Int64);
        out.emplace_back(Let{size, std::exchange(allocation.shape[0], size)}, stmt->loc);
      }
      pending_allocations.emplace(allocation.buffer, Stmt(allocation, stmt->loc));
      continue;
    }
    analysis::for_each_access(stmt, [&](const Access& access, bool) {
      if (const auto node = pending_allocations.extract(access.buffer)) out.push_back(node.mapped());
    });
    out.push_back(map_blocks(stmt, sink_allocations));
  }
  return out;
}

}  // namespace

Block plan_buffers(const Function& function, std::int64_t stack_bytes) {
  return BufferPlanner{stack_bytes, stack_bytes / 4, function.reuse_alloc}.plan_block(sink_allocations(function.body));
}

}  // namespace kiln::cpu
