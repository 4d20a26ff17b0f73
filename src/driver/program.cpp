#include "kiln/program.h"

#include "jit/cuda/link.h"
#include "jit/cuda/source_architecture.h"
#include "jit/nvidia/compile.h"
#include "support/large_stack.h"
#include "targets/target.h"

namespace kiln {

ObjectCode Program::compile(bool lto, const std::optional<Device>& target) const {
  return ensure_sufficient_stack([&]() -> ObjectCode {
    const bool is_for_gpu = target && target->target().compiles_for_gpu();
    const gpu::Architecture* gpu = target ? target->target().get_architecture() : nullptr;
    const CudaSource source = gpu != nullptr ? jit::with_default_architecture(source_, *gpu) : source_;
    auto unit = std::make_shared<jit::Unit>(is_for_gpu ? jit::compile_for_gpu(source) : jit::compile_unit(source));
    unit->is_lto = lto;
    if (is_for_gpu) jit::nvidia::compile_object(*unit, *gpu);
    if (target && !is_for_gpu) jit::check_cpu_support({unit.get()});
    return {unit, is_for_gpu ? target : std::nullopt};
  });
}

}  // namespace kiln
