#include "jit/nvidia/compile.h"

#include <llvm/Demangle/Demangle.h>
#include <llvm/Support/Regex.h>

#include <ranges>

#include "jit/cuda/clang_job.h"
#include "jit/cuda/device_code.h"
#include "jit/cuda/source_architecture.h"
#include "jit/disk_cache.h"
#include "jit/nvidia/include_directories.h"
#include "jit/nvidia/toolkit.h"
#include "jit/split_text.h"
#include "support/embedded.h"
#include "support/global_lock.h"
#include "support/stopwatch.h"
#include "support/text.h"

namespace kiln::jit::nvidia {
namespace {

using Headers = std::map<std::string, std::string>;

template <class GetSize, class GetData>
std::string fetch_output(void* handle, GetSize get_size, GetData get_data) {
  std::size_t bytes = 0;
  std::string contents(get_size(handle, &bytes) == 0 ? bytes : 0, '\0');
  if (bytes > 0) get_data(handle, contents.data());
  return contents;
}

std::vector<const char*> to_c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  for (const std::string& string : strings) pointers.push_back(string.c_str());
  return pointers;
}

/// Packs `text`, up to its first null, and `bytes` into one cache entry.
std::string pack_entry(const std::string& text, const std::string& bytes) {
  return text.substr(0, text.find('\0')) + '\0' + bytes;
}

std::pair<std::string, std::string> unpack_entry(const std::string& entry) {
  return {entry.substr(0, entry.find('\0')), entry.substr(entry.find('\0') + 1)};
}

class NvrtcProgram {
 public:
  NvrtcProgram(const gpu::Architecture& gpu, const std::string& text, const std::string& file, const Headers& headers)
      : nvrtc(get_nvrtc(gpu)) {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const auto& [name, contents] : headers) {
      names.push_back(name.c_str());
      texts.push_back(contents.c_str());
    }
    check_invariant(nvrtc.create(&handle, text.c_str(), file.c_str(), static_cast<int>(names.size()), texts.data(),
                                 names.data()) == 0,
                    "`nvrtcCreateProgram` failed");
  }
  ~NvrtcProgram() { nvrtc.destroy(&handle); }
  NvrtcProgram(const NvrtcProgram&) = delete;
  NvrtcProgram& operator=(const NvrtcProgram&) = delete;

  [[nodiscard]] bool run_compiler(std::vector<std::string> options) const {
    Stopwatch stopwatch;
    if (nvrtc.has_cache) options.emplace_back("--no-cache");
    const bool has_succeeded =
        nvrtc.compile(handle, static_cast<int>(options.size()), to_c_strings(options).data()) == 0;
    stopwatch.record_lap("nvrtc", [&] { return get_log(); });
    return has_succeeded;
  }

  [[nodiscard]] std::string get_log() const {
    const std::string text = fetch_output(handle, nvrtc.get_log_size, nvrtc.get_log);
    return text.substr(0, text.find('\0'));
  }

  [[nodiscard]] std::string get_object(bool is_lto) const {
    return is_lto ? fetch_output(handle, nvrtc.get_lto_size, nvrtc.get_lto)
                  : fetch_output(handle, nvrtc.get_ptx_size, nvrtc.get_ptx);
  }

  const Nvrtc& nvrtc;
  void* handle = nullptr;
};

std::vector<std::string> make_options(const gpu::Architecture& gpu, std::initializer_list<const char*> extra_options) {
  std::vector<std::string> options{"--gpu-architecture=" + get_compiler_target_name(gpu), "--std=c++20",
                                   "--device-as-default-execution-space", "-w"};
  options.insert(options.end(), extra_options.begin(), extra_options.end());
  return options;
}

/// Returns a function that describes the compiler for `gpu`, for the key of the disk cache.
Builder describe_toolkit(const gpu::Architecture& gpu) {
  return [gpu] {
    const Nvrtc& nvrtc = get_nvrtc(gpu);
    return fmt::format("{}.{} {}", nvrtc.major, nvrtc.minor, join(nvrtc.header_directories));
  };
}

std::string compile_with_prelude(const std::string& text, const gpu::Architecture& gpu,
                                 const std::vector<std::string>& options,
                                 const std::function<std::string(const NvrtcProgram&)>& get_result) {
  const std::shared_lock lock(get_global_lock(GlobalLock::Compiler));
  const auto build = [&] {
    Headers headers;
    for (const auto& [path, contents] : get_embedded_files()) {
      for (const std::string_view directory : {"src/codegen/", "src/targets/cuda/"}) {
        if (path.starts_with(directory)) headers.emplace(path.substr(directory.size()), contents);
      }
      if (path.starts_with("src/runtime/")) headers.emplace(path.substr(4), contents);
    }
    const NvrtcProgram program(gpu, text, "kernel.cu", headers);
    if (program.run_compiler(options)) return get_result(program);
    throw_internal_error("NVRTC does not accept the generated code:\n" + program.get_log());
  };
  return get_or_build({"nvrtc", join(options), text}, build, describe_toolkit(gpu));
}

[[noreturn]] void throw_nvrtc_error(const Unit& unit, const std::string& log) {
  const llvm::Regex error_pattern(R"(^(.*)\(([0-9]+)\): (catastrophic |internal )?error[^:]*: (.*)$)");
  std::vector<Remark> errors;
  for (const llvm::StringRef line : split_text(log, '\n')) {
    llvm::SmallVector<llvm::StringRef> groups;
    if (!error_pattern.match(line, &groups) || errors.size() > 3) continue;
    const SourceLoc loc =
        unit.find_location(groups[1] == "unit.cu" ? unit.path : groups[1].str(), std::stoi(groups[2].str()), 1);
    errors.push_back(make_remark(loc, (errors.empty() ? "" : "another error: ") + (loc.file ? groups[4] : line).str()));
  }
  if (errors.empty()) errors.push_back(make_remark({}, log));
  throw CompileError(Diagnostic{"cuda-error", errors[0], {errors.begin() + 1, errors.end()}});
}

bool names_cpp_library(const std::string& text, const Headers& headers) {
  const auto names_library = [](llvm::StringRef code) { return code.count("std::") > code.count("cuda::std::"); };
  return names_library(text) || std::ranges::any_of(std::views::values(headers), names_library);
}

std::int64_t find_max_in_log(llvm::StringRef log, const char* pattern) {
  std::int64_t max_value = 0;
  for (llvm::SmallVector<llvm::StringRef> groups; llvm::Regex(pattern).match(log, &groups);
       log = log.substr(groups[0].end() - log.begin()))
    max_value = std::max<std::int64_t>(max_value, std::stoll(groups[1].str()));
  return max_value;
}

}  // namespace

std::int64_t Cubin::get_register_count() const { return find_max_in_log(log, "[Uu]sed ([0-9]+) registers"); }
std::int64_t Cubin::get_spilled_bytes() const { return find_max_in_log(log, "([0-9]+) (bytes )?stack"); }

Cubin compile_standalone(const std::string& text, const gpu::Architecture& gpu) {
  auto options = make_options(
      gpu, {"--ptxas-options=-v", "-DKILN_FIRST_SITE=0", "-DKILN_DEFINES_REPORTER=1", "-DKILN_IS_LINKED=0"});
  const auto compile_cubin = [&] {
    auto [log, image] = unpack_entry(compile_with_prelude(text, gpu, options, [](const NvrtcProgram& program) {
      StageObserver::report_stage("ptx", [&] { return std::string(program.get_object(false).c_str()); });
      return pack_entry(program.get_log(),
                        fetch_output(program.handle, program.nvrtc.get_cubin_size, program.nvrtc.get_cubin));
    }));
    return Cubin{std::move(image), std::move(log)};
  };
  Cubin default_cubin = compile_cubin();
  if (find_max_in_log(default_cubin.log, "([0-9]+) bytes spill") == 0) return default_cubin;
  // By default, ptxas spills a few registers to fit one more resident block. Requiring only one block prevents that.
  options.emplace_back("--ptxas-options=--minnctapersm=1");
  return compile_cubin();
}

Object compile_generated(const std::string& text, const std::map<std::string, std::string>& defines,
                         const gpu::Architecture& gpu) {
  auto options = make_options(gpu, {"--relocatable-device-code=true", "--dlink-time-opt", "-DKILN_IS_LINKED=1"});
  for (const auto& [name, value] : defines) options.push_back(fmt::format("-D{}={}", name, value));
  return {
      compile_with_prelude(text, gpu, options, [](const NvrtcProgram& program) { return program.get_object(true); }),
      true};
}

Object compile_object(const Unit& unit, const gpu::Architecture& gpu, const std::string& name) {
  auto options = make_options(gpu, {"--relocatable-device-code=true", "--pre-include=kiln_standard.h"});
  if (unit.is_lto) options.emplace_back("--dlink-time-opt");
  for (const auto& [macro, value] : unit.source.defines) {
    if (macro != architecture_macro) options.push_back(make_define_argument(macro, value));
  }

  // NVRTC has no standard library.
  Headers headers{{"kiln_standard.h", std::string(get_embedded_files().at("src/jit/nvidia/prelude/standard.h"))}};
  const std::string header_names = list_standard_headers();
  for (const llvm::StringRef header : split_text(header_names, ' '))
    headers[header.str()] = "#include <kiln_library.h>\n";
  headers["kiln_c_library.h"] = get_embedded_files().at("src/jit/nvidia/prelude/kiln_c_library.h");
  std::string file_digests;
  for (const auto& [path, file] : unit.files) file_digests += compute_digest({path, file->text});
  const std::shared_lock lock(get_global_lock(GlobalLock::Compiler));
  const auto build = [&] {
    Unit gpu_unit{.source = unit.source,
                  .path = unit.path,
                  .is_declarations_only = unit.is_declarations_only,
                  .system_headers = unit.system_headers,
                  .is_device_code_only = true,
                  .files = unit.files};
    gpu_unit.source.defines.erase(architecture_macro);
    gpu_unit.source = with_default_architecture(std::move(gpu_unit.source), gpu);
    headers.merge(extract_device_code(gpu_unit, DeviceCompiler::Nvrtc, name));
    const std::string text = std::move(headers.extract(unit.path).mapped());
    const IncludeDirectories user_directories(unit.source);
    for (const auto* directories : {&user_directories.paths, &get_nvrtc(gpu).header_directories}) {
      for (const std::string& directory : *directories) options.push_back("-I" + directory);
    }
    // The C++ library takes seconds to compile, so a unit that does not name it is first tried without it.
    for (bool has_cpp_library = names_cpp_library(text, headers);; has_cpp_library = true) {
      headers["kiln_library.h"] = has_cpp_library ? get_embedded_files().at("src/jit/nvidia/prelude/library.h")
                                                  : "#include <kiln_c_library.h>\n";
      const NvrtcProgram program(gpu, text, "unit.cu", headers);
      if (!name.empty()) program.nvrtc.add_name(program.handle, name.c_str());
      if (program.run_compiler(options)) {
        const char* symbol = "";
        if (!name.empty()) program.nvrtc.get_lowered_name(program.handle, name.c_str(), &symbol);
        return pack_entry(symbol, program.get_object(unit.is_lto));
      }
      if (has_cpp_library) throw_nvrtc_error(gpu_unit, program.get_log());
    }
  };
  // The unit's headers are known only if Clang has parsed all of it, so other units are not cached.
  auto [symbol, code] =
      unpack_entry(unit.is_declarations_only
                       ? build()
                       : get_or_build({"nvrtc", join(options), join(unit.source.include_paths), file_digests, name},
                                      build, describe_toolkit(gpu)));
  return {std::move(code), unit.is_lto, std::move(symbol)};
}

Cubin link_objects(const std::vector<Object>& objects, const gpu::Architecture& gpu) {
  std::vector<std::string> options{"-arch=" + get_compiler_target_name(gpu), "-Xptxas=-v", "-verbose"};
  if (std::ranges::any_of(objects, &Object::is_lto)) options.emplace_back("-lto");
  const std::string inputs = join(objects, [](const Object& object) { return compute_digest({object.code}); });
  const std::shared_lock lock(get_global_lock(GlobalLock::Compiler));
  const auto build = [&] {
    const Linker& linker = get_linker(gpu);
    if (get_nvrtc(gpu).has_cache) options.emplace_back("-no-cache");
    void* handle = nullptr;
    bool has_succeeded = linker.create(&handle, options.size(), to_c_strings(options).data()) == 0;
    const std::unique_ptr<void*, int (*)(void**)> owner(&handle, linker.destroy);
    for (const Object& object : objects)
      has_succeeded = has_succeeded && linker.add(handle, object.is_lto ? lto_input : ptx_input, object.code.data(),
                                                  object.code.size(), "unit") == 0;
    has_succeeded = has_succeeded && linker.complete(handle) == 0;
    if (has_succeeded)
      return pack_entry(fetch_output(handle, linker.get_log_size, linker.get_log),
                        fetch_output(handle, linker.get_cubin_size, linker.get_cubin));
    std::string errors = fetch_output(handle, linker.get_error_log_size, linker.get_error_log);
    errors = llvm::StringRef(errors.c_str()).trim();
    for (llvm::SmallVector<llvm::StringRef> groups; llvm::Regex("'(_Z[A-Za-z0-9_]+)'").match(errors, &groups);)
      errors.replace(groups[0].begin() - errors.data(), groups[0].size(), "`" + llvm::demangle(groups[1]) + "`");
    throw_error({}, "link-error", "the units do not link for {}: {}", gpu.name(), errors);
  };
  auto [log, image] = unpack_entry(get_or_build({"nvJitLink", join(options), inputs}, build, describe_toolkit(gpu)));
  return {std::move(image), std::move(log)};
}

}  // namespace kiln::jit::nvidia
