// Which thread works on which points of each nest, and where each tile is kept.
#pragma once

#include <deque>

#include "runtime/gpu/architecture.h"
#include "targets/cuda/tiles/nest.h"

namespace kiln::cuda {

/// The threads of one logical block. Both counts are powers of two.
struct Team {
  int threads = 32;  ///< In each block of the cluster.
  int cluster = 1;

  [[nodiscard]] int size() const { return threads * cluster; }
  /// The bits of a thread's number.
  [[nodiscard]] unsigned mask() const { return size() - 1; }
};

/// A buffer that all the team's threads see.
struct Local {
  ir::Allocate declared;
  std::vector<std::int64_t> most;
  bool among_blocks = false;  ///< Several blocks use the same one.
  bool may_be_private = true;
  bool is_aliased = false;  ///< Something relies on its being dense.
  bool has_aligned_rows = true;

  std::optional<std::vector<Spread>> layout;  ///< That of a nest that writes it, or until then of one that reads it.
  bool is_settled = false;
  bool is_private = false;
  std::vector<std::int64_t> slots;  ///< Its shape in one thread's registers.

  [[nodiscard]] std::int64_t elements() const;
  /// Whether its size is fixed and small enough for its rows to be aligned and padded.
  [[nodiscard]] bool is_laid_out() const;
};

struct PlacedNest : Nest {
  int depth = 0;  ///< Of the loops around it.
  bool among_blocks = false;
  /// For each tile that it reads from other threads' registers, a copy in shared memory and the nest that makes it.
  std::vector<std::pair<ir::Buffer, Nest>> copies;
};

struct Plan {
  /// Lists the nests and buffers. `sizes` must outlive it.
  Plan(const ir::Function& function, const Sizes& known, const gpu::Architecture& architecture);

  [[nodiscard]] Local* local(const ir::Buffer& buffer);
  [[nodiscard]] const Local* local(const ir::Buffer& buffer) const;
  [[nodiscard]] bool is_private(const ir::Buffer& buffer) const {
    return local(buffer) != nullptr && local(buffer)->is_private;
  }
  /// As `Sizes::widest`, but only where the buffer is in memory that is sure to be aligned.
  [[nodiscard]] int widest(const ir::Access& access, const Axis& axis) const;
  /// For each axis of a local buffer, the nest's axis that is its index, or null if it has one element. Nothing if
  /// some index is anything else.
  [[nodiscard]] std::optional<std::vector<const Axis*>> match(const Nest& nest, const ir::Access& access) const;
  /// The bits in which threads that have the same points of the nest differ.
  [[nodiscard]] unsigned copies_in(const Nest& nest) const;

  const Sizes& sizes;
  gpu::Architecture gpu;
  Team team;
  std::deque<PlacedNest> nests;
  std::unordered_map<const ir::StmtNode*, PlacedNest*> by_statement;
  std::deque<Local> locals;
  std::unordered_map<ir::Buffer, Local*> by_buffer;

  Local& add_local(const ir::Allocate& declared, bool among_blocks);

 private:
  void collect(const ir::Block& block, int depth, unsigned closed_axes);
  void add_other(const ir::Stmt& stmt);
  void forbid_addressed(const ir::Block& block);
};

std::vector<Spread> spreads_of(const std::vector<const Axis*>& axes);

/// Whether each thread makes the update to a total of its own.
bool is_accumulation(const Nest& nest, const ir::Store& store);
/// Whether the nest changes anything but registers and such totals.
bool writes_memory(const Plan& plan, const Nest& nest);

// Its stages, in order. Each is in the file of its name.

/// With `threads`, the block's size is given.
void choose_team(Plan& plan, std::optional<int> threads, int largest_cluster);
void choose_spreads(Plan& plan);
void choose_homes(Plan& plan);

}  // namespace kiln::cuda
