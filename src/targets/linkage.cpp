#include "targets/linkage.h"

#include <cstring>

#include "jit/cuda/source_architecture.h"
#include "support/global_lock.h"

namespace kiln {

bool is_mutable_variable(const jit::UnitSymbol& symbol) {
  return symbol.kind == jit::UnitSymbol::Kind::Variable && symbol.is_defined && !symbol.type.is_const;
}

bool contains_addresses(const runtime::NativeType& type) {
  return type.has_pointers || type.kind == runtime::NativeType::Kind::Pointer;
}

void* DeviceVariables::get_address(const Variable& variable) {
  if (!current_module_)
    return linkage_.get_variable_address(jit::get_linked_name(*variable.symbol, variable.unit_index));
  void* address = current_module_->find_variable(variable.symbol->mangled_name);
  if (address == nullptr)
    throw_error<LaunchError>(variable.symbol->loc, "no-variable",
                             "the host cannot access `{}` on a GPU, because it is static or unused",
                             variable.symbol->name);
  return address;
}

bool DeviceVariables::may_have_changed(const Variable& variable) {
  const std::scoped_lock lock(mutex_);
  return active_owner_ != this &&
         (!current_module_ || current_module_->find_variable(variable.symbol->mangled_name) != nullptr);
}

void DeviceVariables::record_initial_addresses() {
  for (std::size_t unit_index = 0; unit_index < linkage_.units.size() && !current_module_; ++unit_index) {
    for (const jit::UnitSymbol& symbol : linkage_.units[unit_index]->symbols) {
      if (!is_mutable_variable(symbol) || !contains_addresses(symbol.type) || initial_addresses_.contains(&symbol))
        continue;
      const auto* contents = static_cast<const char*>(get_address({&symbol, unit_index}));
      initial_addresses_.try_emplace(&symbol, contents, symbol.type.bytes);
    }
  }
}

bool DeviceVariables::has_initial_addresses(const Variable& variable, std::string_view contents) {
  const std::scoped_lock lock(mutex_);
  const auto it = initial_addresses_.find(variable.symbol);
  return !current_module_ && it != initial_addresses_.end() && it->second == contents;
}

void DeviceVariables::read_variable(const Variable& variable, void* destination, Host& host) {
  const std::scoped_lock lock(mutex_);
  if (current_module_)
    return current_module_->context.download(destination, get_address(variable), variable.symbol->type.bytes, host);
  std::memcpy(destination, get_address(variable), variable.symbol->type.bytes);
}

void DeviceVariables::write_variable(const Variable& variable, const void* source, std::int64_t byte_count,
                                     Host& host) {
  const std::scoped_lock lock(mutex_);
  record_initial_addresses();
  active_owner_ = current_module_.get();
  if (!current_module_) return static_cast<void>(std::memcpy(get_address(variable), source, byte_count));
  current_module_->context.synchronize(host);
  current_module_->context.upload(get_address(variable), source, byte_count, host);
}

void DeviceVariables::migrate_to(const std::shared_ptr<gpu::LoadedModule>& module, Host& host) {
  if (active_owner_ == module.get()) return;
  const std::scoped_lock lock(mutex_);
  std::vector<std::pair<Variable, std::vector<char>>> values;
  for (std::size_t unit_index = 0; unit_index < linkage_.units.size() && active_owner_ != this; ++unit_index) {
    for (const jit::UnitSymbol& symbol : linkage_.units[unit_index]->symbols) {
      const auto is_defined_in = [&](const auto& owner) {
        return !owner || owner->find_variable(symbol.mangled_name) != nullptr;
      };
      // Addresses are not migrated, since they are invalid in another address space.
      if (!is_mutable_variable(symbol) || !is_defined_in(current_module_) || !is_defined_in(module) ||
          contains_addresses(symbol.type))
        continue;
      auto& [variable, bytes] = values.emplace_back(Variable{&symbol, unit_index}, symbol.type.bytes);
      read_variable(variable, bytes.data(), host);
    }
  }
  current_module_ = module;
  record_initial_addresses();
  active_owner_ = module.get();
  for (const auto& [variable, bytes] : values) write_variable(variable, bytes.data(), std::ssize(bytes), host);
}

void* Linkage::add_object(const spmd::Object& object) {
  const std::scoped_lock lock(mutex_);
  if (!addresses_.contains(object.symbol)) {
    library_.add_object(object.file);
    addresses_.emplace(object.symbol, library_.find_symbol(object.symbol));
  }
  return addresses_.at(object.symbol);
}

runtime::ThreadCode Linkage::load_kernel(const spmd::Request& request) {
  jit::check_cpu_support(request.units);
  const std::shared_lock lock(get_global_lock(GlobalLock::Compiler));
  spmd::Object object = compile_kernel(request);
  object.code.entry = reinterpret_cast<abi::BlockEntry>(add_object(object));
  return std::move(object.code);
}

void* Linkage::get_variable_address(const std::string& variable) {
  jit::check_cpu_support(get_unit_pointers(units));
  const std::shared_lock lock(get_global_lock(GlobalLock::Compiler));
  {
    const std::scoped_lock library_lock(mutex_);
    if (const auto it = addresses_.find(spmd::get_variable_symbol(variable)); it != addresses_.end()) return it->second;
  }
  return add_object(spmd::compile_kernel({get_unit_pointers(units), variable}));
}

void Linkage::bind_variable(const std::string& variable, void* address) {
  const std::shared_lock lock(get_global_lock(GlobalLock::Compiler));
  const std::scoped_lock library_lock(mutex_);
  library_.define_symbol(spmd::get_variable_symbol(variable), address);
  addresses_.emplace(spmd::get_variable_symbol(variable), address);
}

jit::Units get_unit_pointers(const Linkage::Units& units) {
  jit::Units unit_pointers;
  for (const auto& unit : units) unit_pointers.push_back(unit.get());
  return unit_pointers;
}

std::shared_ptr<const jit::Unit> compile_generated_unit(const codegen::PrintedCuda& source,
                                                        const gpu::Architecture& gpu) {
  const CudaSource cuda_source =
      gpu.version != 0 ? jit::with_default_architecture({source.text}, gpu) : CudaSource{source.text};
  return std::make_shared<const jit::Unit>(
      jit::compile_unit(cuda_source, jit::GeneratedSourceInfo{source.line_locations, source.sites}));
}

}  // namespace kiln
