#include "jit/cuda/source_architecture.h"

#include "support/diagnostic.h"
#include "support/text.h"

namespace kiln::jit {

gpu::Architecture get_source_architecture(const CudaSource& source) {
  const auto it = source.defines.find(architecture_macro);
  const std::string value = it != source.defines.end() ? it->second : "800";
  const auto gpu =
      value.ends_with('0') ? gpu::Architecture::from_name("sm_" + value.substr(0, value.size() - 1)) : std::nullopt;
  if (!gpu)
    throw_error({}, "bad-define", "`{}` must name a GPU architecture, such as 900 for sm_90, but it is {}",
                architecture_macro, quote_string(value));
  return *gpu;
}

CudaSource with_default_architecture(CudaSource source, const gpu::Architecture& gpu) {
  source.defines.try_emplace(architecture_macro, std::to_string(gpu.version * 10));
  return source;
}

std::string get_compiler_target_name(const gpu::Architecture& gpu) { return gpu.version == 90 ? "sm_90a" : gpu.name(); }

}  // namespace kiln::jit
