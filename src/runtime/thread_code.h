// A compiled thread kernel, and the metadata that the runtime needs to launch and check it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kiln/launch.h"
#include "runtime/instruction.h"
#include "runtime/site.h"
#include "runtime/thread_abi.h"

namespace kiln::runtime {

/// The memory object that an address is derived from.
struct Origin {
  /// `SharedWindow` is any shared array of the cluster.
  enum class Kind : std::uint8_t { Unknown, Parameter, Shared, SharedWindow, Variable, Local } kind = Kind::Unknown;
  std::string name;
  std::int64_t position = 0;          ///< A parameter's index, or an array's byte offset in shared memory.
  std::optional<std::int64_t> bytes;  ///< Nullopt if the size is known only at launch.
  int element_bytes = 0;              ///< Zero if unknown.
};

/// An instrumented source location, which reports events to the runtime.
struct Probe {
  enum class Kind : std::uint8_t {
    // Operands: the address, the origin's base address, and the value that a write stores.
    Read,
    Write,
    AtomicRead,
    AtomicWrite,
    AtomicUpdate,
    // Operands: the member mask and, for a shuffle, the source lane.
    Shuffle,
    Vote,
    SyncWarp,
    // Operands: the address and the size in bytes.
    Allocate,
    // Operand: the branch condition.
    Branch,
    // No operands.
    Return,
    SyncBlock,
    SyncGrid,
    Fence,
    // Only locations, which report no events.
    Assertion,
    Convergence,
    Wait,
    Instruction,
  };

  Kind kind;
  SourceLoc loc;
  int bytes = 0;  ///< Zero for a copy or a fill, whose length is the third operand.
  int alignment = 1;
  Origin origin;
  bool may_read_padding = false;
  bool ignores_value = false;
  int instruction_bytes = 0;   ///< The size of the vector access that starts here; zero for its later elements.
  int instruction_index = -1;  ///< The index in `ThreadCode::instructions`, for `Kind::Instruction`.
  SourceLoc kernel_loc;        ///< The call in the kernel's own body, if `loc` is in a function that it calls.
};

enum class InstrumentationMode : std::uint8_t {
  None,
  Errors,
  ErrorsAndBranches,
};

struct ThreadCode {
  abi::BlockEntry entry = nullptr;
  int lane_count = 1;            ///< The number of threads in a gang.
  std::int64_t frame_bytes = 0;  ///< The frame size of one gang.
  std::int64_t gang_cycles = 1;  ///< The estimated cost of running one gang.
  std::int64_t static_shared_bytes = 0;
  std::int64_t dynamic_shared_start = 0;
  bool may_suspend = false;  ///< Whether a gang may have to wait for another.
  bool has_grid_barrier = false;
  bool allows_finished_blocks = false;  ///< Whether a grid barrier may ignore finished blocks. False for CUDA C++.
  bool may_spin = false;                ///< Whether a thread may spin-wait for another thread.
  bool polls_global_memory = false;     ///< Whether that thread may belong to another cluster, or to the host.
  bool is_block_transposed = false;     ///< Whether threads are numbered along y first.
  bool may_print = false;
  InstrumentationMode instrumentation = InstrumentationMode::None;
  bool has_escaped_pointers = false;  ///< Whether a pointer of unknown origin may point to a global or the heap.
  std::vector<bool> is_written;       ///< One per parameter.
  std::vector<Origin> shared_arrays;
  Extents cluster{1, 1, 1};  ///< From `__cluster_dims__`.
  std::vector<Instruction> instructions;
  std::vector<Probe> probes;
  std::vector<int> resume_probes;  ///< The probe of each point at which a gang suspends, or -1.
  std::vector<Site> sites;

  [[nodiscard]] bool is_checked() const { return instrumentation != InstrumentationMode::None; }
  [[nodiscard]] std::int64_t count_gangs(std::int64_t thread_count) const {
    return (thread_count + lane_count - 1) / lane_count;
  }
  [[nodiscard]] std::int64_t count_frames(std::int64_t thread_count) const {
    return may_suspend ? count_gangs(thread_count) : 1;
  }
};

/// The stack space available to recursive device functions.
inline constexpr std::int64_t max_stack_bytes = 1 << 20;

}  // namespace kiln::runtime
