#include "runtime/device_printf.h"

#include <fmt/printf.h>

#include <cstring>

namespace kiln::runtime {
namespace {

class PrintfArgumentReader {
 public:
  PrintfArgumentReader(const char* start, int& argument_count) : start_(start), argument_count_(argument_count) {}

  template <class T>
  T read_next() {
    T value{};
    offset_ = (offset_ + sizeof(T) - 1) / sizeof(T) * sizeof(T);
    if (start_ != nullptr) std::memcpy(static_cast<void*>(&value), start_ + offset_, sizeof(T));
    offset_ += sizeof(T);
    ++argument_count_;
    return value;
  }

 private:
  const char* start_;
  int& argument_count_;
  std::size_t offset_ = 0;
};

std::string format_conversion(std::string conversion, PrintfArgumentReader& reader) {
  const char specifier = conversion.back();
  const auto is_specifier_in = [&](std::string_view specifiers) {
    return specifiers.find(specifier) != std::string_view::npos;
  };
  if (!is_specifier_in("diouxXcpseEfFgGaA")) return specifier == '%' ? "%" : conversion;
  for (std::size_t star_index = 0; (star_index = conversion.find('*')) != std::string::npos;)
    conversion.replace(star_index, 1, fmt::to_string(reader.read_next<int>()));
  if (is_specifier_in("eEfFgGaA")) return fmt::sprintf(conversion, reader.read_next<double>());
  if (specifier == 'p') return fmt::sprintf(conversion, reader.read_next<const void*>());
  if (specifier == 's') {
    const char* text = reader.read_next<const char*>();
    return fmt::sprintf(conversion, text != nullptr ? text : "(null)");
  }
  const bool is_wide = conversion.find_first_of("lzjt") != std::string::npos;
  return is_wide ? fmt::sprintf(conversion, reader.read_next<long long>())
                 : fmt::sprintf(conversion, reader.read_next<int>());
}

}  // namespace

std::string format_as_printf(const char* format, const char* values, int& argument_count) {
  PrintfArgumentReader reader(values, argument_count);
  std::string text;
  for (std::string_view remaining_format = format != nullptr ? format : ""; !remaining_format.empty();) {
    const bool is_conversion = remaining_format[0] == '%';
    const std::size_t end =
        is_conversion ? remaining_format.find_first_not_of("#+- 0123456789.*hlzjt", 1) : remaining_format.find('%');
    const std::string_view segment =
        remaining_format.substr(0, is_conversion && end != std::string_view::npos ? end + 1 : end);
    text += is_conversion ? format_conversion(std::string(segment), reader) : std::string(segment);
    remaining_format.remove_prefix(segment.size());
  }
  return text;
}

}  // namespace kiln::runtime
