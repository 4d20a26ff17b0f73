#include "runtime/gpu/architecture.h"

namespace kiln::gpu {

std::optional<Architecture> Architecture::from_name(std::string_view name) {
  static constexpr Architecture architectures[] = {
      {75, 64 << 10},  {80, 163 << 10},  {86, 99 << 10},   {87, 163 << 10},  {88, 99 << 10},  {89, 99 << 10},
      {90, 227 << 10}, {100, 227 << 10}, {103, 227 << 10}, {110, 227 << 10}, {120, 99 << 10}, {121, 99 << 10}};
  for (const Architecture& architecture : architectures) {
    if (architecture.name() == name) return architecture;
  }
  return std::nullopt;
}

}  // namespace kiln::gpu
