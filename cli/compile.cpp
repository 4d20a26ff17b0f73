// The `kiln compile` subcommand.
#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include "commands.h"
#include "kiln/error.h"
#include "kiln/files.h"
#include "kiln/format.h"

namespace kiln::cli {
namespace {

std::string get_stage_text(const Job& job, const std::string& name) {
  if (name == "cubin") return job.build_module().image();
  if (name == "kernel") return job.func().text();
  if (name == "source") return job.func().source(job.device());
  const Func::Stages stages = job.func().stages(job.device());
  std::vector<std::string> names;
  for (const auto& stage : stages) names.push_back(stage.first);
  if (name == "list") return fmt::format("{}\n", fmt::join(names, "\n"));
  const auto it = std::ranges::find(names, name);
  if (it == names.end())
    throw LaunchError("wrong-arguments",
                      fmt::format("there is no stage {} on {}; the stages are {}", quote_string(name),
                                  quote_string(job.device().name()), fmt::join(names, ", ")));
  return stages[it - names.begin()].second;
}

}  // namespace

void compile_kernel(JobOptions job_options, const CompileOptions& options) {
  if (!options.output && !options.stage)
    throw LaunchError("wrong-arguments", "specify an output: `-o NAME.kiln`, `-o NAME.o` or `--emit STAGE`");
  if (options.output) check_output_path(job_options, *options.output);
  if (options.output && has_extension(*options.output, ".npy"))
    throw LaunchError("wrong-arguments",
                      fmt::format("`compile` writes no arrays, so its output cannot be {}", *options.output));
  // Like `Func::source`, fall back to a target that needs no GPU, so that GPU code can be inspected without one.
  if (options.stage && job_options.device == "cuda" && Device::list_gpus().empty())
    job_options.device = options.stage == "ptx" || options.stage == "cubin" ? "sm_90" : "cuda-sim";
  const Job job(job_options, false);
  if (options.stage) {
    const std::string text = get_stage_text(job, *options.stage);
    return options.output ? write_file(*options.output, {text}) : Host().write(text);
  }
  std::filesystem::path path = *options.output;
  if (!has_extension(path, ".o")) return job.build_module().save(path);
  const ObjectFile object_file = prebuild(job.func(), job.device(), options.symbol);
  const auto header_path = std::filesystem::path(path).replace_extension(".h");
  const std::string header_prefix = object_file.header.substr(0, object_file.header.find(','));
  if (std::error_code ignored_error;
      exists(header_path, ignored_error) && read_file(header_path, header_prefix.size()) != header_prefix)
    throw LaunchError("wrong-arguments",
                      fmt::format("the header would replace {}, which Kiln did not write", header_path.string()));
  write_file(path, {object_file.object});
  write_file(header_path, {object_file.header});
}

}  // namespace kiln::cli
