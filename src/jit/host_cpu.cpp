#include "jit/host_cpu.h"

#include <fmt/ranges.h>
#include <gnu/libc-version.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/X86TargetParser.h>

#include <algorithm>
#include <cstring>

#include "runtime/cpu_levels.h"
#include "support/diagnostic.h"
#include "support/environment.h"

namespace kiln::jit {
namespace {

Cpu make_cpu(std::string_view name, std::optional<int> level, const llvm::StringMap<bool>& features) {
  Cpu cpu{llvm::sys::getProcessTriple(), std::string(name), level};
  for (const auto& feature : features) cpu.features.push_back((feature.second ? "+" : "-") + feature.first().str());
  std::ranges::sort(cpu.features);
  if (features.lookup("avx2")) cpu.vector_bytes = 32;
  if (features.lookup("avx512bw")) cpu.vector_bytes = 64;
  if (features.lookup("avx512bw") || features.lookup("neon")) cpu.vector_register_count = 32;
  cpu.has_vector_math = features.lookup("sse2") && strverscmp(gnu_get_libc_version(), "2.35") >= 0;
  return cpu;
}

Cpu make_cpu_for_level(int level) {
  llvm::SmallVector<llvm::StringRef> names;
  llvm::X86::getFeaturesForCPU(runtime::cpu_levels[level], names);
  llvm::StringMap<bool> features;
  for (const llvm::StringRef name : names) features[name] = true;
  return make_cpu(runtime::cpu_levels[level], level, features);
}

Cpu detect_host_cpu() {
  const std::string name = get_env_string("KILN_CPU").value_or("native");
  const auto host_level = runtime::detect_host_cpu_level();
  if (name == "native") return make_cpu(llvm::sys::getHostCPUName(), host_level, llvm::sys::getHostCPUFeatures());
  const auto level = runtime::find_cpu_level(name);
  if (!level)
    throw_error<LaunchError>({}, "bad-setting", R"(KILN_CPU is "{}", but must be "native" or one of {})", name,
                             fmt::join(runtime::cpu_levels, ", "));
  if (host_level < level)
    throw_error<LaunchError>({}, "bad-setting", R"(KILN_CPU is "{}", but this processor does not support that level)",
                             name);
  return make_cpu_for_level(*level);
}

}  // namespace

std::string Cpu::make_cache_key() const {
  return fmt::format("{} {} {} {}", triple, name, fmt::join(features, ""), has_vector_math);
}

const Cpu& get_host_cpu() {
  static const Cpu cpu = detect_host_cpu();
  return cpu;
}

const Cpu& get_cpu_for_level(int level) {
  if (!runtime::detect_host_cpu_level())
    throw_error<LaunchError>({}, "unknown-device", "this build of Kiln is not for x86-64");
  static const Cpu cpus[] = {make_cpu_for_level(0), make_cpu_for_level(1), make_cpu_for_level(2),
                             make_cpu_for_level(3)};
  return cpus[level];
}

}  // namespace kiln::jit
