#include "kiln/module.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "driver/func_records.h"
#include "driver/func_state.h"
#include "driver/launch_device.h"
#include "driver/link_funcs.h"
#include "driver/module_state.h"
#include "jit/cuda/link.h"
#include "runtime/launch_limits.h"
#include "support/global_lock.h"
#include "support/large_stack.h"
#include "support/text.h"
#include "targets/cuda/link_for_gpu.h"

namespace kiln {

using jit::UnitSymbol;

struct LinkedKernel::State {
  std::string name;
  std::vector<Parameter> parameters;
  std::optional<Func> func;
  std::optional<CudaEntry> cuda;
  std::shared_ptr<ModuleSettings> settings;

  const CudaKernel& get_cuda_kernel(const Target& target, Host& host) const {
    {
      const std::shared_lock lock(get_global_lock(GlobalLock::Caches));
      if (const auto it = compiled_by_target.find(&target); it != compiled_by_target.end()) return *it->second;
    }
    check_can_run(target);
    auto new_kernel = target.compile(*cuda, host);
    const std::unique_lock lock(get_global_lock(GlobalLock::Caches));
    return *compiled_by_target.try_emplace(&target, std::move(new_kernel)).first->second;
  }

  mutable std::map<const Target*, std::unique_ptr<CudaKernel>> compiled_by_target;
};

namespace {

struct SymbolDefinition {
  std::size_t unit_index;
  const UnitSymbol* symbol;
};

/// Returns the definitions of `kind` in `linkage`, restricted to those called `name` if it is set.
std::vector<SymbolDefinition> find_definitions(const Linkage& linkage, UnitSymbol::Kind kind,
                                               const std::optional<std::string>& name) {
  std::vector<SymbolDefinition> matches;
  for (std::size_t unit_index = 0; unit_index < linkage.units.size(); ++unit_index) {
    for (const UnitSymbol& symbol : linkage.units[unit_index]->symbols) {
      if (symbol.kind != kind || !symbol.is_defined || (name && symbol.name != name && symbol.mangled_name != name))
        continue;
      const auto is_duplicate = [&](const SymbolDefinition& other) {
        return !symbol.is_internal && other.symbol->mangled_name == symbol.mangled_name;
      };
      if (std::ranges::none_of(matches, is_duplicate)) matches.push_back({unit_index, &symbol});
    }
  }
  return matches;
}

std::string format_name_list(const std::vector<std::string>& names) { return names.empty() ? "none" : join(names); }

std::vector<std::string> get_symbol_names(const Linkage& linkage, UnitSymbol::Kind kind) {
  std::vector<std::string> names;
  for (const SymbolDefinition& definition : find_definitions(linkage, kind, std::nullopt))
    names.push_back(definition.symbol->name);
  return names;
}

std::vector<std::string> get_kernel_names(const Module::State& module) {
  std::vector<std::string> names = get_symbol_names(*module.linkage, UnitSymbol::Kind::Kernel);
  for (const Func& func : module.funcs) names.push_back(func.name());
  return names;
}

/// Returns whether `name` is only a qualified name with optional template arguments, and thus safe to pass to Clang.
bool is_name_expression(std::string_view name) {
  int depth = 0;
  for (const char letter : name) {
    const auto byte = static_cast<unsigned char>(letter);
    depth += byte == '<' ? 1 : byte == '>' ? -1 : 0;
    const std::string_view allowed_punctuation = depth > 0 ? "<>:_ ,*&-+.()" : ">:_ ";
    if (depth < 0 ||
        (std::isalnum(byte) == 0 && byte < 0x80 && allowed_punctuation.find(letter) == std::string_view::npos))
      return false;
  }
  return depth == 0 && !name.empty();
}

LinkedKernel::State make_cuda_kernel_state(const std::shared_ptr<Linkage>& linkage, Linkage::Units units,
                                           const SymbolDefinition& definition) {
  LinkedKernel::State state{definition.symbol->name};
  for (const runtime::NativeParameter& parameter : definition.symbol->parameters) {
    using Kind = runtime::NativeType::Kind;
    const bool may_be_tensor_map =
        parameter.type.kind == Kind::Struct && parameter.type.bytes == runtime::tensor_map_bytes;
    const bool is_array = parameter.type.kind == Kind::Pointer || may_be_tensor_map;
    state.parameters.push_back({.name = parameter.name,
                                .read = is_array,
                                .written = is_array && (!parameter.type.is_const || may_be_tensor_map)});
  }
  state.cuda = CudaEntry{linkage, std::move(units), definition.unit_index, definition.symbol};
  return state;
}

/// Instantiates a kernel for which Clang has not yet generated code: a template instance or a static kernel.
std::optional<LinkedKernel::State> instantiate_kernel(const std::shared_ptr<Linkage>& linkage,
                                                      const std::string& name) {
  for (std::size_t unit_index = 0; unit_index < linkage->units.size() && is_name_expression(name); ++unit_index) {
    const auto instantiated_unit = linkage->units[unit_index]->generated_source_info
                                       ? std::nullopt
                                       : jit::instantiate_kernel(*linkage->units[unit_index], name);
    if (!instantiated_unit) continue;
    Linkage::Units units = linkage->units;
    units[unit_index] = std::make_shared<const jit::Unit>(*instantiated_unit);
    jit::check_symbols(get_unit_pointers(units));
    const SymbolDefinition definition{unit_index, units[unit_index]->symbols.data()};
    return make_cuda_kernel_state(linkage, std::move(units), definition);
  }
  return std::nullopt;
}

LinkedKernel::State find_kernel(const Module::State& module, const std::string& name) {
  const std::vector<SymbolDefinition> matches = find_definitions(*module.linkage, UnitSymbol::Kind::Kernel, name);
  if (matches.size() > 1) {
    throw_error(
        matches[1].symbol->loc, "no-kernel", "the kernel name `{}` is ambiguous; use one of the mangled names: {}",
        name, join(matches, [](const SymbolDefinition& definition) {
          return fmt::format("{} for `{}`", definition.symbol->mangled_name, definition.symbol->declaration_text);
        }));
  }
  if (!matches.empty()) return make_cuda_kernel_state(module.linkage, module.linkage->units, matches[0]);
  for (const Func& func : module.funcs) {
    if (func.name() == name) return {name, func.parameters(), func};
  }
  if (auto kernel = instantiate_kernel(module.linkage, name)) return *std::move(kernel);
  throw_error({}, "no-kernel", "there is no kernel {}; besides templates, the module has {}", quote_string(name),
              format_name_list(get_kernel_names(module)));
}

/// Returns the function whose cubin is the image of `module`, or null if the image is that of its CUDA C++ units.
const Func* find_image_func(const Module::State& module) {
  if (!get_symbol_names(*module.linkage, UnitSymbol::Kind::Kernel).empty()) return nullptr;
  const auto it =
      std::ranges::find_if(module.funcs, [](const Func& func) { return !func.state().function.result_buffer; });
  return it != module.funcs.end() ? &*it : nullptr;
}

DeviceVariables::Variable find_variable(const Module::State& module, const std::string& name, Host& host) {
  const Linkage& linkage = *module.linkage;
  const std::vector<SymbolDefinition> matches = find_definitions(linkage, UnitSymbol::Kind::Variable, name);
  if (matches.size() != 1) {
    throw_error<LaunchError>({}, "no-variable", "the variable name {} is undefined or ambiguous; the module has {}",
                             quote_string(name),
                             format_name_list(get_symbol_names(linkage, UnitSymbol::Kind::Variable)));
  }
  module.prepare_variables(host);
  return {matches[0].symbol, matches[0].unit_index};
}

}  // namespace

Module::State::State(std::vector<Linkable> link_inputs, std::shared_ptr<ModuleSettings> module_settings)
    : inputs(std::move(link_inputs)), settings(std::move(module_settings)), target(settings->default_device) {
  for (const Linkable& input : inputs) {
    if (const auto* object = std::get_if<ObjectCode>(&input)) {
      linkage->units.push_back(object->unit);
      if (!target) target = object->target;
      continue;
    }
    const Func& func = std::get<Func>(input);
    if (std::ranges::count(funcs, func.name(), &Func::name) > 0)
      throw_error(func.state().function.loc, "duplicate-symbol", "two functions of the module are called `{}`",
                  func.name());
    funcs.push_back(func);
  }
  funcs = link_funcs(funcs, linkage);
  jit::check_symbols(get_unit_pointers(linkage->units));
}

bool Module::State::can_run_on_cpu() const {
  return std::ranges::none_of(linkage->units, [](const auto& unit) { return unit->cpu_error.has_value(); });
}

void Module::State::prepare_variables(Host& host) const {
  gpu::Context* context = Device::current().target().get_gpu_context();
  if (context == nullptr && target) context = target->target().get_gpu_context();
  if (context != nullptr && !can_run_on_cpu() && linkage->gpu_modules.empty())
    linkage->variables.migrate_to(cuda::get_linkage_module(*linkage, *context, host), host);
}

Module link(const std::vector<Linkable>& inputs) {
  return ensure_sufficient_stack([&] {
    const auto state = std::make_shared<Module::State>(inputs, std::make_shared<ModuleSettings>());
    if (state->target) std::ignore = Module(state).image();
    return Module(state);
  });
}

Module build(const std::vector<Linkable>& inputs, const Device& target) {
  return ensure_sufficient_stack([&]() -> Module {
    const auto settings = std::make_shared<ModuleSettings>();
    settings->platform = Platform::from_device(target);
    settings->default_device = target;
    // Save and reload each function first, so that the code compiled now has the cache keys that a loaded module uses.
    std::vector<Linkable> round_tripped_inputs = inputs;
    for (Linkable& input : round_tripped_inputs) {
      if (auto* func = std::get_if<Func>(&input)) *func = load_func(save_func(*func));
    }
    const auto state = std::make_shared<Module::State>(std::move(round_tripped_inputs), settings);
    const jit::EmbeddedCodeCache::Scope scope(&settings->code_cache);
    for (const Func& func : state->funcs) {
      if (!func.state().function.result_buffer) precompile_func(func, target);
    }
    if (state->linkage->units.empty()) return Module(state);
    if (target.target().compiles_for_gpu()) {
      if (find_image_func(*state) == nullptr) std::ignore = Module(state).image();
    } else if (target.target().kind() == TargetKind::Cpu || target.target().runs_gpu_code()) {
      jit::check_cpu_support(get_unit_pointers(state->linkage->units));
    } else {
      throw_error<LaunchError>({}, "unknown-device", R"(CUDA C++ cannot run on {}; use a device such as "cpu")",
                               quote_string(target.name()));
    }
    return Module(state);
  });
}

std::vector<std::string> Module::kernel_names() const { return get_kernel_names(*state_); }

Device Module::device() const { return state_->settings->default_device.value_or(Device::current()); }

LinkedKernel Module::get_kernel(const std::string& name) const {
  return ensure_sufficient_stack([&]() -> LinkedKernel {
    {
      const std::shared_lock lock(get_global_lock(GlobalLock::Caches));
      if (const auto it = state_->kernels.find(name); it != state_->kernels.end()) return it->second;
    }
    const auto kernel = std::make_shared<LinkedKernel::State>(find_kernel(*state_, name));
    kernel->settings = state_->settings;
    const std::unique_lock lock(get_global_lock(GlobalLock::Caches));
    return state_->kernels.try_emplace(name, kernel).first->second;
  });
}

std::string Module::image() const {
  return ensure_sufficient_stack([&]() -> std::string {
    if (!state_->target || !state_->target->target().compiles_for_gpu())
      throw_error(
          {}, "no-image",
          R"(the module has no machine code for a GPU; build it or compile its parts with a `target` such as "sm_90")");
    const jit::EmbeddedCodeCache::Scope scope(&state_->settings->code_cache);
    if (const Func* func = find_image_func(*state_)) return *precompile_func(*func, *state_->target);
    return cuda::link_for_gpu(state_->linkage->units, *state_->target->target().get_architecture()).cubin.image;
  });
}

Module::Variable Module::read_variable(const std::string& name, Host* host) const {
  return ensure_sufficient_stack([&]() -> Module::Variable {
    const DeviceVariables::Variable variable = find_variable(*state_, name, Host::get_or_default(host));
    const runtime::NativeType& type = variable.symbol->type;
    std::vector<std::byte> bytes(type.bytes);
    state_->linkage->variables.read_variable(variable, bytes.data(), Host::get_or_default(host));
    const bool has_scalars = type.dtype && type.kind != runtime::NativeType::Kind::Pointer;
    return {has_scalars ? *type.dtype : DType::UInt8, std::move(bytes)};
  });
}

void Module::write_variable(const std::string& name, const ArrayView& contents, Host* host) const {
  ensure_sufficient_stack([&] {
    const DeviceVariables::Variable variable = find_variable(*state_, name, Host::get_or_default(host));
    const runtime::NativeType& type = variable.symbol->type;
    if (contents.gpu_index)
      throw_error<LaunchError>({}, "wrong-device", "the value for `{}` must be in host memory", name);
    const std::int64_t bytes = contents.size() * get_dtype_size(contents.dtype);
    if (type.is_const)
      throw_error<LaunchError>({}, "read-only", "`{}` is `{}`, so it cannot be written", name, type.spelling);
    if (type.kind != runtime::NativeType::Kind::Pointer && !accepts_dtype(type, contents.dtype))
      throw_error<LaunchError>({}, "wrong-dtype", "`{}` is `{}`, but the array has {}", name, type.spelling,
                               contents.dtype);
    if (!contents.is_row_major() || bytes > type.bytes)
      throw_error<LaunchError>({}, "wrong-shape",
                               "`{}` takes a contiguous array of at most {} bytes, but this one has {}", name,
                               type.bytes, bytes);
    if (bytes > 0)
      state_->linkage->variables.write_variable(variable, contents.data, bytes, Host::get_or_default(host));
  });
}

const std::string& LinkedKernel::name() const { return state_->name; }
const std::vector<Parameter>& LinkedKernel::parameters() const { return state_->parameters; }
bool LinkedKernel::is_cuda() const { return !state_->func; }
bool LinkedKernel::uses_threads() const { return is_cuda() || state_->func->uses_threads(); }

void LinkedKernel::launch(Grid grid, Arguments arguments, Host* host) const {
  ensure_sufficient_stack([&] {
    auto& [platform, default_device, code] = *state_->settings;
    std::vector<Argument> storage;
    arguments = append_default_arguments(name(), parameters(), arguments, storage);
    const Device& device = select_launch_device(parameters(), arguments, default_device ? &*default_device : nullptr);
    if (default_device && &device.target() != &default_device->target())
      platform->check_compatible("the module", device);
    const jit::EmbeddedCodeCache::Scope scope(&code);
    if (state_->func) return state_->func->state().launch(device, grid, arguments, host);
    runtime::check_thread_grid(name(), grid);
    Host& launch_host = Host::get_or_default(host);
    state_->get_cuda_kernel(device.target(), launch_host).run(grid, arguments, launch_host, device.statistics());
  });
}

}  // namespace kiln
