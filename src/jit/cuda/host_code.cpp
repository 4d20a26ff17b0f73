#include "jit/cuda/host_code.h"

#include <clang/CodeGen/CodeGenAction.h>

#include "jit/backend.h"
#include "jit/cuda/clang_job.h"
#include "jit/cuda/clang_messages.h"
#include "support/global_lock.h"

namespace kiln::jit {
namespace {

std::vector<std::string> make_object_arguments(const HostOptions& options, const std::string& output_path) {
  // Creating a back end registers LLVM's target.
  const Backend backend(get_host_cpu());
  std::vector<std::string> arguments{"-triple",
                                     backend.cpu().triple,
                                     "-emit-obj",
                                     "-o",
                                     output_path,
                                     "-mrelocation-model",
                                     "pic",
                                     "-pic-level",
                                     "2",
                                     "-funwind-tables=2",
                                     "-ffunction-sections",
                                     "-fmath-errno",
                                     "-ffp-contract=off",
                                     "-mconstructor-aliases",
                                     fmt::format("-O{}", options.optimization_level)};
  if (options.optimization_level >= 2) arguments.insert(arguments.end(), {"-vectorize-loops", "-vectorize-slp"});
  if (options.has_debug_info) arguments.insert(arguments.end(), {"-debug-info-kind=constructor", "-dwarf-version=5"});
  return arguments;
}

}  // namespace

void compile_host_code(const Unit& unit, const std::string& device_code, const HostOptions& options,
                       const std::string& output_path) {
  const std::shared_lock lock(get_global_lock(GlobalLock::Compiler));
  const std::string device_code_path = fmt::format("{}device_code", embedded_root);
  std::vector<std::string> arguments = make_object_arguments(options, output_path);
  arguments.insert(arguments.end(), {"-aux-triple", device_triple, "-fcuda-include-gpubinary", device_code_path});
  ErrorCollector errors(unit);
  clang::EmitObjAction action;
  if (!run_cuda_job(unit, {{device_code_path, device_code}}, action, errors, arguments))
    throw CompileError(std::move(errors.diagnostic));
}

void compile_embedded_header(const std::string& path, const SystemHeaders& headers, const std::string& output_path) {
  const std::shared_lock lock(get_global_lock(GlobalLock::Compiler));
  ClangJob job{make_object_arguments({.optimization_level = 1}, output_path), {}, true};
  job.arguments.insert(job.arguments.end(), {"-x", "c++", "-std=c++20", "-fgnuc-version=4.2.1", "-fcxx-exceptions",
                                             "-fexceptions", "-w", std::string(embedded_root) + path});
  for (const auto& directories : {headers.cuda_directories, headers.host_directories}) {
    for (const std::string& directory : directories) job.arguments.insert(job.arguments.end(), {"-isystem", directory});
  }
  const Unit no_unit;
  ErrorCollector errors(no_unit);
  clang::EmitObjAction action;
  if (!run_clang(job, action, errors))
    throw_error({}, "no-headers", "the installed CUDA headers are not those of CUDA 12.6 or 13: {}",
                errors.diagnostic.error.message);
}

}  // namespace kiln::jit
