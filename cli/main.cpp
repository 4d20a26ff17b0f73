// The `kiln` command: its options and help text.
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include <fmt/format.h>
#include "commands.h"
#include "kiln/c_runtime.h"
#include "kiln/error.h"
#include "kiln/remote.h"

namespace kiln::cli {
namespace {

constexpr const char* exit_codes_help = R"(Exit codes:
  0  success
  1  the kernel failed while it ran, or the checker found an error
  2  invalid options, arguments or files; nothing has run
  3  the kernel does not compile, or its schedule is rejected
  4  any other error)";

constexpr const char* arguments_help = R"(Each argument is given in order or as NAME=VALUE. A value is one of:
  x.npy              an array from a file, which is not changed; add :bfloat16 if it holds that dtype
  float32:256x98     an array of zeros; add :random for random values, and :F for column-major
  0.5  '[5, 104]'    a constant in the kernel language, or one that the kernel's file defines

Example:
  )";

template <class Optional>
CLI::Option* add_string_option(CLI::App& command, const std::string& names, Optional& value, const char* type_name,
                               const std::string& help) {
  return command.add_option_function<std::string>(
                    names, [&value](const std::string& text) { value = text; }, help)
      ->type_name(type_name);
}

void add_list_option(CLI::App& command, const std::string& names, std::vector<std::string>& values,
                     const char* type_name, const char* help) {
  command.add_option(names, values, help)->type_name(type_name)->allow_extra_args(false);
}

void add_job_options(CLI::App& command, JobOptions& job, const std::string& example) {
  command.add_option("file", job.file, "Kernel language, CUDA C++ (.cu) or a saved module")
      ->required()
      ->type_name("FILE");
  // Collect the arguments as extras, because CLI11 would split a positional `[5, 104]` into two values.
  command.allow_extras()->parse_complete_callback([&] {
    job.arguments = command.remaining();
    std::erase(job.arguments, "--");
    for (const std::string& word : job.arguments) {
      if (word.size() > 1 && word[0] == '-' && word != "-inf" &&
          (word[1] == '-' || std::isalpha(static_cast<unsigned char>(word[1])) != 0))
        throw CLI::ExtrasError({word});
    }
  });
  add_string_option(command, "-k,--kernel", job.kernel, "NAME",
                    "The kernel to use; by default the file's last function, or its only kernel");
  add_string_option(command, "-d,--device,--target", job.device, "NAME",
                    "A device that `kiln devices` lists, or a CPU level such as x86-64-v3");
  add_string_option(command, "--machine", job.machine, "FILE", "The JSON machine description of the NPU");
  add_string_option(command, "--schedule", job.schedule, "FILE",
                    R"(Schedule primitives such as `outer, inner = s.split("i", 32)`)");
  add_list_option(command, "--link", job.links, "FILE", "CUDA C++ to link with");
  add_list_option(command, "-D", job.defines, "NAME[=VALUE]", "A macro definition for CUDA C++");
  add_list_option(command, "-I", job.include_paths, "DIR", "An include directory for CUDA C++");
  command.footer(arguments_help + example);
}

void add_launch_options(CLI::App& command, LaunchOptions& launch) {
  add_string_option(command, "-g,--grid", launch.grid, "X[,Y[,Z]]", "The number of blocks; by default 1");
  CLI::Option* block = add_string_option(command, "-b,--block", launch.block, "X[,Y[,Z]]",
                                         "Threads per block, for a kernel that uses threads");
  command.add_option("--shared", launch.shared_bytes, "Dynamic shared memory")->type_name("BYTES")->needs(block);
}

struct HelpFormatter final : CLI::Formatter {
  HelpFormatter() { column_width(32); }
  std::string make_usage(const CLI::App* command, std::string name) const override {
    std::string usage = CLI::Formatter::make_usage(command, std::move(name));
    return command->get_allow_extras() ? usage.insert(usage.find_last_not_of('\n') + 1, " [argument ...]") : usage;
  }
};

void serve_on_standard_streams() {
  if (isatty(STDIN_FILENO) != 0)
    throw LaunchError("wrong-arguments",
                      "`kiln serve` must be started by `kiln.connect`; its standard input is a terminal");
  std::signal(SIGPIPE, SIG_IGN);
  // Redirect standard output to standard error, so that a driver or a library cannot corrupt the protocol stream.
  const int output = dup(STDOUT_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  serve(STDIN_FILENO, output);
}

int run_command(int argc, char** argv) {
  // nvcc's long options have a single dash, which CLI11 does not parse.
  if (argc > 1 && argv[1] == std::string_view("cc")) return build_cuda_program(std::span(argv + 2, argc - 2)), KILN_OK;
  CLI::App app("Kiln compiles and runs compute kernels.", "kiln");
  app.formatter(std::make_shared<HelpFormatter>());
  app.set_version_flag("--version", "kiln " KILN_VERSION);
  app.require_subcommand(1)->footer(exit_codes_help);
  JobOptions job;
  LaunchOptions launch;

  RunOptions run_options;
  CLI::App& run_subcommand = *app.add_subcommand("run", "Run a kernel, and print or save the arrays that it writes");
  add_job_options(run_subcommand, job, "kiln run softmax.py x.npy float32:256x98 '[5, 104]' --grid 56 -o y.npy");
  add_launch_options(run_subcommand, launch);
  add_list_option(run_subcommand, "-o,--output", run_options.outputs, "[NAME=]FILE",
                  "Save an array as .npy; the name is needed if several are written");
  run_subcommand.add_flag("--check", job.is_checked, "Detect data races and out-of-bounds accesses");
  run_subcommand.add_flag("--stats", run_options.prints_stats, "Print the simulator's counters");
  add_string_option(run_subcommand, "--trace", run_options.trace, "FILE",
                    "Save an accelerator's timeline, for Perfetto or as .svg");
  run_subcommand.callback([&] { run_kernel(job, launch, run_options); });

  CompileOptions compile_options;
  CLI::App& compile_subcommand =
      *app.add_subcommand("compile", "Compile to a module, an object file with its C header, or the text of a stage");
  add_job_options(compile_subcommand, job,
                  "kiln compile softmax.py float32:256x98 float32:256x98 '[5, 104]' -o softmax.kiln");
  add_string_option(compile_subcommand, "-o,--output", compile_options.output, "FILE",
                    "NAME.o writes an object file and NAME.h; any other name, a module");
  add_string_option(compile_subcommand, "--emit", compile_options.stage, "STAGE",
                    "kernel, source, llvm, assembly, ptx, cubin or a pass; `list` lists them");
  add_string_option(compile_subcommand, "--symbol", compile_options.symbol, "NAME",
                    "The function's C symbol; by default the kernel's name");
  compile_subcommand.callback([&] { compile_kernel(job, compile_options); });

  double seconds = 0.5;
  CLI::App& bench_subcommand = *app.add_subcommand("bench", "Time a kernel");
  add_job_options(bench_subcommand, job,
                  "kiln bench softmax.py float32:256x98:random float32:256x98 '[5, 104]' --grid 56");
  add_launch_options(bench_subcommand, launch);
  bench_subcommand.add_option("--seconds", seconds, "The approximate duration; by default 0.5")
      ->check(CLI::Range(0.0, 86400.0).description(""));
  bench_subcommand.callback([&] { benchmark_kernel(job, launch, seconds); });

  app.add_subcommand("cc", "Build a whole CUDA program that needs no GPU, with nvcc's options");
  app.add_subcommand("devices", "List the devices")->footer("")->callback(list_devices);
  std::string action = "show";
  CLI::App& cache_subcommand = *app.add_subcommand("cache", "Show or clear the cache of compiled code");
  cache_subcommand.add_option("action", action, "By default, show")->check(CLI::IsMember({"show", "clear"}));
  cache_subcommand.footer("Clearing it keeps the results of tuning.")->callback([&] { show_cache(action == "clear"); });
  app.add_subcommand("serve", "Run modules for `kiln.connect`, over standard input and output")
      ->footer("It opens no port. Anyone who can start it can run any code as this user.")
      ->callback(serve_on_standard_streams);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (argc == 1) fmt::print(stderr, "{}\n", app.help());
    if (argc > 1 && argv[1][0] != '-' && app.get_subcommands().empty())
      throw LaunchError("wrong-arguments", fmt::format("there is no command `{}`; `kiln --help` lists them", argv[1]));
    return app.exit(error) == 0 ? KILN_OK : KILN_LAUNCH_ERROR;
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    throw Error("cannot-write", "cannot write to standard output");
  return KILN_OK;
}

}  // namespace
}  // namespace kiln::cli

int main(int argc, char** argv) {
  // Before GCC 13, libstdc++ leaves it to the program to initialize the standard streams, on which CLI11 prints.
  const std::ios_base::Init stream_initializer;
  try {
    return kiln::cli::run_command(argc, argv);
  } catch (...) {
    const kiln_status status = kiln_record_current_exception();
    std::fflush(stdout);
    std::fprintf(stderr, "%s\n", kiln_last_error());
    return status;
  }
}
