#include "runtime/gpu/driver.h"

#include <atomic>

#include "support/shared_library.h"

namespace kiln::gpu {
namespace {

constexpr const char* library_name = "libcuda.so.1";

const Driver& load_driver() {
  static const Driver functions = [] {
    const auto library = SharedLibrary::open(library_name);
    if (!library)
      throw_error<LaunchError>(
          {}, "no-cuda",
          R"(NVIDIA's driver ({}) is not installed; install it, or use the device "cuda-sim", which needs no GPU)",
          library_name);
    Driver table;
#define KILN_FIND(member, exported, ...) library->load_symbol(#exported, table.member.unchecked);
    KILN_DRIVER_FUNCTIONS(KILN_FIND)
#undef KILN_FIND
    return table;
  }();
  return functions;
}

/// Returns whether `result` is a sticky error, after which every call in the context fails.
bool is_sticky_error(int result) {
  return result == 226 || result == 700 || result == 702 || result == 710 || (result >= 714 && result <= 719) ||
         result == 721;
}

/// Never freed, because it describes every later driver error of the process.
std::atomic<const Diagnostic*> trap_diagnostic;

}  // namespace

void set_trap_diagnostic(const Diagnostic& diagnostic) { trap_diagnostic = new Diagnostic(diagnostic); }

void throw_driver_error(Result result, const char* function) {
  const char* name = nullptr;
  const char* text = nullptr;
  load_driver().get_error_name.unchecked(result, &name);
  load_driver().get_error_string.unchecked(result, &text);
  const std::string cause = name != nullptr && text != nullptr ? fmt::format("{} ({})", text, name)
                                                               : fmt::format("error {}", static_cast<int>(result));
  if (is_sticky_error(result)) {
    if (const Diagnostic* diagnostic = trap_diagnostic) throw KernelError(*diagnostic);
    throw_error<KernelError>(
        {}, "gpu-fault",
        R"(a kernel has failed on the GPU: {}. CUDA cannot be used again in this process; the device "cuda-sim" reports the source line)",
        cause);
  }
  const char* hint = result == NoDevice ? R"(; the device "cuda-sim" needs no GPU)"
                     : result == NotInitialized
                         ? "; a forked child cannot use CUDA once its parent has, so spawn it instead"
                         : "";
  throw_error<LaunchError>({},
                           result == OutOfMemory ? "out-of-memory"
                           : result == NoDevice  ? "no-cuda"
                                                 : "cuda-driver",
                           "the CUDA driver's `{}` failed: {}{}", function, cause, hint);
}

const Driver& get_driver() {
  static const Driver& initialized_driver = (load_driver().init(0), load_driver());
  return initialized_driver;
}

int get_driver_major_version() {
  const auto library = SharedLibrary::open(library_name);
  int version = 0;
  Result (*get_version)(int*) = nullptr;
  if (library) library->load_symbol("cuDriverGetVersion", get_version);
  return get_version != nullptr && get_version(&version) == Success ? version / 1000 : 0;
}

}  // namespace kiln::gpu
