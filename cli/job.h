// The state that `run`, `bench` and `compile` have in common: a kernel loaded from a file, and its arguments.
#pragma once

#include "arguments.h"
#include "kiln/module.h"

namespace kiln::cli {

struct JobOptions {
  std::string file;
  std::vector<std::string> arguments;
  std::optional<std::string> kernel, device, machine, schedule;
  std::vector<std::string> links, defines, include_paths;
  bool is_checked = false;
};

bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b);
/// Throws LaunchError if `output` would overwrite one of the input files of `options`.
void check_output_path(const JobOptions& options, const std::string& output);

class Job {
 public:
  /// Loads the kernel. Unless `is_for_launch`, CUDA C++ and kernels with fully declared parameters need no arguments.
  Job(const JobOptions& options, bool is_for_launch);

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] Arguments arguments() const { return parsed_arguments_.arguments; }
  [[nodiscard]] const std::vector<Parameter>& parameters() const {
    return linked_kernel_ ? linked_kernel_->parameters() : func_->parameters();
  }
  [[nodiscard]] const std::string& name() const { return linked_kernel_ ? linked_kernel_->name() : func_->name(); }
  void check_grid(const Grid& grid) const;
  void launch(const Grid& grid, Arguments arguments) const {
    linked_kernel_ ? linked_kernel_->launch(grid, arguments) : func_->launch(grid, arguments);
  }

  /// Returns the specialized function. Throws LaunchError unless the file is in the kernel language.
  [[nodiscard]] const Func& func() const;
  [[nodiscard]] Module build_module() const;

 private:
  void read_kernel(const JobOptions& options, std::string text, bool is_for_launch);
  void choose_kernel(const JobOptions& options);

  Device device_;
  ParsedArguments parsed_arguments_;
  std::vector<Linkable> linkables_;
  std::optional<Func> func_;
  std::optional<Module> module_;
  std::optional<LinkedKernel> linked_kernel_;
};

}  // namespace kiln::cli
