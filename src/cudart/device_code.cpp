// The kernels and variables that a program's object files register. They are linked and compiled at their first use.
#include <unistd.h>

#include <cstring>
#include <list>

#include "cudart/allocations.h"
#include "cudart/embedded_unit.h"
#include "jit/cuda/source_architecture.h"
#include "kiln/c_runtime.h"
#include "kiln/device.h"
#include "runtime/launch/thread_launch.h"
#include "support/large_stack.h"
#include "targets/simulator/thread_kernel.h"

namespace kiln::cudart {
namespace {

struct RegisteredUnit {
  std::shared_ptr<const jit::Unit> unit;
  std::shared_ptr<Linkage> linkage;  ///< Null until a symbol is used.
  std::size_t index = 0;             ///< In the linkage.
  std::vector<std::pair<const jit::UnitSymbol*, void*>> managed_variables;
};

struct RegisteredSymbol {
  RegisteredUnit* unit;
  const jit::UnitSymbol* symbol;
  KernelInfo info;
  std::unique_ptr<simulator::ThreadKernel> kernel;
};

struct Registry {
  std::mutex mutex;
  std::list<RegisteredUnit> units;
  std::map<const void*, RegisteredSymbol> symbols;  ///< Keyed by host address.
  gpu::Architecture gpu;                            ///< The latest among the units.
  int max_reports = Device("cpu").statistics().max_reports;
  std::atomic<bool> has_failed_check;

  /// Links the unit alone, as nvcc does by default, unless some unit refers to another.
  void link_unit(RegisteredUnit& requested_unit) {
    const std::scoped_lock lock(mutex);
    if (requested_unit.linkage) return;
    const bool are_separable = std::ranges::all_of(units, [](const RegisteredUnit& entry) {
      return std::ranges::all_of(entry.unit->symbols, &jit::UnitSymbol::is_defined);
    });
    const auto linkage = std::make_shared<Linkage>();
    for (RegisteredUnit& entry : units) {
      if (entry.linkage || (are_separable && &entry != &requested_unit)) continue;
      std::tie(entry.linkage, entry.index) = std::pair(linkage, linkage->units.size());
      linkage->units.push_back(entry.unit);
      for (const auto& [symbol, address] : entry.managed_variables)
        linkage->bind_variable(jit::get_linked_name(*symbol, entry.index), address);
    }
    jit::check_symbols(get_unit_pointers(linkage->units));
  }

  RegisteredSymbol* find_symbol(const void* host_address, jit::UnitSymbol::Kind kind) {
    const std::scoped_lock lock(mutex);
    const auto entry = symbols.find(host_address);
    return entry != symbols.end() && entry->second.symbol->kind == kind ? &entry->second : nullptr;
  }
};

/// Set once a program has registered device code. It outlives the program's static objects.
Registry* registry = nullptr;

Registry& get_registry() {
  static Registry& instance = *(registry = new Registry);
  return instance;
}

void print_error(const char* message) {
  std::fflush(stdout);
  std::fprintf(stderr, "%s\n", message);
}

/// Calls `action`. An error for which CUDA has no code, such as a kernel that cannot be compiled, ends the program.
template <class Action>
auto call_or_exit(const Action& action) {
  try {
    return ensure_sufficient_stack(action);
  } catch (...) {
    const kiln_status status = kiln_record_current_exception();
    print_error(kiln_last_error());
    std::fflush(nullptr);
    _exit(status);
  }
}

/// Makes a program fail if the checker has found an error, even if it ignores CUDA's codes.
[[gnu::destructor]] void finish_program() {
  if (registry == nullptr || !Allocations::get().is_checking) return;
  const std::string leaks = registry->has_failed_check ? "" : Allocations::get().describe_leaks();
  if (!leaks.empty()) print_error(Diagnostic{"memory-leak", {leaks}}.format_text().c_str());
  if (leaks.empty() && !registry->has_failed_check) return;
  std::fflush(nullptr);
  _exit(KILN_KERNEL_ERROR);
}

/// The host reads and writes a `__managed__` variable directly, so kernels use the host's copy.
void share_variable(RegisteredUnit& unit, const jit::UnitSymbol& symbol, void* host_address) {
  // The units that define its external symbols may not be registered yet.
  jit::Unit definitions = *unit.unit;
  std::erase_if(definitions.symbols, std::not_fn(&jit::UnitSymbol::is_defined));
  Linkage initial_values;
  initial_values.units = {std::make_shared<const jit::Unit>(std::move(definitions))};
  std::memcpy(host_address, initial_values.get_variable_address(jit::get_linked_name(symbol, 0)), symbol.type.bytes);
  unit.managed_variables.emplace_back(&symbol, host_address);
  Allocations::get().add_external(host_address, symbol.type.bytes, MemoryKind::Variable, symbol.name);
}

runtime::NativeArguments pack_native_arguments(std::span<const runtime::NativeParameter> parameters,
                                               void* const* values) {
  runtime::NativeArguments arguments;
  if (!parameters.empty()) arguments.words.resize((parameters.back().offset + parameters.back().type.bytes + 7) / 8);
  for (const runtime::NativeParameter& parameter : parameters) {
    const void* value = *values++;
    std::memcpy(reinterpret_cast<char*>(arguments.words.data()) + parameter.offset, value, parameter.type.bytes);
    if (!Allocations::get().is_checking) continue;
    const bool is_pointer = parameter.type.kind == runtime::NativeType::Kind::Pointer;
    const auto* allocation =
        is_pointer ? Allocations::get().find_range(*static_cast<const std::int64_t*>(value)) : nullptr;
    runtime::ArgumentRange& range =
        arguments.ranges.emplace_back(allocation != nullptr ? *allocation : runtime::ArgumentRange());
    if (allocation == nullptr || range.begin != *static_cast<const std::int64_t*>(value)) continue;
    range.name = parameter.name;
    range.element_bytes = parameter.type.dtype ? get_dtype_size(*parameter.type.dtype) : 1;
  }
  arguments.find_allocation = [](std::int64_t address) { return Allocations::get().find_range(address); };
  return arguments;
}

Status to_status(const KernelError& error) {
  const std::string& kind = error.diagnostic().kind;
  if (kind == "out-of-bounds" || kind == "use-after-free") return IllegalAddress;
  if (kind == "misaligned-access") return MisalignedAddress;
  return kind == "assertion-failed" ? AssertionFailed : kind == "deadlock" ? LaunchTimeout : LaunchFailure;
}

Status launch_kernel(RegisteredSymbol& entry, const LaunchConfiguration& configuration, void* const* arguments) {
  Registry& program = get_registry();
  const auto [blocks, threads, shared_bytes, cluster] = configuration;
  const Grid grid = Grid(blocks[0], blocks[1], blocks[2])
                        .of({threads[0], threads[1], threads[2]}, static_cast<std::int64_t>(shared_bytes));
  if (std::ranges::min(blocks) == 0) return InvalidConfiguration;
  if (std::cmp_greater(shared_bytes, entry.info.max_dynamic_shared_bytes)) return InvalidValue;
  program.link_unit(*entry.unit);
  if (const std::scoped_lock lock(program.mutex); !entry.kernel) {
    const auto& linkage = entry.unit->linkage;
    entry.kernel = std::make_unique<simulator::ThreadKernel>(
        CudaEntry{linkage, linkage->units, entry.unit->index, entry.symbol}, jit::get_host_cpu());
  }
  const bool is_checking = Allocations::get().is_checking;
  try {
    runtime::check_thread_grid(entry.symbol->name, grid);
    const runtime::ThreadCode& code = entry.kernel->get_code(
        *grid.threads, is_checking ? runtime::InstrumentationMode::Errors : runtime::InstrumentationMode::None);
    launch_threads(code, grid, pack_native_arguments(entry.symbol->parameters, arguments),
                   Host::get_or_default(nullptr),
                   {nullptr, program.gpu.shared_bytes, program.max_reports,
                    cluster[0] != 0 ? std::optional(Extents{cluster[0], cluster[1], cluster[2]}) : std::nullopt});
    return Success;
  } catch (const LaunchError& error) {
    if (is_checking) print_error(error.what());
    return InvalidConfiguration;
  } catch (const KernelError& error) {
    print_error(error.what());
    program.has_failed_check = true;
    return to_status(error);
  }
}

}  // namespace

extern "C" {

void* kiln_cudart_register_unit(const char* data) {
  return call_or_exit([&]() -> void* {
    Registry& program = get_registry();
    const std::scoped_lock lock(program.mutex);
    RegisteredUnit& entry =
        program.units.emplace_back(RegisteredUnit{std::make_shared<const jit::Unit>(decode_unit(data))});
    program.gpu = std::ranges::max(program.gpu, jit::get_source_architecture(entry.unit->source), {},
                                   &gpu::Architecture::version);
    return &entry;
  });
}

void kiln_cudart_register_symbol(void* unit, const void* host_address, const char* name) {
  auto& entry = *static_cast<RegisteredUnit*>(unit);
  // In relocatable device code, Clang appends a suffix to the name of a static symbol that host code uses.
  const auto symbol = std::ranges::find_if(entry.unit->symbols, [&](const jit::UnitSymbol& candidate) {
    const std::string_view full_name = candidate.mangled_name;
    return candidate.is_defined &&
           full_name.substr(0, std::min(full_name.rfind("__intern__"), full_name.rfind("__static__"))) == name;
  });
  if (symbol == entry.unit->symbols.end()) return;
  if (symbol->is_managed) call_or_exit([&] { share_variable(entry, *symbol, const_cast<void*>(host_address)); });
  const std::scoped_lock lock(get_registry().mutex);
  get_registry().symbols.try_emplace(
      host_address, RegisteredSymbol{&entry,
                                     &*symbol,
                                     {static_cast<int>(symbol->max_threads.value_or(limits::max_block_threads)),
                                      gpu::max_static_shared_bytes}});
}

int kiln_cudart_get_architecture() {
  return get_registry().units.empty() ? jit::get_source_architecture({}).version : get_registry().gpu.version;
}
long kiln_cudart_get_max_shared_bytes() { return get_registry().gpu.shared_bytes; }

KernelInfo* kiln_cudart_find_kernel(const void* host_address) {
  RegisteredSymbol* entry = get_registry().find_symbol(host_address, jit::UnitSymbol::Kind::Kernel);
  return entry != nullptr ? &entry->info : nullptr;
}

Status kiln_cudart_launch(const void* host_address, const LaunchConfiguration* configuration, void* const* arguments) {
  RegisteredSymbol* entry = get_registry().find_symbol(host_address, jit::UnitSymbol::Kind::Kernel);
  return entry != nullptr ? call_or_exit([&] { return launch_kernel(*entry, *configuration, arguments); })
                          : InvalidDeviceFunction;
}

Allocation kiln_cudart_find_variable(const void* host_address) {
  const RegisteredSymbol* entry = get_registry().find_symbol(host_address, jit::UnitSymbol::Kind::Variable);
  if (entry == nullptr) return {};
  return call_or_exit([&] {
    get_registry().link_unit(*entry->unit);
    void* address =
        entry->unit->linkage->get_variable_address(jit::get_linked_name(*entry->symbol, entry->unit->index));
    Allocations::get().add_external(address, entry->symbol->type.bytes, MemoryKind::Variable, entry->symbol->name);
    return Allocations::get().find(address);
  });
}
}

}  // namespace kiln::cudart
