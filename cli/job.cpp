#include "job.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include "kiln/error.h"
#include "kiln/files.h"
#include "kiln/module.h"
#include "kiln/schedule.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

/// Returns the device that `options` select. `default_device` is a module's device, or else the current one.
Device choose_device(const JobOptions& options, const Device& default_device) {
  if (!options.device && !options.is_checked && !options.machine) return default_device;
  return Device(options.device.value_or(std::string(default_device.name())),
                options.is_checked ? std::optional(true) : std::nullopt, options.machine);
}

ObjectCode compile_cuda(const JobOptions& options, const fs::path& file, std::string text) {
  CudaSource source{std::move(text), file, {}, {absolute(file).parent_path()}};
  source.include_paths.insert(source.include_paths.end(), options.include_paths.begin(), options.include_paths.end());
  for (const std::string& definition : options.defines) {
    const auto [name, value] = split_name(definition);
    source.defines[name.value_or(value)] = name ? value : "1";
  }
  return Program(std::move(source)).compile();
}

/// Calls `find`, and rethrows a "no-kernel" error as LaunchError, since an unknown kernel name is a usage error.
template <class Find>
auto look_up_kernel(const Find& find) {
  try {
    return find();
  } catch (const CompileError& error) {
    if (error.diagnostic().kind == "no-kernel") throw LaunchError(error.diagnostic());
    throw;
  }
}

}  // namespace

Job::Job(const JobOptions& options, bool is_for_launch) : device_(Device::current()) {
  const fs::path file = options.file;
  std::string text = read_file(file);
  const bool is_module = text.starts_with(module_magic.substr(0, 5)) || has_extension(file, ".kiln");
  const bool is_cuda = has_extension(file, ".cu") || has_extension(file, ".cuh");
  if (((is_module || is_cuda) && options.schedule) || (is_module && !options.links.empty()))
    throw LaunchError("wrong-arguments", "--schedule requires the kernel language; --link requires that or CUDA C++");
  if (is_module)
    module_ = read_module(text, file, options.device ? std::optional(Device(*options.device)) : std::nullopt);
  device_ = choose_device(options, is_module ? module_->device() : device_);
  const DeviceScope scope(device_);
  for (const std::string& linked_file : options.links)
    linkables_.emplace_back(compile_cuda(options, linked_file, read_file(linked_file)));
  if (is_cuda) {
    linkables_.emplace_back(compile_cuda(options, file, std::move(text)));
  } else if (!is_module) {
    read_kernel(options, std::move(text), is_for_launch);
  }
  if (is_for_launch && (!func_ || !options.links.empty())) choose_kernel(options);
}

void Job::read_kernel(const JobOptions& options, std::string text, bool is_for_launch) {
  const Kernel kernel = look_up_kernel([&] { return Kernel::parse({std::move(text), options.file}, options.kernel); });
  if (is_for_launch || !options.arguments.empty()) {
    parsed_arguments_ = {options.arguments, kernel.name(), kernel.parameters(),
                         [&](const std::string& expression) { return kernel.evaluate_expression(expression); },
                         is_for_launch};
    func_ = kernel.specialize(parsed_arguments_.arguments);
  } else {
    func_ = kernel.specialize_as_declared();
  }
  if (options.schedule) {
    Schedule schedule(*func_);
    schedule.apply({read_file(*options.schedule), *options.schedule});
    func_ = schedule.func();
  }
  linkables_.emplace_back(*func_);
}

void Job::choose_kernel(const JobOptions& options) {
  if (!module_) module_ = link(linkables_);
  const std::vector<std::string> names = module_->kernel_names();
  if (!func_ && !options.kernel && names.size() != 1)
    throw LaunchError("no-kernel",
                      fmt::format("choose a kernel with --kernel; besides templates, {} has {}", options.file,
                                  names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "))));
  linked_kernel_ = look_up_kernel([&] {
    return module_->get_kernel(func_ ? func_->name() : options.kernel ? *options.kernel : names[0]);
  });
  if (!func_)
    parsed_arguments_ = {options.arguments, linked_kernel_->name(), linked_kernel_->parameters(), parse_constant, true};
}

void Job::check_grid(const Grid& grid) const {
  if ((linked_kernel_ ? linked_kernel_->uses_threads() : func_->uses_threads()) && !grid.threads)
    throw LaunchError("bad-grid", fmt::format("`{}` uses threads, so it needs --block", name()));
}

void check_output_path(const JobOptions& options, const std::string& output) {
  std::vector<std::string> sources = options.links;
  sources.insert(sources.end(), {options.file, options.schedule.value_or(""), options.machine.value_or("")});
  for (const std::string& source : sources) {
    if (is_same_file(source, output))
      throw LaunchError("wrong-arguments", fmt::format("the output would replace {}", source));
  }
}

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored_error;
  return !a.empty() && fs::weakly_canonical(fs::absolute(a, ignored_error), ignored_error) ==
                           fs::weakly_canonical(fs::absolute(b, ignored_error), ignored_error);
}

const Func& Job::func() const {
  if (!func_) throw LaunchError("wrong-arguments", "stages and object files are for the kernel language");
  return *func_;
}

Module Job::build_module() const {
  if (module_)
    throw LaunchError("wrong-arguments", "the module is already compiled; for another target, compile its source");
  return kiln::build(linkables_, device_);
}

}  // namespace kiln::cli
