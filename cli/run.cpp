// The `kiln run` and `kiln bench` subcommands.
#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include "commands.h"
#include "kiln/benchmark.h"
#include "kiln/error.h"
#include "kiln/format.h"
#include "kiln/staged_arguments.h"
#include "npy.h"

namespace kiln::cli {
namespace {

constexpr std::int64_t max_printed_elements = 1000;

Grid parse_grid(const LaunchOptions& options) {
  const Grid grid = parse_extents("--grid", options.grid);
  return options.block ? grid.of(parse_extents("--block", *options.block), options.shared_bytes) : grid;
}

/// Splits `[NAME=]FILE`. In a path such as "lr=0.1/y.npy", the `=` belongs to the name of a directory.
std::pair<std::optional<std::string>, std::string> split_output(const Job& job, const std::string& word) {
  auto parts = split_name(word);
  std::error_code ignored_error;
  if (parts.first && std::ranges::count(job.parameters(), *parts.first, &Parameter::name) == 0 &&
      std::filesystem::is_directory(std::filesystem::path(word).parent_path(), ignored_error))
    return {std::nullopt, word};
  return parts;
}

/// Maps the argument index of each array to save to its output file, from the `-o` values in `words`.
std::map<std::size_t, std::string> resolve_outputs(const Job& job, const std::vector<std::string>& words) {
  std::map<std::size_t, std::string> files;
  for (const std::string& word : words) {
    const auto [name, file] = split_output(job, word);
    std::vector<std::size_t> matching_indices;
    std::vector<std::string> written_names;
    for (std::size_t i = 0; i < job.arguments().size(); ++i) {
      const Parameter& parameter = job.parameters()[i];
      if (!std::holds_alternative<ArrayView>(job.arguments()[i])) continue;
      if (parameter.written) written_names.push_back(parameter.name);
      if (name ? parameter.name == *name : parameter.written) matching_indices.push_back(i);
    }
    if (matching_indices.size() != 1)
      throw LaunchError(
          "wrong-arguments",
          fmt::format("specify which array to save, as in `-o NAME={}`; `{}` writes {}{}", file, job.name(),
                      written_names.empty() ? "none" : fmt::to_string(fmt::join(written_names, ", ")),
                      name ? fmt::format("; if {0} is the file's name, pass ./{0}", word) : ""));
    const auto is_taken = [&](const auto& output) {
      return output.first == matching_indices[0] || is_same_file(output.second, file);
    };
    if (std::ranges::any_of(files, is_taken))
      throw LaunchError("wrong-arguments", fmt::format("`-o {}` repeats an array or a file", word));
    files[matching_indices[0]] = file;
  }
  return files;
}

void print_array(const std::string& name, const ArrayView& view) {
  if (view.size() <= max_printed_elements)
    return fmt::print("{} ={}{}\n", name, view.rank > 1 ? '\n' : ' ', to_string(view));
  fmt::print("{0} is {1} of shape {2}; `-o {0}=FILE.npy` saves it\n", name, get_dtype_name(view.dtype),
             format_array_shape(view));
}

std::string format_duration(double seconds) {
  if (seconds < 1e-6) return fmt::format("{:.0f} ns", 1e9 * seconds);
  return seconds < 1e-3 ? fmt::format("{:.4g} us", 1e6 * seconds) : fmt::format("{:.4g} ms", 1e3 * seconds);
}

}  // namespace

void run_kernel(const JobOptions& job_options, const LaunchOptions& launch, const RunOptions& options) {
  const Grid grid = parse_grid(launch);
  const Job job(job_options, true);
  job.check_grid(grid);
  const auto files = resolve_outputs(job, options.outputs);
  // Validate the output paths before the launch, which may take long.
  for (const auto& [argument_index, file] : files) check_output_path(job_options, file);
  if (options.trace) {
    check_output_path(job_options, *options.trace);
    std::ignore = format_trace(job.device(), false);
  }
  const DeviceScope scope(job.device());
  const StagedArguments moved_arguments(job.parameters(), job.arguments(), job.device(), nullptr);
  job.launch(grid, moved_arguments.arguments());
  job.device().synchronize();
  moved_arguments.copy_back(nullptr);
  for (const auto& [argument_index, file] : files)
    write_npy(file, std::get<ArrayView>(job.arguments()[argument_index]));
  for (std::size_t i = 0; i < job.arguments().size() && files.empty(); ++i) {
    if (moved_arguments.is_output(i)) print_array(job.parameters()[i].name, std::get<ArrayView>(job.arguments()[i]));
  }
  if (options.trace) job.device().save_trace(*options.trace);
  if (!options.prints_stats) return;
  for (const auto& [name, value] : job.device().stats()) fmt::print("{}: {}\n", name, value);
  if (job.device().stats().empty())
    fmt::print(stderr, "{} has no counters; only the simulators do\n", quote_string(job.device().name()));
}

void benchmark_kernel(const JobOptions& job_options, const LaunchOptions& launch, double seconds) {
  const Grid grid = parse_grid(launch);
  const Job job(job_options, true);
  job.check_grid(grid);
  const DeviceScope scope(job.device());
  const StagedArguments moved_arguments(job.parameters(), job.arguments(), job.device(), nullptr);
  // Restore the arrays that the kernel updates in place before each call.
  std::vector<std::pair<ArrayView, Array>> saved_arrays;
  for (std::size_t i = 0; i < job.arguments().size(); ++i) {
    if (!moved_arguments.is_output(i) || !job.parameters()[i].read) continue;
    const auto& view = std::get<ArrayView>(moved_arguments.arguments()[i]);
    copy_contents(saved_arrays.emplace_back(view, allocate_like(view, job.device())).second, view);
  }
  const std::function<void()> reset = [&] {
    for (const auto& [array, original] : saved_arrays) copy_contents(array, original);
  };
  const Timing timing = benchmark([&] { job.launch(grid, moved_arguments.arguments()); }, seconds,
                                  saved_arrays.empty() ? nullptr : reset);
  fmt::print("{} on {}: {} a call, the median of {}, from {} to {}\n", job.name(), job.device().name(),
             format_duration(timing.median), timing.calls, format_duration(timing.min), format_duration(timing.max));
}

}  // namespace kiln::cli
