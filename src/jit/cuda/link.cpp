#include "jit/cuda/link.h"

#include <llvm/IR/Constants.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/Module.h>
#include <llvm/Linker/Linker.h>

#include <algorithm>

#include "jit/backend.h"
#include "jit/cuda/thread_calls.h"

namespace kiln::jit {
namespace {

class DefinitionTable {
 public:
  explicit DefinitionTable(const Units& units) {
    for (const Unit* unit : units) {
      for (const UnitSymbol& symbol : unit->symbols) {
        if (symbol.is_defined && !symbol.is_internal) add_definition(symbol);
      }
    }
  }

  [[nodiscard]] const UnitSymbol* find_definition(const UnitSymbol& use) const {
    const auto [first, last] = by_name_.equal_range(use.name);
    const auto it = std::find_if(first, last, [&](const auto& entry) {
      return is_same_symbol(use, *entry.second) && entry.second->abi_type == use.abi_type;
    });
    return it != last ? it->second : nullptr;
  }

  [[nodiscard]] const UnitSymbol& resolve_symbol(const UnitSymbol& use) const {
    if (const UnitSymbol* definition = find_definition(use)) return *definition;
    const auto [first, last] = by_name_.equal_range(use.name);
    if (first == last)
      throw_error(use.loc, "undefined-symbol", "`{}` is undefined: none of the linked units defines it",
                  use.declaration_text);
    const UnitSymbol& candidate = *first->second;
    const char* hint = candidate.abi_type == use.abi_type &&
                               (candidate.mangled_name == candidate.name) != (use.mangled_name == use.name)
                           ? R"(, and only one of the two is `extern "C"`)"
                           : "";
    throw CompileError(
        Diagnostic{"mismatched-symbol",
                   make_remark(use.loc, fmt::format("`{}` is undefined: it does not match the definition of `{}`{}",
                                                    use.declaration_text, candidate.declaration_text, hint)),
                   {make_remark(candidate.loc, "the definition is here")}});
  }

 private:
  static bool is_same_symbol(const UnitSymbol& a, const UnitSymbol& b) {
    return a.mangled_name == b.mangled_name ||
           ((a.mangled_name.starts_with(any_linkage_prefix) || b.mangled_name.starts_with(any_linkage_prefix)) &&
            a.abi_type == b.abi_type);
  }

  void add_definition(const UnitSymbol& symbol) {
    const auto [first, last] = by_name_.equal_range(symbol.name);
    for (auto entry = first; entry != last; ++entry) {
      const UnitSymbol& previous_definition = *entry->second;
      if (!is_same_symbol(symbol, previous_definition) || (symbol.is_weak && previous_definition.is_weak)) continue;
      throw CompileError(
          Diagnostic{"duplicate-symbol",
                     make_remark(symbol.loc, fmt::format("`{}` is defined twice", symbol.declaration_text)),
                     {make_remark(previous_definition.loc, "the other definition is here")}});
    }
    by_name_.emplace(symbol.name, &symbol);
  }

  std::multimap<std::string, const UnitSymbol*> by_name_;
};

std::string make_unit_prefix(std::size_t unit_index) { return fmt::format("unit{}.", unit_index); }

void set_first_site(llvm::Module& module, std::int64_t first_site_index) {
  if (llvm::GlobalVariable* variable = module.getNamedGlobal(spmd::builtin::first_site)) {
    variable->setInitializer(llvm::ConstantInt::get(variable->getValueType(), first_site_index));
    variable->setConstant(true);
    variable->setExternallyInitialized(false);
    variable->setLinkage(llvm::GlobalValue::InternalLinkage);
  }
}

}  // namespace

void check_symbols(const Units& units) {
  const DefinitionTable definitions(units);
  for (const Unit* unit : units) {
    for (const UnitSymbol& symbol : unit->symbols) {
      // A unit parsed for declarations only does not record its uses, so NVIDIA's linker checks them.
      if (!symbol.is_defined && !unit->is_declarations_only) std::ignore = definitions.resolve_symbol(symbol);
    }
  }
}

void check_cpu_support(const Units& units) {
  for (const Unit* unit : units) {
    if (unit->cpu_error) throw CompileError(*unit->cpu_error);
  }
}

std::map<std::string, std::string> map_to_cpp_names(const Units& units) {
  const DefinitionTable definitions(units);
  std::map<std::string, std::string> names;
  for (const Unit* unit : units) {
    for (const UnitSymbol& use : unit->symbols) {
      const UnitSymbol* definition = use.is_defined ? nullptr : definitions.find_definition(use);
      if (definition == nullptr || definition->mangled_name == use.mangled_name) continue;
      unit->generated_source_info ? names.emplace(use.mangled_name, definition->mangled_name)
                                  : names.emplace(definition->mangled_name, use.mangled_name);
    }
  }
  return names;
}

std::string get_linked_name(const UnitSymbol& symbol, std::size_t unit_index) {
  return symbol.is_internal ? make_unit_prefix(unit_index) + symbol.mangled_name : symbol.mangled_name;
}

std::unique_ptr<llvm::Module> link_units(const Units& units, llvm::LLVMContext& context) {
  const DefinitionTable definitions(units);
  std::unique_ptr<llvm::Module> linked_module;
  std::int64_t site_count = 0;
  for (std::size_t unit_index = 0; unit_index < units.size(); ++unit_index) {
    const Unit& unit = *units[unit_index];
    auto module = from_bitcode(unit.bitcode, context);
    set_first_site(*module, site_count);
    site_count += unit.generated_source_info ? std::ssize(unit.generated_source_info->sites) : 0;
    // Give each global a name that is independent of the kernel, and a linkage that keeps it even if it is unused.
    for (llvm::GlobalObject& global : module->global_objects()) {
      global.setComdat(nullptr);
      if (global.hasLinkOnceLinkage()) global.setLinkage(llvm::GlobalValue::WeakODRLinkage);
      if (!global.hasLocalLinkage()) continue;
      global.setName(make_unit_prefix(unit_index) + global.getName());
      global.setLinkage(llvm::GlobalValue::ExternalLinkage);
    }
    for (const UnitSymbol& symbol : unit.symbols) {
      if (symbol.is_defined) continue;
      llvm::GlobalValue* use = module->getNamedValue(symbol.mangled_name);
      const std::string& name = definitions.resolve_symbol(symbol).mangled_name;
      if (llvm::GlobalValue* existing_global = module->getNamedValue(name); existing_global == nullptr) {
        use->setName(name);
      } else if (existing_global != use) {
        use->replaceAllUsesWith(existing_global);
      }
    }
    check_invariant(!linked_module || !llvm::Linker::linkModules(*linked_module, std::move(module)),
                    "LLVM cannot link the units");
    if (!linked_module)
      linked_module = std::move(module);  // NOLINT(bugprone-use-after-move): only one of the two moves runs.
  }
  return linked_module;
}

}  // namespace kiln::jit
