#include "jit/cuda/clang_job.h"

#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/FrontendAction.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <clang/Serialization/ASTWriter.h>
#include <fmt/ranges.h>
#include <llvm/Support/Regex.h>
#include <llvm/Support/thread.h>

#include <filesystem>
#include <list>

#include "jit/cuda/source_architecture.h"
#include "jit/disk_cache.h"
#include "jit/host_cpu.h"
#include "support/diagnostic.h"
#include "support/text.h"

namespace kiln::jit {
namespace {

/// Clang recurses on the depth of an expression, which no option bounds.
constexpr unsigned clang_stack_bytes = 512 << 20;

/// NVIDIA's headers that are always empty, because Kiln's device library has their declarations.
constexpr std::string_view builtin_headers =
    "device_launch_parameters.h device_functions.h device_atomic_functions.h device_double_functions.h "
    "math_functions.h vector_types.h vector_functions.h host_defines.h sm_20_atomic_functions.h sm_20_intrinsics.h "
    "sm_30_intrinsics.h sm_32_atomic_functions.h sm_32_intrinsics.h sm_35_intrinsics.h sm_60_atomic_functions.h "
    "sm_61_intrinsics.h texture_indirect_functions.h surface_indirect_functions.h crt/common_functions.h "
    "crt/device_functions.h crt/math_functions.h crt/host_config.h crt/host_defines.h cooperative_groups.h "
    "cooperative_groups/reduce.h cooperative_groups/scan.h cooperative_groups/memcpy_async.h";
/// NVIDIA's headers that Kiln's headers of the same name always replace.
constexpr std::string_view replaced_headers = "cuda_fp16.h cuda_bf16.h mma.h";
/// Headers that are empty unless the installed ones are used.
constexpr std::string_view empty_headers =
    "cuda_runtime.h cuda_runtime_api.h device_types.h builtin_types.h driver_types.h cassert stdbool.h new";
/// Headers that forward to Kiln's <stdint.h>. Some serve only host code, whose function bodies are skipped.
constexpr std::string_view library_headers =
    "stddef.h stdio.h stdlib.h string.h math.h float.h limits.h inttypes.h time.h unistd.h sys/time.h sys/types.h "
    "cstddef cstdio cstdlib cstring cstdint cmath cfloat climits ctime algorithm limits type_traits utility iostream "
    "iomanip fstream sstream vector string chrono random numeric memory stdexcept array functional initializer_list "
    "cuda/std/array cuda/std/cstddef cuda/std/cstdint "
    "cuda/std/cmath cuda/std/cfloat cuda/std/climits cuda/std/limits cuda/std/type_traits cuda/std/utility";

std::string get_embedded_path(std::string_view path) { return fmt::format("{}src/{}", embedded_root, path); }

ClangJob make_base_job(const std::vector<std::string>& host_arguments) {
  ClangJob job{{"-x", "cuda", "-std=c++20", "-fgnuc-version=4.2.1", "-ferror-limit", "4",
                // NVIDIA's compiler accepts these constructs, so published programs rely on them.
                "-relaxed-aliasing", "-Wno-c++11-narrowing", "-Wno-register",
                "-w",  // They also pass uninitialized variables, and omit `return` statements.
                "-no-enable-noundef-analysis", "-fno-strict-return", "-fno-finite-loops"}};
  job.arguments.insert(job.arguments.end(), host_arguments.begin(), host_arguments.end());
  if (!host_arguments.empty()) return job;
  job.arguments.insert(job.arguments.end(),
                       {"-fcuda-is-device", "-fgpu-rdc", "-triple", device_triple, "-aux-triple", get_host_cpu().triple,
                        "-target-cpu", "sm_80", "-target-feature", "+ptx88", "-O2", "-ffp-contract=fast-honor-pragmas",
                        "-ftrivial-auto-var-init=zero", "-ftrivial-auto-var-init-max-size=64",
                        "-disable-lifetime-markers", "-debug-info-kind=line-tables-only", "-fdebug-compilation-dir=/"});
  return job;
}

class PrecompileAction final : public clang::ASTFrontendAction {
 public:
  std::shared_ptr<clang::PCHBuffer> buffer = std::make_shared<clang::PCHBuffer>();

 private:
  clang::TranslationUnitKind getTranslationUnitKind() override { return clang::TU_Prefix; }

  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance& compiler,
                                                        llvm::StringRef /*file*/) override {
    return std::make_unique<clang::PCHGenerator>(compiler.getPreprocessor(), compiler.getModuleCache(), "", "", buffer,
                                                 compiler.getCodeGenOpts(),
                                                 llvm::ArrayRef<std::shared_ptr<clang::ModuleFileExtension>>());
  }
};

std::string precompile_headers(ClangJob job) {
  job.arguments.push_back(get_embedded_path("jit/cuda/builtin/precompiled.h"));
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  clang::DiagnosticOptions options;
  clang::TextDiagnosticPrinter printer(stream, options);
  PrecompileAction action;
  if (!run_clang(job, action, printer)) throw_internal_error("the device headers do not compile:\n" + messages);
  return {action.buffer->Data.begin(), action.buffer->Data.end()};
}

/// A job for one unit, with the storage of the files that are generated for it.
class CudaJobBuilder {
 public:
  CudaJobBuilder(const Unit& unit, const std::vector<std::string>& host_arguments)
      : job(make_base_job(host_arguments)), is_for_host_(!host_arguments.empty()) {
    const CudaSource& source = unit.source;
    if (source.headers) job.files.insert(source.headers->begin(), source.headers->end());
    for (const auto& [path, file] : unit.files) job.files[path] = file->text;
    job.reads_disk = !unit.generated_source_info && !source.headers;
    add_files(include_directory_, builtin_headers, "");
    add_files(include_directory_, empty_headers, "");
    add_files(include_directory_, library_headers, "#include <stdint.h>\n");
    unit.system_headers ? use_system_headers(*unit.system_headers, source) : use_precompiled_header(source);

    // The precompiled header serves every architecture, so its macros for sm_80 are redefined on the command line.
    const gpu::Architecture gpu = get_source_architecture(source);
    if (!is_for_host_) add_arguments({"-target-cpu", get_compiler_target_name(gpu)});
    if (gpu.version == 90 && !is_for_host_)
      add_arguments({"-D__CUDA_ARCH_FEAT_SM90_ALL=1", "-D__CUDA_ARCH_SPECIFIC__=900"});
    if (unit.generated_source_info) {
      add_arguments({"-I" + get_embedded_path("targets/cuda"), "-I" + get_embedded_path("codegen"), "-fwrapv",
                     "-fbracket-depth", "4096"});
    } else {
      // On a GPU, float-to-integer conversions saturate.
      add_arguments({"-fno-strict-float-cast-overflow"});
    }
    for (const std::string& path : source.include_paths) {
      if (std::error_code error; !source.headers && !std::filesystem::is_directory(path, error))
        throw_error({}, "bad-include-path", "the include path {} is not a directory", quote_string(path));
      add_arguments({"-I" + path});
    }
    add_arguments({unit.path});
  }

  ClangJob job;

 private:
  void add_arguments(std::initializer_list<std::string> arguments) {
    job.arguments.insert(job.arguments.end(), arguments);
  }

  void add_file(const std::string& path, std::string text) { job.files[path] = texts_.emplace_back(std::move(text)); }

  void add_files(const std::string& directory, std::string_view names, std::string_view text) {
    for (const llvm::StringRef name : llvm::split(names, ' ')) job.files[directory + "/" + name.str()] = text;
  }

  void use_precompiled_header(const CudaSource& source) {
    add_arguments({"-fno-rtti"});
    const std::string precompiled_path = get_embedded_path("precompiled.pch");
    job.files[precompiled_path] = memoize_build({"device headers", fmt::to_string(fmt::join(job.arguments, " "))},
                                                [&] { return precompile_headers({job.arguments}); });
    add_arguments({"-include-pch", precompiled_path, "-fno-validate-pch", "-include", include_directory_ + "/assert.h",
                   "-I" + include_directory_});
    for (const auto& [name, value] : source.defines) add_arguments({make_define_argument(name, value)});
  }

  void use_system_headers(const SystemHeaders& headers, const CudaSource& source) {
    for (const auto& [path, file] : headers.files) job.files[path] = file->text;
    // NVIDIA's headers include each other by relative paths, so they are also replaced in their own directories.
    const std::string replacement_directory = get_embedded_path("replacements");
    std::vector<std::string> directories = headers.cuda_directories;
    directories.push_back(replacement_directory);
    for (const std::string& directory : directories) {
      add_files(directory, builtin_headers, "");
      for (const llvm::StringRef name : llvm::split(replaced_headers, ' '))
        add_file(directory + "/" + name.str(), fmt::format("#include \"{}/{}\"\n", include_directory_, name.str()));
    }
    add_arguments({"-I" + replacement_directory});
    for (const std::string& directory : headers.cuda_directories) add_arguments({"-isystem", directory});
    for (const std::string& directory : headers.host_directories) add_arguments({"-isystem", directory});
    if (headers.cuda_directories.empty()) add_arguments({"-isystem", include_directory_});

    // A macro such as `N` or `x` is defined after the prelude, which it would break.
    std::string late_macros;
    for (const auto& [name, value] : source.defines) {
      if (name == architecture_macro) continue;
      const std::string argument = make_define_argument(name, value);
      const bool configures_headers = name.starts_with('_') || name.starts_with("CUDA_") || name == "NDEBUG";
      if (configures_headers) add_arguments({argument});
      if (!configures_headers) late_macros += fmt::format("#define {} {}\n", name, value);
    }
    // Clang registers a unit only if it has a kernel or a variable, and another unit may call its device functions.
    if (is_for_host_) late_macros.insert(0, "__attribute__((device, used)) static char __kiln_registered;\n");
    add_file(get_embedded_path("macros.h"), std::move(late_macros));
    add_arguments({fmt::format("-D__CUDA_ARCH_LIST__={}", get_source_architecture(source).version * 10),
                   "-fcxx-exceptions", "-fexceptions", "-include",
                   get_embedded_path("jit/cuda/builtin/system_prelude.h"), "-include", get_embedded_path("macros.h")});
  }

  bool is_for_host_;
  const std::string include_directory_ = get_embedded_path("jit/cuda/include");
  std::list<std::string> texts_;
};

}  // namespace

std::string make_define_argument(const std::string& name, const std::string& value) {
  if (!llvm::Regex(R"(^[A-Za-z_][A-Za-z0-9_]*(\([A-Za-z0-9_,. ]*\))?$)").match(name) ||
      name.find('\n') != std::string::npos)
    throw_error({}, "bad-define", "{} is not a valid macro name", quote_string(name));
  if (value.find_first_of(std::string_view("\r\n\0", 3)) != std::string::npos || value.ends_with('\\'))
    throw_error({}, "bad-define", "the value of `{}` must be one line, but it is {}", name, quote_string(value));
  return fmt::format("-D{}={}", name, value);
}

std::string list_standard_headers() {
  const std::string_view standard_names = library_headers.substr(0, library_headers.find(" cuda/"));
  return fmt::format("{} stdint.h assert.h cassert stdbool.h new", standard_names);
}

bool run_cuda_job(const Unit& unit, const std::map<std::string, std::string>& edited_files,
                  clang::FrontendAction& action, clang::DiagnosticConsumer& diagnostics,
                  const std::vector<std::string>& host_arguments) {
  CudaJobBuilder builder(unit, host_arguments);
  for (const auto& [path, text] : edited_files) builder.job.files[path] = text;
  bool has_succeeded = false;
  llvm::thread(std::optional(clang_stack_bytes), [&] {
    has_succeeded = run_clang(builder.job, action, diagnostics);
  }).join();
  return has_succeeded;
}

}  // namespace kiln::jit
