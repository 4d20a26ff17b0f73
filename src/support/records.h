// Serialization of values to JSON records and of records to bytes, for saved modules, ahead-of-time compiled code and
// `kiln serve`.
#pragma once

#include <nlohmann/json.hpp>

#include "kiln/source.h"
#include "support/diagnostic.h"

namespace kiln {

/// A JSON value. Accessing a missing key or the wrong type throws `Record::exception`.
using Record = nlohmann::json;

/// Encodes `record`, whose numbers must be integers, as one line of JSON. A string with NUL or non-ASCII bytes is
/// replaced by {"bytes": length}, and its bytes are appended after the line.
std::string encode_record(Record record);
/// Decodes the output of `encode_record`. Throws `Record::exception` if `bytes` is malformed.
Record decode_record(std::string_view bytes);

/// Throws `Record::exception` with `message` if `condition` is false.
void check_record(bool condition, const std::string& message);

void to_json(Record& record, const DType& dtype);
void from_json(const Record& record, DType& dtype);
/// Serializes `loc` with the text of its source line only, not of the entire file.
void to_json(Record& record, const SourceLoc& loc);
void from_json(const Record& record, SourceLoc& loc);

}  // namespace kiln

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& record, const std::optional<T>& value) { record = value ? json(*value) : json(); }
  static void from_json(const json& record, std::optional<T>& value) {
    value = record.is_null() ? std::nullopt : std::optional(record.get<T>());
  }
};
