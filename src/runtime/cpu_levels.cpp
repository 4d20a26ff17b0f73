#include "runtime/cpu_levels.h"

#include "support/diagnostic.h"

namespace kiln::runtime {

std::optional<int> detect_host_cpu_level() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("x86-64-v4")) return 3;
  if (__builtin_cpu_supports("x86-64-v3")) return 2;
  return __builtin_cpu_supports("x86-64-v2") ? 1 : 0;
#else
  return std::nullopt;
#endif
}

void check_cpu_level(std::string_view code_name, int required_level, std::optional<int> host_level) {
  if (host_level >= required_level) return;
  throw_error<LaunchError>({}, "wrong-machine",
                           R"({0} was built for {1}, but this processor is {2}; build it for "{3}")", code_name,
                           cpu_levels[required_level], host_level ? cpu_levels[*host_level] : "not x86-64",
                           host_level ? cpu_levels[*host_level] : "cpu");
}

}  // namespace kiln::runtime
