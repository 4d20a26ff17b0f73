#include "driver/variable_records.h"

#include <algorithm>

namespace kiln {
namespace {

using jit::UnitSymbol;

bool is_zero(std::string_view bytes) { return bytes.find_first_not_of('\0') == std::string_view::npos; }

std::string read_contents(Linkage& linkage, const DeviceVariables::Variable& variable) {
  std::string contents(variable.symbol->type.bytes, '\0');
  linkage.variables.read_variable(variable, contents.data(), Host::get_or_default(nullptr));
  return contents;
}

}  // namespace

Record save_variables(const Module::State& module) {
  Record record = Record::array();
  Linkage& linkage = *module.linkage;
  Linkage initial_linkage;
  initial_linkage.units = linkage.units;
  for (std::size_t unit_index = 0; unit_index < linkage.units.size(); ++unit_index) {
    for (const UnitSymbol& symbol : linkage.units[unit_index]->symbols) {
      const DeviceVariables::Variable variable{&symbol, unit_index};
      if (!is_mutable_variable(symbol) || !linkage.variables.may_have_changed(variable)) continue;
      const std::string contents = read_contents(linkage, variable);
      const auto initial_contents =
          module.can_run_on_cpu() ? std::optional(read_contents(initial_linkage, variable)) : std::nullopt;
      if (contents == initial_contents) continue;
      if (!contains_addresses(symbol.type) || is_zero(contents)) {
        record.push_back({{"unit", unit_index}, {"symbol", symbol.mangled_name}, {"contents", contents}});
      } else if (!linkage.variables.has_initial_addresses(variable, contents)) {
        throw_error<LaunchError>(
            symbol.loc, "cannot-write",
            "`{}` holds an address, which is invalid in another process; set it to zero, or save with "
            "`variables=\"initial\"`",
            symbol.name);
      }
    }
  }
  return record;
}

void load_variables(const Record& record, const Module::State& module) {
  Host& host = Host::get_or_default(nullptr);
  Linkage& linkage = *module.linkage;
  for (const Record& entry : record) {
    const std::size_t unit_index = entry.at("unit");
    const auto& contents = entry.at("contents").get_ref<const std::string&>();
    check_record(unit_index < linkage.units.size(), "a variable's unit is out of range");
    const auto& symbols = linkage.units[unit_index]->symbols;
    const auto symbol = std::ranges::find(symbols, entry.at("symbol").get<std::string>(), &UnitSymbol::mangled_name);
    check_record(symbol != symbols.end() && is_mutable_variable(*symbol) && symbol->type.bytes == std::ssize(contents),
                 "a variable does not match its definition");
    module.prepare_variables(host);
    linkage.variables.write_variable({&*symbol, unit_index}, contents.data(), std::ssize(contents), host);
  }
}

}  // namespace kiln
