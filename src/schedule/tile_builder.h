// Converts a scalar expression over loop indices to the tile of all its values.
#pragma once

#include "schedule/context.h"

namespace kiln::schedule {

/// One axis of a tile: `index` ranges over `range(begin, begin + extent)`, which is not empty.
struct TileAxis {
  ir::Var index;
  ir::Expr begin, extent;
};

class TileBuilder {
 public:
  /// If `needs_recheck` is set, no access is treated as proved, because the tile is read before the assertions that
  /// guarded the original expression.
  TileBuilder(const Context& context, SourceLoc loc, bool needs_recheck)
      : context_(context), loc_(std::move(loc)), needs_recheck_(needs_recheck) {}

  ir::Expr build_tile(const ir::Expr& value, const std::vector<TileAxis>& axes);
  /// Returns the region that `access` covers, or nullopt unless each of `axes` indexes a distinct axis with stride 1.
  std::optional<ir::Region> build_region(const ir::Access& access, const std::vector<TileAxis>& axes);

  ir::Block prologue;  ///< Must run before the tiles are read.

 private:
  const Context& context_;
  SourceLoc loc_;
  bool needs_recheck_;
};

}  // namespace kiln::schedule
