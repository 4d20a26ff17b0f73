// The implementation of each subcommand, which runs after its options are parsed.
#pragma once

#include "job.h"

namespace kiln::cli {

struct LaunchOptions {
  std::string grid = "1";
  std::optional<std::string> block;
  std::int64_t shared_bytes = 0;
};

struct RunOptions {
  std::vector<std::string> outputs;
  std::optional<std::string> trace;
  bool prints_stats = false;
};

struct CompileOptions {
  std::optional<std::string> output, stage, symbol;
};

void run_kernel(const JobOptions& job_options, const LaunchOptions& launch, const RunOptions& options);
void benchmark_kernel(const JobOptions& job_options, const LaunchOptions& launch, double seconds);
void compile_kernel(JobOptions job_options, const CompileOptions& options);
/// Runs `kiln cc` with the arguments `words`.
void build_cuda_program(std::span<char* const> words);
void list_devices();
void show_cache(bool should_clear);

}  // namespace kiln::cli
