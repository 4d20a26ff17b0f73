// Assigns each local buffer an address, based on its live range.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "targets/scratchpad/compute_max_shapes.h"
#include "targets/scratchpad/machine.h"

namespace kiln::scratchpad {

struct Placement {
  int memory_index;
  std::int64_t address, bytes;
  std::int64_t row_alignment;
  bool is_used;
  const ir::For* loop = nullptr;  ///< The pipelined loop whose iterations rotate through its copies.
  std::int64_t stage_bytes = 0;   ///< The distance between consecutive copies.
};

struct BufferPlan {
  std::unordered_map<ir::StorageId, Placement> placements;
  std::vector<std::int64_t> peak_bytes;  ///< Indexed by memory.
};

/// Returns the pipe that runs a statement as instructions, or nullopt if the issuer interprets the statement.
using PipeSelector = std::function<std::optional<int>(const ir::Stmt&)>;

/// Assigns addresses to local buffers. A buffer's scope names its memory. A buffer that several pipes access gets one
/// copy for each stage of the innermost enclosing pipelined loop. In a `parallel` loop, buffers that the store pipe
/// reads never overlap buffers that the load pipe writes.
class BufferPlanner {
 public:
  /// `function` and `machine` must outlive the planner.
  BufferPlanner(const ir::Function& function, const Machine& machine, const PipeSelector& select_pipe);

  /// Returns the plan for one launch. Throws CompileError, with a table of the live buffers, if a memory overflows.
  [[nodiscard]] BufferPlan compute_plan(const Grid& grid, Arguments arguments) const;
  /// Returns whether accesses to `argument` from two pipes can conflict.
  [[nodiscard]] bool is_contended(ir::StorageId argument) const;

 private:
  struct LiveInterval {
    int first = INT32_MAX, last = -1;
  };
  struct LoopInfo {
    const ir::For* node;  ///< Null for a `while` loop.
    LiveInterval interval;
  };
  struct BufferUse {
    unsigned pipe_mask = 0;
    bool is_written = false;
  };
  struct LocalBuffer {
    ir::Stmt declaration;
    std::vector<int> loops;  ///< The loops that enclose its declaration.
    LiveInterval live_range;
    int last_loop = -1;  ///< The buffer is live until this loop ends.
    bool is_aliased = false;
  };
  struct AllocationUnit;

  [[nodiscard]] BufferPlan compute_plan(const ShapeMap& shapes) const;
  void collect_uses(const ir::Block& block, std::vector<int>& loops, const PipeSelector& select_pipe);
  void record_effects(const ir::Effects& effects, int pipe, const std::vector<int>& loops);
  [[nodiscard]] AllocationUnit make_allocation_unit(const LocalBuffer& local,
                                                    const std::vector<std::int64_t>& shape) const;
  std::int64_t assign_addresses(std::vector<AllocationUnit>& items) const;
  [[noreturn]] void throw_overflow_error(int memory_index, std::int64_t required_bytes,
                                         const std::vector<AllocationUnit>& items) const;

  const ir::Function& function_;
  const Machine& machine_;
  int time_ = 0;
  std::vector<LoopInfo> loops_;
  std::vector<LocalBuffer> locals_;
  std::unordered_map<ir::StorageId, std::size_t> local_indices_;
  std::unordered_map<ir::StorageId, BufferUse> uses_;
};

/// Returns the byte stride of each axis, followed in the last entry by the total size. The values saturate.
std::array<std::int64_t, max_rank + 1> compute_byte_strides(std::span<const std::int64_t> shape, DType dtype,
                                                            std::int64_t row_alignment);

}  // namespace kiln::scratchpad
