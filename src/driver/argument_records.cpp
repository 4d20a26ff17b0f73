#include "driver/argument_records.h"

#include <cmath>

#include "frontend/semantics/definition.h"
#include "support/overloaded.h"
#include "support/stated_limits.h"

namespace kiln {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Number, dtype, weak, bits)

void to_json(Record& record, const Constant& constant) {
  const auto make_tagged_record = [](const char* tag, const auto& value) { return Record{{tag, value}}; };
  record = match(
      constant.value, [&](None) { return make_tagged_record("none", nullptr); },
      [&](const Number& number) { return make_tagged_record("number", number); },
      [&](const std::string& text) { return make_tagged_record("text", text); },
      [&](DType dtype) { return make_tagged_record("dtype", dtype); },
      [&](const Constant::List& items) { return make_tagged_record("list", items); },
      [&](const Constant::Function& function) {
        return Record(Constant(Opaque{"a function called " + function->function.name}));
      },
      [&](const Symbol& symbol) { return make_tagged_record("symbol", symbol.path); },
      [&](const Opaque& opaque) { return make_tagged_record("opaque", std::pair(opaque.description, opaque.bytes)); });
}

void from_json(const Record& record, Constant& constant) {
  check_record(record.is_object() && record.size() == 1, "a constant must be an object with exactly one key");
  const auto& [tag, value] = *record.get_ref<const Record::object_t&>().begin();
  constexpr std::string_view tags[] = {"none", "number", "text", "dtype", "list", "symbol", "opaque"};
  check_record(std::ranges::count(tags, tag) == 1, "a constant has an unknown tag");
  if (tag == "number") {
    const Number number = value;
    constant = number.weak ? number : number.cast_to(number.dtype);
  }
  if (tag == "text") constant = value.get<std::string>();
  if (tag == "dtype") constant = value.get<DType>();
  if (tag == "list") constant = value.get<Constant::List>();
  if (tag == "symbol") constant = Symbol{value};
  if (tag == "opaque") constant = Opaque{value.at(0), value.at(1)};
}

void to_json(Record& record, const ArrayView& view) {
  const auto truncate_to_rank = [&](const auto& values) {
    return std::vector(values.begin(), values.begin() + view.rank);
  };
  record = {
      {"dtype", view.dtype}, {"shape", truncate_to_rank(view.shape)}, {"strides", truncate_to_rank(view.strides)}};
}

void from_json(const Record& record, ArrayView& view) {
  const std::vector<std::int64_t> shape = record.at("shape");
  const std::vector<std::int64_t> strides = record.at("strides");
  check_record(shape.size() == strides.size() && shape.size() <= max_rank, "an array has too many axes");
  double total_elements = 1;
  double span_bytes = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    check_record(shape[axis] >= 0, "an extent is negative");
    total_elements *= static_cast<double>(std::max<std::int64_t>(shape[axis], 1));
    span_bytes +=
        std::abs(static_cast<double>(strides[axis])) * static_cast<double>(std::max<std::int64_t>(shape[axis] - 1, 0));
  }
  check_record(std::max(total_elements, span_bytes) <= limits::max_extent, "an array is too large");
  view = ArrayView(nullptr, record.at("dtype"), shape);
  std::ranges::copy(strides, view.strides.begin());
}

}  // namespace kiln
