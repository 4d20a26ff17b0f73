// Mutates one value of a record and keeps it well formed, because most byte-level mutations produce invalid JSON.
#include <algorithm>
#include <random>

#include "support/records.h"

namespace {

void collect_records(kiln::Record& record, std::vector<kiln::Record*>& records) {
  records.push_back(&record);
  if (!record.is_structured()) return;
  for (kiln::Record& child : record) collect_records(child, records);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t max_size);

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t max_size, unsigned seed) try {
  static const auto edge_values = kiln::Record::parse(
      R"([null, true, 0, 1, -1, 9, 255, 2147483647, -2147483648, 4294967296, 281474976710656, 9223372036854775807,
          -9223372036854775808, 18446744073709551615, 0.5, 1e300, "", [], {}])");
  std::minstd_rand random(seed);
  if (random() % 8 == 0) return LLVMFuzzerMutate(data, size, max_size);
  kiln::Record record = kiln::decode_record({data, size});
  std::vector<kiln::Record*> records;
  collect_records(record, records);
  kiln::Record& target = *records[random() % records.size()];
  if (auto* text = target.get_ptr<std::string*>(); text != nullptr && random() % 4 != 0) {
    const std::size_t length = text->size();
    text->resize(length + 16);
    text->resize(LLVMFuzzerMutate(text->data(), length, text->size()));
  } else {
    const kiln::Record replacement =
        random() % 2 == 0 ? edge_values[random() % edge_values.size()] : *records[random() % records.size()];
    target.is_array() && random() % 2 == 0 ? target.push_back(replacement) : void(target = replacement);
  }
  const std::string bytes = kiln::encode_record(record).substr(0, max_size);
  return std::ranges::copy(bytes, data).out - data;
} catch (const kiln::Record::exception&) {
  return LLVMFuzzerMutate(data, size, max_size);
}
// NOLINTEND(readability-identifier-naming)
