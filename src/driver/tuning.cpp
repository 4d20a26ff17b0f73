#include "kiln/tuning.h"

#include "driver/func_state.h"
#include "driver/launch_device.h"
#include "frontend/module.h"
#include "frontend/semantics/value.h"
#include "jit/host_cpu.h"
#include "runtime/gpu/context.h"
#include "support/number.h"
#include "targets/target.h"

namespace kiln {

std::pair<Device, std::string> describe_call(const Kernel& kernel, Arguments arguments) {
  const Constant::Function definition = *kernel.as_constant().as<Constant::Function>();
  std::string key;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (i > 0) key += ", ";
    const auto* constant = std::get_if<Constant>(&arguments[i]);
    if (constant == nullptr) {
      key.append(get_dtype_name(std::get<ArrayView>(arguments[i]).dtype))
          .append(format_array_shape(std::get<ArrayView>(arguments[i])));
    } else if (constant->as<Number>() != nullptr && definition->declarations[i].kind != Declaration::Kind::Constant) {
      key += get_dtype_name(constant->as<Number>()->dtype);
    } else {
      key += frontend::format_constant(*constant);
    }
  }
  return {select_launch_device(kernel.parameters(), arguments), key};
}

std::string describe_device(const Device& device) {
  const Target& target = device.target();
  if (target.kind() == TargetKind::Cpu)
    return fmt::format("{}, {} threads{}", target.get_cpu()->name, thread_count(),
                       target.is_checking() ? ", checked" : "");
  if (target.kind() == TargetKind::Gpu)
    return fmt::format("{}, {} multiprocessors", target.get_architecture()->name(),
                       target.get_gpu_context()->multiprocessor_count);
  return std::string(target.name()) + target.get_machine_description();
}

std::map<std::string, std::optional<std::pair<bool, bool>>> get_argument_accesses(const Func& func) {
  using Kind = runtime::ParameterConstraint::Kind;
  std::map<std::string, std::optional<std::pair<bool, bool>>> accesses;
  for (std::size_t i = 0; i < func.parameters().size(); ++i) {
    const Parameter& parameter = func.parameters()[i];
    const runtime::ParameterConstraint& constraint = func.state().signature[i];
    if (constraint.kind == Kind::Scalar) accesses[parameter.name] = std::nullopt;
    if (constraint.kind == Kind::Array) accesses[parameter.name] = {constraint.is_read, constraint.written};
  }
  return accesses;
}

std::string get_source_text(const Kernel& kernel) {
  const Constant::Function definition = *kernel.as_constant().as<Constant::Function>();
  const bool is_from_file = dynamic_cast<const frontend::Module*>(definition->scope.get()) != nullptr;
  return definition->file->text.substr(is_from_file ? 0 : definition->function.offset);
}

std::optional<double> get_modelled_cycles(const Device& device) {
  return device.target().records_trace() ? std::optional(device.statistics().trace.count_cycles()) : std::nullopt;
}

}  // namespace kiln
