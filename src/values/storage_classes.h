// Partitions values into classes that each share one variable.
#pragma once

#include <map>

#include "values/liveness.h"

namespace kiln::values {

/// Values that are never live at the same time.
struct StorageClass {
  std::map<int, const ValueInfo*> members;  ///< Keyed by the position of their definition.
  ir::Var representative;                   ///< The value that the variable is named after.
};

class StorageClasses {
 public:
  /// Computes the classes of `function`. The values in `recomputed_ids` get no class.
  StorageClasses(const Function& function, const Liveness& liveness, const ir::StorageSet& recomputed_ids);

  /// Returns the class of `value`, or null if it shares no variable and no loop or branch defines it.
  [[nodiscard]] const StorageClass* find_class(const ir::Expr& value) const;

 private:
  StorageClass& add_class(const ir::Var& value);
  [[nodiscard]] bool can_join(const ValueInfo& value) const;
  void try_merge(const ir::Var& receiver, const ir::Expr& operand);
  void merge_transfers(const Region& region, const std::vector<ir::Var>& receivers,
                       const std::vector<ir::Var>& loop_arguments);
  void merge_updates();

  const Liveness& liveness_;
  const ir::StorageSet& recomputed_ids_;
  std::deque<StorageClass> classes_;
  std::unordered_map<ir::StorageId, StorageClass*> class_by_value_;
};

}  // namespace kiln::values
