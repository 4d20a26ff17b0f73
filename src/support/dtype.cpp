#include "kiln/dtype.h"

#include <algorithm>

namespace kiln {

static_assert(std::ranges::all_of(dtype_traits,
                                  [](const DTypeTraits& traits) { return &get_traits(traits.dtype) == &traits; }));

std::string_view get_dtype_name(DType dtype) { return get_traits(dtype).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* traits = std::ranges::find(dtype_traits, name, &DTypeTraits::name);
  return traits != std::end(dtype_traits) ? std::optional(traits->dtype) : std::nullopt;
}

}  // namespace kiln
