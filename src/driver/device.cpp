#include "kiln/device.h"

#include <charconv>
#include <deque>

#include "driver/launch_device.h"
#include "jit/host_cpu.h"
#include "kiln/files.h"
#include "kiln/kernel.h"
#include "runtime/cpu_levels.h"
#include "runtime/gpu/context.h"
#include "runtime/launch_limits.h"
#include "support/environment.h"
#include "support/text.h"
#include "targets/npu/machine.h"
#include "targets/target.h"

namespace kiln {
namespace {

thread_local std::deque<Device> device_stack;

const Target& find_target(std::string_view name, bool is_checking,
                          const std::optional<std::filesystem::path>& machine) {
  if (name == "npu-sim")
    return get_npu_target(machine ? SourceText{read_file(*machine, npu::max_description_bytes + 1), *machine}
                                  : SourceText{"{}"});
  if (machine)
    throw_error<LaunchError>({}, "bad-machine", R"(only "npu-sim" takes a machine description, not {})",
                             quote_string(name));
  if (name == "vta-sim") return get_vta_target();
  if (const auto level = runtime::find_cpu_level(name); level || name == "cpu")
    return get_cpu_target(is_checking, level);
  if (name == "interpreter") return get_interpreter_target();
  if (const auto gpu_architecture = gpu::Architecture::from_name(name); gpu_architecture || name == "cuda-sim")
    return get_simulated_gpu_target(gpu_architecture);
  if (name == "cuda") return get_gpu_target(0, is_checking);
  if (std::uint16_t ordinal = 0; name.starts_with("cuda:")) {
    const auto [end, error] = std::from_chars(name.begin() + 5, name.end(), ordinal);
    if (error == std::errc() && end == name.end()) return get_gpu_target(ordinal, is_checking);
  }
  throw_error<LaunchError>(
      {}, "unknown-device",
      R"(unknown device {}; the devices are "cpu", a level such as "x86-64-v3", "cuda", "cuda:1" and so on, "cuda-sim", an architecture such as "sm_80", "npu-sim", "vta-sim" and "interpreter")",
      quote_string(name));
}

const Device* find_selected_device() {
  if (!device_stack.empty()) return &device_stack.back();
  static const auto name = get_env_string("KILN_DEVICE");
  static const std::optional<Device> env_device = name ? std::optional(Device(*name)) : std::nullopt;
  return env_device ? &*env_device : nullptr;
}

const Device& get_default_device(std::optional<int> gpu_index) {
  static const Device cpu_device("cpu");
  thread_local std::map<int, Device> gpu_devices;
  if (!gpu_index) return cpu_device;
  if (!gpu_devices.contains(*gpu_index)) gpu_devices.emplace(*gpu_index, fmt::format("cuda:{}", *gpu_index));
  return gpu_devices.at(*gpu_index);
}

std::string describe_memory_location(std::optional<int> gpu_index) {
  return gpu_index ? fmt::format(R"(on "cuda:{}")", *gpu_index) : "in host memory";
}

}  // namespace

Device::Device(std::string_view name, std::optional<bool> check, const std::optional<std::filesystem::path>& machine,
               std::optional<int> max_reports)
    : Device(find_target(name, check ? *check : get_env_integer("KILN_CHECK", 0, 1) == 1, machine)) {
  if (check.value_or(false) && !is_checking())
    throw_error<LaunchError>({}, "unknown-device", R"({} has no checker; "cpu", "cuda" and "cuda-sim" support `check`)",
                             quote_string(name));
  if (max_reports.value_or(1) < 1)
    throw_error<LaunchError>({}, "unknown-device", "`max_reports` must be positive, but it is {}", *max_reports);
  statistics_->max_reports =
      max_reports ? *max_reports : static_cast<int>(get_env_integer("KILN_CHECK_REPORTS", 1, INT32_MAX).value_or(1));
}

Device::Device(const Target& target) : target_(&target), statistics_(std::make_shared<runtime::Statistics>()) {
  for (const std::string& counter : target.get_counter_names()) statistics_->add(counter, 0);
}

std::vector<Device> Device::list_gpus() {
  int gpu_count = 0;
  try {
    gpu::get_driver().get_device_count(&gpu_count);
  } catch (const LaunchError&) {
    return {};
  }
  std::vector<Device> devices;
  for (int ordinal = 0; ordinal < gpu_count; ++ordinal) devices.push_back(get_default_device(ordinal));
  return devices;
}

Device Device::current() { return get_selected().value_or(get_default_device(std::nullopt)); }
std::optional<Device> Device::get_selected() {
  return find_selected_device() != nullptr ? std::optional(*find_selected_device()) : std::nullopt;
}
Device Device::from_array(const ArrayView& array) { return get_default_device(array.gpu_index); }

void Device::enter() const { device_stack.push_back(*this); }

void Device::exit() {
  if (device_stack.empty()) throw_error<LaunchError>({}, "no-device", "`exit` has no matching `enter` on this thread");
  device_stack.pop_back();
}

std::string_view Device::name() const { return target_->name(); }
bool Device::is_checking() const { return target_->is_checking(); }
std::map<std::string, std::int64_t> Device::stats() const { return statistics_->values(); }
void Device::clear_stats() const { statistics_->clear(); }

void Device::save_trace(const std::filesystem::path& path) const {
  write_file(path, {format_trace(*this, runtime::Trace::is_svg_path(path))});
}

std::string format_trace(const Device& device, bool as_svg) {
  if (!device.target().records_trace())
    throw_error<LaunchError>({}, "wrong-device", R"({} does not record a trace; "npu-sim" and "vta-sim" do)",
                             quote_string(device.name()));
  return device.statistics().trace.format(as_svg);
}

std::string describe_host_cpu() {
  const jit::Cpu& cpu = jit::get_host_cpu();
  return fmt::format("{} ({}), {}, {}-byte vectors", cpu.name, cpu.level ? runtime::cpu_levels[*cpu.level] : cpu.triple,
                     format_count(thread_count(), "thread", "threads"), cpu.vector_bytes);
}

DeviceSettings DeviceSettings::from_device(const Device& device) {
  return {std::string(device.name()), device.is_checking(), device.target().get_machine_description()};
}

Device DeviceSettings::make_device(std::string_view machine_file) const {
  return machine.empty() ? Device(name, check) : Device(get_npu_target({machine, std::string(machine_file)}));
}

Device find_cuda_device(Arguments arguments) {
  if (const Device* device = find_selected_device(); device != nullptr && device->target().kind() == TargetKind::Gpu)
    return *device;
  for (const Argument& argument : arguments) {
    if (const auto* view = std::get_if<ArrayView>(&argument); view != nullptr && view->gpu_index)
      return Device::from_array(*view);
  }
  try {
    return get_default_device(0);
  } catch (const LaunchError&) {
    return Device("cuda-sim");
  }
}

const Device* get_entered_device() { return device_stack.empty() ? nullptr : &device_stack.back(); }

void check_cpu_level(std::string_view description, int level) {
  runtime::check_cpu_level(description, level, jit::get_host_cpu().level);
}

void check_can_run(const Target& target) {
  if (target.kind() == TargetKind::Cpu && target.get_cpu()->level)
    check_cpu_level("this code", *target.get_cpu()->level);
}

void Device::synchronize(Host* host) const {
  if (gpu::Context* context = target_->get_gpu_context()) context->synchronize(Host::get_or_default(host));
}

const Device& select_launch_device(const std::vector<Parameter>& parameters, Arguments arguments,
                                   const Device* module_device) {
  const Device* device = module_device != nullptr ? get_entered_device() : find_selected_device();
  const std::string* gpu_argument_name = nullptr;
  for (std::size_t i = 0; i < arguments.size() && device == nullptr; ++i) {
    const auto* view = std::get_if<ArrayView>(&arguments[i]);
    if (view != nullptr && view->gpu_index)
      std::tie(device, gpu_argument_name) = std::pair(&get_default_device(view->gpu_index), &parameters[i].name);
  }
  if (device == nullptr && module_device == nullptr) return get_default_device(std::nullopt);
  if (device == nullptr) device = module_device;
  const gpu::Context* context = device->target().get_gpu_context();
  const auto gpu_index = context != nullptr ? std::optional(context->ordinal) : std::nullopt;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const auto* view = std::get_if<ArrayView>(&arguments[i]);
    if (view == nullptr || view->gpu_index == gpu_index) continue;
    throw_error<LaunchError>(
        {}, "wrong-device",
        "`{0}` is {1}, but {2}; Kiln never copies silently, so pass `kiln.asarray({0}, device={3})`",
        parameters[i].name, describe_memory_location(view->gpu_index),
        gpu_argument_name != nullptr
            ? fmt::format("`{}` is {}", *gpu_argument_name, describe_memory_location(gpu_index))
            : "the launch is on " + quote_string(device->name()),
        quote_string(gpu_index ? device->name() : "cpu"));
  }
  return *device;
}

std::int64_t max_resident_blocks(const Grid& block) {
  const gpu::Context* context = Device::current().target().get_gpu_context();
  if (context == nullptr) return runtime::compute_max_resident_blocks(block.blocks);
  runtime::check_block(block.blocks);
  return context->compute_max_resident_blocks(runtime::compute_volume(block.blocks));
}

}  // namespace kiln
