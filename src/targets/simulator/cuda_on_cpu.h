// Runs CUDA C++ kernels on the CPU, either as the final target or to simulate a GPU.
#pragma once

#include "jit/host_cpu.h"
#include "runtime/thread_code.h"
#include "targets/target.h"

namespace kiln::simulator {

struct GangMode {
  runtime::InstrumentationMode instrumentation;
  gpu::Architecture gpu;
  bool also_compiles_for_gpu = false;  ///< Set if NVIDIA's compiler must also accept each kernel.
  const jit::Cpu* cpu = &jit::get_host_cpu();
};

std::unique_ptr<Executable> compile_as_cuda(const ir::Function& function, const runtime::Variant& variant,
                                            std::shared_ptr<Linkage> linkage, const GangMode& mode);
std::unique_ptr<CudaKernel> compile_cuda(const CudaEntry& entry, const GangMode& mode);

}  // namespace kiln::simulator
