#include "kiln/module.h"

#include <regex>

#include "driver/func_records.h"
#include "driver/launch_device.h"
#include "driver/module_state.h"
#include "driver/variable_records.h"
#include "jit/digest.h"
#include "kiln/files.h"
#include "support/large_stack.h"

namespace kiln {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Platform, name, processor, machine)

namespace {

constexpr int format_version = 1;
constexpr std::size_t max_header_bytes = 128;

using StringPairs = std::vector<std::pair<std::string, std::string>>;

StringPairs to_pairs(const std::map<std::string, std::string>& map) { return {map.begin(), map.end()}; }

std::map<std::string, std::string> to_string_map(const Record& record) {
  const StringPairs pairs = record;
  return {pairs.begin(), pairs.end()};
}

Record save_link_input(const Func& func) { return save_func(func); }

/// Returns the paths and texts of `files`, without the main file at `main_path`.
StringPairs save_headers(const jit::SourceFiles& files, const std::string& main_path) {
  StringPairs headers;
  for (const auto& [path, file] : files) {
    if (path != main_path) headers.emplace_back(path, file->text);
  }
  return headers;
}

Record save_link_input(const ObjectCode& object) {
  const jit::Unit& unit = *object.unit;
  Record record{{"kind", "cuda"},
                {"text", unit.source.text},
                {"file", unit.source.file},
                {"defines", to_pairs(unit.source.defines)},
                {"include_paths", unit.source.include_paths},
                {"headers", save_headers(unit.files, unit.path)},
                {"lto", unit.is_lto}};
  if (const auto& headers = unit.system_headers)
    record["system_headers"] = {{"cuda_directories", headers->cuda_directories},
                                {"host_directories", headers->host_directories},
                                {"files", save_headers(headers->files, unit.path)}};
  return record;
}

jit::SystemHeaders load_system_headers(const Record& record) {
  jit::SystemHeaders headers{record.at("cuda_directories"), record.at("host_directories")};
  for (auto& [path, text] : record.at("files").get<StringPairs>())
    headers.files[path] = std::make_shared<SourceFile>(SourceFile{path, std::move(text)});
  return headers;
}

ObjectCode load_cuda_program(const Record& record, bool is_for_gpu) {
  CudaSource source{record.at("text"), record.at("file"), to_string_map(record.at("defines")),
                    record.at("include_paths"), to_string_map(record.at("headers"))};
  std::optional<jit::SystemHeaders> system_headers;
  if (record.contains("system_headers")) system_headers = load_system_headers(record.at("system_headers"));
  jit::Unit unit = jit::restore_unit(std::move(source), std::move(system_headers), is_for_gpu);
  unit.is_lto = record.at("lto");
  return {std::make_shared<const jit::Unit>(std::move(unit))};
}

/// Validates the header, length and checksum of the module file `bytes`, and returns the body.
std::string_view extract_verified_body(std::string_view bytes, const std::string& description) {
  const auto reject_file = [&](const std::string& reason) {
    throw_error<LaunchError>({}, "bad-module", "{} {}", description, reason);
  };
  if (bytes.empty()) reject_file("is empty");
  if (bytes.starts_with(module_magic.substr(0, module_magic.size() - 1)) &&
      bytes.substr(module_magic.size() - 1, 1) == "\r")
    reject_file("is damaged: its line endings were converted, so copy it again as a binary file");
  if (!bytes.starts_with(module_magic.substr(0, bytes.size()))) reject_file("is not a module that Kiln saved");
  const std::string header(bytes.substr(std::min(module_magic.size(), bytes.size()), max_header_bytes));
  std::smatch fields;
  if (std::regex_search(header, fields, std::regex("^([0-9]{1,9}) ")) && std::stoi(fields[1]) != format_version)
    reject_file(
        fmt::format("has format {}, but this Kiln reads format {}; upgrade Kiln", fields.str(1), format_version));
  if (!std::regex_search(header, fields, std::regex("^[0-9]+ ([0-9]{1,18}) ([0-9a-f]{64})\n")))
    reject_file(header.find('\n') == std::string::npos && header.size() < max_header_bytes ? "is truncated"
                                                                                           : "is damaged");
  const std::string_view body = bytes.substr(module_magic.size() + fields.length(0));
  const std::size_t length = std::stoull(fields[1]);
  if (body.size() < length)
    reject_file(
        fmt::format("is truncated: its last {} missing", format_count(length - body.size(), "byte is", "bytes are")));
  if (body.size() > length || jit::compute_sha256(body) != fields[2])
    reject_file("is damaged: its checksum does not match");
  return body;
}

Module load_module(const Record& record, const std::string& description, const std::optional<Device>& device) {
  const auto settings = std::make_shared<ModuleSettings>();
  settings->platform = record.at("platform").get<std::optional<Platform>>();
  if (!settings->platform && device) settings->platform = Platform::from_device(*device);
  if (const auto& platform = settings->platform) {
    const Device* current_device = get_entered_device();
    settings->default_device = device ? *device
                               : current_device != nullptr && platform->is_compatible_with(*current_device)
                                   ? *current_device
                                   : platform->find_device(description);
    platform->check_compatible(description, *settings->default_device);
  }
  for (const auto& [key, code] : record.at("code").get<StringPairs>()) settings->code_cache.add_entry(key, code);
  const bool is_for_gpu = settings->platform && gpu::Architecture::from_name(settings->platform->name);
  std::vector<Linkable> inputs;
  for (const Record& input : record.at("parts")) {
    check_record(input.at("kind") == "func" || input.at("kind") == "cuda", "an entry of `parts` has an unknown `kind`");
    inputs.push_back(input.at("kind") == "func" ? Linkable(load_func(input)) : load_cuda_program(input, is_for_gpu));
  }
  const auto state = std::make_shared<Module::State>(std::move(inputs), settings);
  if (record.contains("variables")) load_variables(record.at("variables"), *state);
  return Module(state);
}

}  // namespace

void Module::save(const std::filesystem::path& path, VariableValues variables) const {
  ensure_sufficient_stack([&] {
    const ModuleSettings& settings = *state_->settings;
    Record record{
        {"platform", !settings.platform && state_->target ? Platform::from_device(*state_->target) : settings.platform},
        {"parts", Record::array()},
        {"code", to_pairs(settings.code_cache.entries())}};
    for (const Linkable& input : state_->inputs)
      record["parts"].push_back(
          std::visit([](const auto& alternative) { return save_link_input(alternative); }, input));
    if (variables == VariableValues::Current) record["variables"] = save_variables(*state_);
    const std::string body = encode_record(std::move(record));
    write_file(path,
               {module_magic, fmt::format("{} {} {}\n", format_version, body.size(), jit::compute_sha256(body)), body});
  });
}

Module read_module(std::string_view bytes, const std::string& description, const std::optional<Device>& device) {
  return ensure_sufficient_stack([&] {
    try {
      return load_module(decode_record(extract_verified_body(bytes, description)), description, device);
    } catch (const Record::exception& error) {
      throw_error<LaunchError>({}, "bad-module", "{} is damaged: {}", description, error.what());
    }
  });
}

Module load(const std::filesystem::path& path, const std::optional<Device>& device) {
  return read_module(read_file(path), path.string(), device);
}

}  // namespace kiln
