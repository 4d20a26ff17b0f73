#include "driver/platform.h"

#include "driver/launch_device.h"
#include "jit/host_cpu.h"
#include "runtime/cpu_levels.h"
#include "support/text.h"
#include "targets/target.h"

namespace kiln {
namespace {

std::string get_processor_name(const jit::Cpu& cpu) {
  return cpu.level ? std::string(runtime::cpu_levels[*cpu.level]) : cpu.triple.substr(0, cpu.triple.find('-'));
}

std::optional<gpu::Architecture> get_platform_architecture(const Platform& platform) {
  return platform.name == "cuda-sim" ? *get_simulated_gpu_target(std::nullopt).get_architecture()
                                     : gpu::Architecture::from_name(platform.name);
}

std::string format_device_name(const Device& device) {
  const Target& target = device.target();
  return quote_string(device.name()) +
         (target.kind() == TargetKind::Gpu ? ", which is " + target.get_architecture()->name() : "");
}

}  // namespace

Platform Platform::from_device(const Device& device) {
  const Target& target = device.target();
  return {target.compiles_for_gpu() ? target.get_architecture()->name() : std::string(target.name()),
          target.kind() == TargetKind::Cpu ? get_processor_name(*target.get_cpu()) : "",
          target.get_machine_description()};
}

bool Platform::is_compatible_with(const Device& device) const {
  const gpu::Architecture* device_architecture = device.target().get_architecture();
  if (!processor.empty()) return device_architecture == nullptr;
  const auto platform_architecture = get_platform_architecture(*this);
  return !platform_architecture ||
         (device_architecture != nullptr ? device_architecture->version == platform_architecture->version
                                         : device.target().kind() != TargetKind::Cpu);
}

void Platform::check_compatible(std::string_view description, const Device& device) const {
  if (!is_compatible_with(device))
    throw_error<LaunchError>({}, "wrong-machine",
                             "{} was built for {}, and cannot run on {}; rebuild it for that device", description,
                             quote_string(name), format_device_name(device));
  if (processor.empty() || device.target().kind() != TargetKind::Cpu) return;
  if (const auto level = runtime::find_cpu_level(processor)) return check_cpu_level(description, *level);
  if (processor != get_processor_name(jit::get_host_cpu()))
    throw_error<LaunchError>({}, "wrong-machine",
                             "{} was built for {}, but this processor is {}; rebuild it on this machine", description,
                             quote_string(processor), get_processor_name(jit::get_host_cpu()));
}

Device Platform::find_device(std::string_view description) const {
  if (!machine.empty() || !gpu::Architecture::from_name(name))
    return DeviceSettings{name, std::nullopt, machine}.make_device(description);
  const std::vector<Device> gpus = Device::list_gpus();
  for (const Device& gpu : gpus) {
    if (is_compatible_with(gpu)) return gpu;
  }
  throw_error<LaunchError>(
      {}, "wrong-machine", "{0} was built for {1}, but this machine has {2}; the device {1} simulates it", description,
      quote_string(name), gpus.empty() ? "no GPU" : "only " + join(gpus, format_device_name, " and "));
}

}  // namespace kiln
