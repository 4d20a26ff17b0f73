#include "ir/masking.h"

#include "ir/build.h"
#include "ir/traverse.h"

namespace kiln::ir {

Expr mask_loads(const Expr& value, const Expr& mask, const StorageSet* dependency_filter) {
  if (is_int(mask, 1) || (dependency_filter != nullptr && !reads_any(value, *dependency_filter))) return value;
  const Expr result =
      map_operands(value, [&](const Expr& operand) { return mask_loads(operand, mask, dependency_filter); });
  const auto* load = result.as<Load>();
  if (load == nullptr) return result;
  if (is_int(mask, 0)) return load->masked_value ? load->masked_value : constant(result.dtype(), 0);
  Load masked_load{load->source, load->masked_value ? load->masked_value : constant(result.dtype(), 0)};
  masked_load.source.mask = conjoin_optional(mask, masked_load.source.mask);
  return make_expr(std::move(masked_load));
}

Expr apply_load_mask(const Load& load, const Expr& element_value) {
  return load.source.mask ? select(load.source.mask, element_value, load.masked_value) : element_value;
}

Expr apply_store_mask(const Store& store, const Expr& old_value) {
  return store.destination.mask ? select(store.destination.mask, store.value, old_value) : store.value;
}

}  // namespace kiln::ir
