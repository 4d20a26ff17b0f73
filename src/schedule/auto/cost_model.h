// Estimates cycle counts for comparing two schedules of one nest. The estimates never affect computed results.
#pragma once

#include "schedule/context.h"

namespace kiln::schedule {

/// How a value changes from one iteration of a loop to the next.
enum class StrideKind : std::uint8_t { Invariant, Unit, Irregular };

/// Classifies expressions by their stride in one loop's index, following the definitions in the loop body.
class StrideAnalysis {
 public:
  explicit StrideAnalysis(const ir::For& loop);

  /// Returns the stride kind of `expr`. A clamp or modulo is classified by its behavior in the loop's interior.
  [[nodiscard]] StrideKind classify_stride(const ir::Expr& expr) const;
  /// Returns the stride kind of `access`, which is `Unit` if consecutive iterations access adjacent elements.
  [[nodiscard]] StrideKind classify_stride(const ir::Access& access, const Context& context) const;

 private:
  std::unordered_map<ir::StorageId, StrideKind> variables_;
};

/// Returns the estimated cycles of `block`, assuming that its vector loops run in `lane_count` lanes.
double estimate_cycles(const ir::Block& block, const Context& context, int lane_count);

}  // namespace kiln::schedule
