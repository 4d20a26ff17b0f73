#include "support/records.h"

#include <algorithm>

#include "support/stated_limits.h"

namespace kiln {
namespace {

void extract_binary_strings(Record& record, std::string& payload) {
  if (record.is_structured()) {
    for (Record& child : record) extract_binary_strings(child, payload);
  } else if (const auto* text = record.get_ptr<const std::string*>();
             text != nullptr &&
             std::ranges::any_of(*text, [](unsigned char byte) { return byte == 0 || byte > 127; })) {
    payload += *text;
    record = {{"bytes", text->size()}};
  }
}

void restore_binary_strings(Record& record, std::string_view& payload, int depth) {
  check_record(depth <= 4 * limits::max_nesting_depth, "the record exceeds the maximum nesting depth");
  check_record(!record.is_number_float(), "a number is not an integer");
  if (record.contains("bytes")) {
    check_record(record["bytes"].is_number_unsigned(), "a string length is not a non-negative integer");
    const std::size_t length = record["bytes"];
    check_record(length <= payload.size(), "a string is truncated");
    record = payload.substr(0, length);
    payload.remove_prefix(length);
  } else if (record.is_structured()) {
    for (Record& child : record) restore_binary_strings(child, payload, depth + 1);
  }
}

}  // namespace

std::string encode_record(Record record) {
  std::string payload;
  extract_binary_strings(record, payload);
  return record.dump() + '\n' + payload;
}

Record decode_record(std::string_view bytes) {
  const std::size_t line_end = bytes.find('\n');
  check_record(line_end != std::string_view::npos, "the JSON header line is missing");
  Record record = Record::parse(bytes.substr(0, line_end));
  bytes.remove_prefix(line_end + 1);
  restore_binary_strings(record, bytes, 0);
  return record;
}

void check_record(bool condition, const std::string& message) {
  if (!condition) throw Record::other_error::create(501, message, nullptr);
}

void to_json(Record& record, const DType& dtype) { record = get_dtype_name(dtype); }

void from_json(const Record& record, DType& dtype) {
  const auto parsed_dtype = parse_dtype(record.get<std::string>());
  check_record(parsed_dtype.has_value(), "unknown dtype " + record.dump());
  dtype = *parsed_dtype;
}

void to_json(Record& record, const SourceLoc& loc) {
  const SourceLoc original_loc = get_original_loc(loc);
  if (!original_loc.file) return;
  const Remark remark = make_remark(original_loc, "");
  const std::size_t line_start =
      std::string_view(original_loc.file->text).substr(0, original_loc.offset).rfind('\n') + 1;
  record = {remark.file, remark.line, remark.excerpt, original_loc.offset - line_start};
}

void from_json(const Record& record, SourceLoc& loc) {
  if (record.is_null()) return;
  const std::string text = record.at(2);
  loc = {std::make_shared<const SourceFile>(SourceFile{record.at(0), text + "\n", record.at(1)}),
         std::min(record.at(3).get<std::size_t>(), text.size())};
}

}  // namespace kiln
