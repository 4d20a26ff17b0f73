// A perfect nest of loops that the threads of a block share, and how its axes lie on them.
#pragma once

#include "targets/cuda/tiles/sizes.h"

namespace kiln::cuda {

inline constexpr int lane_bits = 5;

/// A thread has `width` neighbouring positions, and some bits of its number pick which. The pattern then repeats.
struct Spread {
  int width = 1;
  std::vector<int> bits;  ///< From the one that moves the position least.

  [[nodiscard]] std::int64_t span() const { return std::int64_t{width} << bits.size(); }
  [[nodiscard]] unsigned mask() const;
  /// The position that is a thread's number `slot`.
  [[nodiscard]] ir::Expr position(const ir::Expr& thread, const ir::Expr& slot) const;
  bool operator==(const Spread&) const = default;
};

/// The number that these bits of `thread` make, the first being the least.
ir::Expr gather_bits(const ir::Expr& thread, const std::vector<int>& bits);
std::vector<int> bits_in(unsigned mask);

struct Axis {
  ir::Var index;
  ir::Expr extent;
  std::int64_t most = 1;
  bool is_reduced = false;
  Spread spread;

  /// How many positions one thread may have.
  [[nodiscard]] std::int64_t slots() const { return divide_up(most, spread.span()) * spread.width; }
};

struct Nest {
  /// `stmt` passes `is_nest`, or else becomes the body of a nest with no axes.
  Nest(const ir::Stmt& stmt, const Sizes& sizes);
  Nest(std::vector<Axis> loops, ir::Block inner, SourceLoc place)
      : axes(std::move(loops)), body(std::move(inner)), loc(std::move(place)) {}

  [[nodiscard]] ir::Stmt stmt() const;
  [[nodiscard]] std::int64_t points() const;
  [[nodiscard]] bool is_product() const {
    return part == ir::LoopRole::MatmulReduction || part == ir::LoopRole::Tf32MatmulReduction;
  }
  /// Whether each point has loops of its own.
  [[nodiscard]] bool is_heavy() const;
  /// The axis whose index is the expression, or null.
  [[nodiscard]] const Axis* axis_of(const ir::Expr& index) const;
  /// The positions of the axes that the access moves along.
  [[nodiscard]] std::vector<std::size_t> axes_of(const ir::Access& access) const;
  /// The loads that may be made before all else that the nest does.
  [[nodiscard]] std::vector<ir::Expr> early_loads() const;

  std::vector<Axis> axes;
  ir::Block body;
  SourceLoc loc;
  ir::LoopRole part = ir::LoopRole::Tile;
  bool on_tensor_cores = false;
};

inline bool is_nest(const ir::Stmt& stmt) {
  return stmt.as<ir::For>() != nullptr && stmt.as<ir::For>()->role >= ir::LoopRole::Tile;
}
/// Whether all threads of a block go through what is in the statement together.
bool is_for_whole_block(const ir::Stmt& stmt);

/// Calls `visit` on each access of a nest, with the axis along which it is contiguous, if there is one.
void for_each_contiguous(const Nest& nest, const Sizes& sizes,
                         const std::function<void(const ir::Access&, bool written, const Axis&)>& visit);

}  // namespace kiln::cuda
