// Fuzzes the module loader. The checksum is recomputed, because otherwise it would reject every mutation.
#include "fuzz.h"

void kiln::fuzz::try_input(std::string_view input) {
  const Module module =
      read_module(input.starts_with('{') ? add_module_header(input) : input, "the input", std::nullopt);
  for (const std::string& name : module.kernel_names()) std::ignore = module.get_kernel(name);
}
