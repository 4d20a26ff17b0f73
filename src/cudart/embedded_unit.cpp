#include "cudart/embedded_unit.h"

#include <cstring>
#include <filesystem>

#include "support/embedded.h"
#include "support/records.h"

namespace kiln::runtime {

/// A type is encoded as an array, because records reserve the key "bytes".
static auto tie_encoded_fields(auto& type) {
  return std::tie(type.kind, type.spelling, type.bytes, type.alignment, type.dtype, type.is_const, type.has_pointers);
}

static void to_json(Record& record, const NativeType& type) {
  std::apply([&](const auto&... field) { (record.push_back(Record(field)), ...); }, tie_encoded_fields(type));
}

static void from_json(const Record& record, NativeType& type) {
  std::size_t index = 0;
  std::apply([&](auto&... field) { (record.at(index++).get_to(field), ...); }, tie_encoded_fields(type));
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NativeParameter, name, type, offset)

}  // namespace kiln::runtime

namespace kiln::jit {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(UnitSymbol, kind, mangled_name, name, declaration_text, abi_type, loc, is_defined,
                                   is_internal, is_weak, is_managed, type, parameters, max_threads)
}  // namespace kiln::jit

namespace kiln::cudart {

std::string encode_unit(const jit::Unit& unit) {
  Record files = Record::array();
  for (const auto& [path, file] : unit.files) {
    // Only a file that the debug information names can appear in a report.
    if (unit.bitcode.find(std::filesystem::path(path).filename().native()) != std::string::npos)
      files.push_back({path, file->name, file->text});
  }
  const std::string bytes = encode_record({{"build", get_build_digest()},
                                           {"bitcode", unit.bitcode},
                                           {"symbols", unit.symbols},
                                           {"files", std::move(files)},
                                           {"defines", unit.source.defines}});
  const std::uint64_t size = bytes.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + bytes;
}

jit::Unit decode_unit(const char* data) {
  std::uint64_t size = 0;
  std::memcpy(&size, data, sizeof(size));
  const Record record = decode_record({data + sizeof(size), size});
  if (record.at("build") != get_build_digest())
    throw_error<LaunchError>({}, "wrong-version",
                             "this program was built with another version of Kiln; build it again with `kiln cc`");
  jit::Unit unit{
      .source = {.defines = record.at("defines")}, .bitcode = record.at("bitcode"), .symbols = record.at("symbols")};
  for (const Record& file : record.at("files"))
    unit.files[file.at(0)] = std::make_shared<SourceFile>(SourceFile{file.at(1), file.at(2)});
  return unit;
}

}  // namespace kiln::cudart
