#include "targets/npu/machine.h"

#include <bit>
#include <nlohmann/json.hpp>

#include "support/diagnostic.h"
#include "support/embedded.h"
#include "support/text.h"

namespace kiln::npu {
namespace {

using nlohmann::json;

class MachineParser {
 public:
  explicit MachineParser(const SourceText& file)
      : file_(file.file), settings_(json::parse(get_embedded_files().at("src/targets/npu/machine.json"))) {
    apply_overrides(settings_, parse_json(file.text), "");
  }

  [[nodiscard]] MachineDescription build_description() const {
    scratchpad::Machine machine{.name = "npu-sim",
                                .core_count = static_cast<int>(get_integer("/cores", 1, 4096)),
                                .memories = {{"global", std::int64_t{1} << 32, 64}},
                                .global_bytes_per_cycle = get_number("/global_bytes_per_cycle", 1e-3, 1e12),
                                .row_alignment = get_integer("/alignment", 1, 4096)};
    if (!std::has_single_bit(static_cast<std::uint64_t>(machine.row_alignment)))
      reject("`alignment` must be a power of two");
    for (const std::string name : {"vector", "staging", "accumulator"})
      machine.memories.push_back(
          {name, get_integer("/buffers/" + name, 0, 1 << 30), std::max<std::int64_t>(machine.row_alignment, 8)});
    for (const std::string name : {"scalar", "load", "store", "vector", "matrix"})
      machine.pipes.push_back({name, get_number("/pipes/" + name + "/rate", 1e-3, 1e12),
                               get_number("/pipes/" + name + "/latency", 0, 1e6)});
    return {machine, settings_.dump()};
  }

 private:
  [[noreturn]] void reject(const std::string& reason) const {
    throw_error<LaunchError>({}, "bad-machine", "{} does not describe a machine: {}", file_, reason);
  }

  [[nodiscard]] json parse_json(const std::string& text) const {
    if (text.size() > max_description_bytes)
      reject(fmt::format("it is longer than 64 KB: it has {} bytes", text.size()));
    try {
      return json::parse(text, nullptr, true, true);
    } catch (const json::exception& error) {
      const std::string cause = json(error.what()).dump(-1, ' ', false, json::error_handler_t::replace);
      reject("it must be JSON in UTF-8; " + json::parse(cause).get<std::string>().substr(cause.find(']') + 1));
    }
  }

  void apply_overrides(json& settings, const json& overrides, const std::string& path) const {
    const std::string location = path.empty() ? "the file" : "`" + path + "`";
    if (settings.is_object() ? !overrides.is_object() : !overrides.is_number())
      reject(fmt::format("{} must be {}, not {}", location, settings.is_object() ? "an object" : "a number",
                         overrides.type_name()));
    if (!settings.is_object()) return void(settings = overrides);
    for (const auto& [key, value] : overrides.items()) {
      if (!settings.contains(key))
        reject(fmt::format("{} has no key {}; its keys are {}", location, quote_string(key),
                           join(settings.items(), [](const auto& item) { return quote_string(item.key()); })));
      apply_overrides(settings[key], value, path.empty() ? key : fmt::format("{}/{}", path, key));
    }
  }

  [[nodiscard]] double get_number(const std::string& path, double min_value, double max_value) const {
    const double value = settings_.at(json::json_pointer(path));
    if (value < min_value || value > max_value)
      reject(fmt::format("`{}` must be from {} to {}, not {}", path.substr(1), min_value, max_value, value));
    return value;
  }

  [[nodiscard]] std::int64_t get_integer(const std::string& path, double min_value, double max_value) const {
    const double value = get_number(path, min_value, max_value);
    if (value != std::floor(value)) reject(fmt::format("`{}` must be an integer, not {}", path.substr(1), value));
    return static_cast<std::int64_t>(value);
  }

  std::string file_;
  json settings_;
};

}  // namespace

MachineDescription parse_machine_description(const SourceText& file) { return MachineParser(file).build_description(); }

}  // namespace kiln::npu
