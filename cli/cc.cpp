// `kiln cc`, which takes nvcc's command line. Kiln compiles the .cu files, and the system's compiler does the rest.
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

#include "commands.h"
#include "kiln/files.h"
#include "kiln/host_program.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr const char* cc_help = R"(Usage: kiln cc [options] FILE...

Builds a CUDA program that runs without a GPU. KILN_CHECK=1 runs the program under the checker.

  -o FILE, -c, -dc, -shared       The output: a program, an object file or a shared library
  -I DIR, -D NAME[=VALUE], -x cu  Include directories, macros, and the language of every source file
  -O LEVEL, -g, -std=c++NN        Options for host code
  -l NAME, -L DIR                 Libraries; NVIDIA's own are replaced by Kiln
  -arch=sm_NN, -gencode ...       The simulated GPU; by default sm_80
  -ccbin PROGRAM                  The compiler for C and C++ files and for linking; by default c++
  -Xcompiler A,B, -Xlinker A,B    Options for that compiler and its linker

Options that only concern the code of a GPU, such as --use_fast_math and -Xptxas, are accepted.
)";

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

void append_words(Words& words, const Words& more_words) {
  words.insert(words.end(), more_words.begin(), more_words.end());
}

Words split_at_any(std::string_view text, std::string_view separators) {
  Words words;
  for (std::size_t start = 0, end = 0; (start = text.find_first_not_of(separators, end)) != std::string_view::npos;) {
    end = text.find_first_of(separators, start);
    words.emplace_back(text.substr(start, end - start));
  }
  return words;
}

struct CcOptions {
  CudaSource cuda;  ///< The macros and include paths of each .cu file.
  HostOptions host;
  int architecture = 0;
  std::optional<fs::path> output;
  std::string compiler = "c++", standard;
  bool is_compile_only = false, is_all_cuda = false;
  Words inputs;  ///< The files and libraries, in order.
  Words compiler_arguments, linker_arguments;
};

class CcOptionParser {
 public:
  explicit CcOptionParser(std::span<char* const> words) : words_(words) {}

  CcOptions parse_all() {
    while (!words_.empty()) {
      word_ = take_word();
      if (!word_.starts_with('-')) {
        options_.inputs.push_back(word_);
      } else if (!parse_flag() && !parse_option_with_value()) {
        throw LaunchError("wrong-arguments",
                          fmt::format("`kiln cc` has no option `{}`; `kiln cc --help` lists them", word_));
      }
    }
    return options_;
  }

 private:
  std::string take_word() {
    if (words_.empty()) throw LaunchError("wrong-arguments", fmt::format("`{}` needs a value", word_));
    return std::exchange(words_, words_.subspan(1)).front();
  }

  /// Returns whether the current word is one of `names`, and sets `value_` from `-name=value`, `-name value` or
  /// `-Nvalue`.
  bool accept(std::initializer_list<std::string_view> names) {
    return std::ranges::any_of(names, [&](std::string_view name) {
      if (!word_.starts_with(name)) return false;
      const std::string rest = word_.substr(name.size());
      if (!rest.empty() && rest[0] != '=' && name.size() > 2) return false;
      value_ = rest.empty() ? take_word() : rest.substr(rest[0] == '=' ? 1 : 0);
      return true;
    });
  }

  bool parse_flag() {
    const std::string_view name = std::string_view(word_).substr(word_.starts_with("--") ? 2 : 1);
    if (is_among(name, {"c", "compile", "dc", "device-c"})) return options_.is_compile_only = true;
    if (is_among(name, {"g", "debug", "G", "device-debug"})) return options_.host.has_debug_info = true;
    if (name == "shared") options_.linker_arguments.emplace_back("-shared");
    return name == "shared" || name.starts_with("Wno-") ||
           is_among(name, {"use_fast_math", "lineinfo", "generate-line-info", "w", "disable-warnings", "Wall", "Wextra",
                           "m64", "v", "dlto", "res-usage", "expt-relaxed-constexpr", "expt-extended-lambda",
                           "extended-lambda", "restrict", "extra-device-vectorization", "allow-unsupported-compiler",
                           "forward-unknown-to-host-compiler"});
  }

  void add_define(const std::string& definition) {
    const std::size_t separator = definition.find('=');
    options_.cuda.defines[definition.substr(0, separator)] =
        separator == std::string::npos ? "1" : definition.substr(separator + 1);
  }

  /// Raises the architecture to each number in a value such as "arch=compute_90a,code=sm_90a".
  void add_architectures() {
    for (const std::string& part : split_at_any(value_, "_")) {
      int version = 0;
      std::from_chars(part.data(), part.data() + part.size(), version);
      options_.architecture = std::max(options_.architecture, version);
    }
  }

  bool parse_option_with_value() {
    if (accept({"-o", "--output-file"})) {
      options_.output = value_;
    } else if (accept({"-I", "--include-path", "-isystem", "--system-include"})) {
      append_words(options_.cuda.include_paths, split_at_any(value_, ","));
    } else if (accept({"-D", "--define-macro"})) {
      add_define(value_);
    } else if (accept({"-O", "--optimize"})) {
      options_.host.optimization_level = is_among(value_, {"0", "1", "2"}) ? value_[0] - '0' : 3;
    } else if (accept({"-std", "--std"})) {
      options_.standard = value_;
    } else if (accept({"-arch", "--gpu-architecture", "-gencode", "--generate-code", "-code", "--gpu-code"})) {
      add_architectures();
    } else if (accept({"-ccbin", "--compiler-bindir"})) {
      options_.compiler = value_;
    } else if (accept({"-x", "--x"})) {
      options_.is_all_cuda = value_ == "cu";
    } else if (accept({"-Xcompiler", "--compiler-options"})) {
      for (const std::string& argument : split_at_any(value_, ", "))
        argument.starts_with("-D") ? add_define(argument.substr(2)) : options_.compiler_arguments.push_back(argument);
    } else if (accept({"-Xlinker", "--linker-options"})) {
      options_.linker_arguments.push_back("-Wl," + value_);
    } else if (accept({"-L", "--library-path"})) {
      options_.linker_arguments.push_back("-L" + value_);
    } else if (accept({"-l", "--library"})) {
      for (const std::string& name : split_at_any(value_, ",")) {
        if (!is_among(name.substr(0, name.find('_')), {"cuda", "cudart", "cudadevrt", "cublas", "cublasLt", "cudnn",
                                                       "cufft", "curand", "cusolver", "cusparse", "nvToolsExt"}))
          options_.inputs.push_back("-l" + name);
      }
    } else {
      return accept({"-Xptxas",
                     "--ptxas-options",
                     "-Xcudafe",
                     "-Xfatbin",
                     "-Xnvlink",
                     "-rdc",
                     "--relocatable-device-code",
                     "-maxrregcount",
                     "--maxrregcount",
                     "-ftz",
                     "--ftz",
                     "-prec-div",
                     "--prec-div",
                     "-prec-sqrt",
                     "--prec-sqrt",
                     "-fmad",
                     "--fmad",
                     "-cudart",
                     "--cudart",
                     "--threads",
                     "-t",
                     "-default-stream",
                     "--default-stream",
                     "-diag-suppress",
                     "--diag-suppress",
                     "-Werror",
                     "--Werror"});
    }
    return true;
  }

  std::span<char* const> words_;
  std::string word_, value_;
  CcOptions options_;
};

struct TemporaryDirectory {
  TemporaryDirectory() {
    std::string name = fs::temp_directory_path() / "kiln-cc-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
      throw LaunchError("cannot-write", fmt::format("cannot create {}: {}", name, std::strerror(errno)));
    path = name;
  }
  ~TemporaryDirectory() {
    std::error_code ignored_error;
    fs::remove_all(path, ignored_error);
  }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;

  fs::path path;
};

/// Runs the system's compiler, which prints its own messages. `action` describes what it does.
void run_system_compiler(const CcOptions& options, Words arguments, const std::string& action) {
  arguments.insert(arguments.begin(), options.compiler);
  append_words(arguments, options.compiler_arguments);
  std::vector<char*> argv;
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  pid_t child = 0;
  if (const int error = posix_spawnp(&child, argv[0], nullptr, nullptr, argv.data(), environ))
    throw LaunchError("no-compiler", fmt::format("cannot run `{}` to {}: {}; install g++, or pass -ccbin",
                                                 options.compiler, action, std::strerror(error)));
  if (int status = 0; waitpid(child, &status, 0) != child || status != 0)
    throw CompileError("cuda-error", fmt::format("`{}` failed to {}", options.compiler, action));
}

void compile_source(const CcOptions& options, const fs::path& path, const fs::path& object_path) {
  if (path.extension() == ".cu" || options.is_all_cuda) {
    constexpr int min_architecture = 75;
    CudaSource source = options.cuda;
    std::tie(source.text, source.file) = std::pair(read_file(path), path);
    source.include_paths.insert(source.include_paths.begin(), path.parent_path());
    // Like other compilers, nvcc ignores an include directory that does not exist.
    std::erase_if(source.include_paths,
                  [](const std::string& directory) { return !directory.empty() && !fs::is_directory(directory); });
    if (options.architecture != 0)
      source.defines["__CUDA_ARCH__"] = std::to_string(std::max(options.architecture, min_architecture) * 10);
    return compile_host_object(std::move(source), options.host, object_path);
  }
  const bool is_c = path.extension() == ".c";
  Words arguments{
      "-c", "-x", is_c ? "c" : "c++", path, "-o", object_path, fmt::format("-O{}", options.host.optimization_level)};
  if (options.host.has_debug_info) arguments.emplace_back("-g");
  if (!options.standard.empty() && !is_c) arguments.push_back("-std=" + options.standard);
  for (const auto& [name, value] : options.cuda.defines) arguments.push_back(fmt::format("-D{}={}", name, value));
  for (const std::string& directory : options.cuda.include_paths) arguments.push_back("-I" + directory);
  for (const std::string& directory : get_cuda_header_directories()) append_words(arguments, {"-isystem", directory});
  run_system_compiler(options, arguments, "compile " + path.string());
}

}  // namespace

void build_cuda_program(std::span<char* const> words) {
  if (std::ranges::any_of(words, [](const char* word) { return is_among(word, {"-h", "--help"}); }))
    return fmt::print("{}", cc_help);
  CcOptions options = CcOptionParser(words).parse_all();
  const auto is_source = [](const fs::path& path) {
    return is_among(path.extension().native(), {".cu", ".c", ".cc", ".cpp", ".cxx"});
  };
  if (options.inputs.empty()) throw LaunchError("wrong-arguments", "`kiln cc` needs a file to compile or link");
  if (options.is_compile_only && options.output && std::ranges::count_if(options.inputs, is_source) > 1)
    throw LaunchError("wrong-arguments", "`-c` with `-o` takes one source file");
  const TemporaryDirectory scratch;
  write_missing_cuda_headers(scratch.path);
  options.cuda.include_paths.push_back(scratch.path);
  Words link_arguments{"-o", options.output.value_or("a.out")};
  for (const fs::path input : options.inputs) {
    if (std::error_code error; fs::equivalent(input, link_arguments[1], error))
      throw LaunchError("wrong-arguments", fmt::format("the output would overwrite the input {}", input.string()));
    const fs::path object_path =
        options.is_compile_only ? options.output.value_or(input.stem() += ".o")
                                : scratch.path / fmt::format("{}_{}.o", link_arguments.size(), input.stem().string());
    if (is_source(input)) compile_source(options, input, object_path);
    link_arguments.push_back(is_source(input) ? object_path : input);
  }
  if (options.is_compile_only) return;
  append_words(link_arguments, options.linker_arguments);
  append_words(link_arguments, prepare_cuda_runtime(scratch.path));
  run_system_compiler(options, link_arguments,
                      "link the program; an undefined CUDA function is one that Kiln does not implement");
}

}  // namespace kiln::cli
