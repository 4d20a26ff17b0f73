// Follows numpy.lib.format: a magic string, a version, the header's length, the header as a Python dict, and the data.
#include "npy.h"

#include <algorithm>
#include <cstring>
#include <regex>
#include <utility>

#include <fmt/format.h>
#include "kiln/error.h"
#include "kiln/files.h"
#include "kiln/format.h"

namespace kiln::cli {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
/// The limit that NumPy applies.
constexpr std::size_t max_header_bytes = 10000;
constexpr std::size_t data_alignment = 64;

/// Returns NumPy's type code for `dtype`. NumPy saves the bfloat16 of ml_dtypes as the untyped "V2".
std::string get_type_code(DType dtype) {
  const char kind = dtype == DType::Bool ? 'b' : dtype == DType::BFloat16 ? 'V' : get_dtype_name(dtype)[0];
  return fmt::format("{}{}", kind, get_dtype_size(dtype));
}

class NpyReader {
 public:
  explicit NpyReader(const std::filesystem::path& path)
      : path_(path), contents_(read_file(path)), remaining_(contents_) {}

  Array read_array(std::optional<DType> declared_dtype) {
    if (remaining_.starts_with("PK")) reject_file("is an .npz archive; unzip it, and name one of its arrays");
    if (!remaining_.starts_with(magic)) reject_file("is not an .npy file; `numpy.save` writes one");
    const char version = read_bytes(magic.size() + 2)[magic.size()];
    if (version < 1 || version > 3)
      reject_file(fmt::format("has version {}, but only versions 1 to 3 are supported", int{version}));
    std::uint32_t length = 0;
    const std::string_view length_bytes = read_bytes(version == 1 ? 2 : 4);
    std::memcpy(&length, length_bytes.data(), length_bytes.size());
    if (length > max_header_bytes) reject_file("has a header of more than 10000 bytes");
    header_ = read_bytes(length);

    const std::string code = find_header_field("descr", R"(['"][^'"]*['"]|\[)");
    const DType dtype = parse_type_code(code);
    if (declared_dtype && dtype != declared_dtype)
      reject_file(fmt::format("holds {}, not {}", get_dtype_name(dtype), get_dtype_name(*declared_dtype)));
    if (!declared_dtype && dtype == DType::BFloat16)
      reject_file(fmt::format("has the 2-byte void dtype; if it holds bfloat16, pass {}:bfloat16", path_.string()));
    const std::vector<std::int64_t> shape = read_shape();
    double bytes = get_dtype_size(dtype);
    for (const std::int64_t extent : shape) bytes *= static_cast<double>(extent);
    const std::string_view data = read_bytes(static_cast<std::size_t>(std::min(bytes, 0x1p62)));
    Array array(shape, dtype, Device("cpu"),
                find_header_field("fortran_order", "True|False") == "True" ? Order::ColumnMajor : Order::RowMajor);
    auto* const elements = static_cast<char*>(array.view().data);
    std::ranges::copy(data, elements);
    for (char* element = elements; code[1] == '>' && element < elements + data.size(); element += get_dtype_size(dtype))
      std::reverse(element, element + get_dtype_size(dtype));
    return array;
  }

 private:
  [[noreturn]] void reject_file(const std::string& reason) const {
    throw LaunchError("bad-array", fmt::format("{} {}", path_.string(), reason));
  }

  std::string_view read_bytes(std::size_t count) {
    if (count > remaining_.size())
      reject_file(fmt::format("is truncated: it lacks {}", format_count(count - remaining_.size(), "byte", "bytes")));
    return std::exchange(remaining_, remaining_.substr(count)).substr(0, count);
  }

  [[nodiscard]] std::string find_header_field(std::string_view key, std::string_view value_pattern) const {
    std::smatch match;
    if (!std::regex_search(header_, match, std::regex(fmt::format(R"(['"]{}['"]\s*:\s*({}))", key, value_pattern))))
      reject_file(fmt::format("is corrupt: its header has no `{}`", key));
    return match[1];
  }

  [[nodiscard]] DType parse_type_code(const std::string& quoted_code) const {
    for (int i = 0; i <= static_cast<int>(DType::Float64); ++i) {
      const std::string code = get_type_code(static_cast<DType>(i));
      if (quoted_code.size() == code.size() + 3 && std::strchr("<>|=", quoted_code[1]) != nullptr &&
          quoted_code.substr(2, code.size()) == code)
        return static_cast<DType>(i);
    }
    reject_file(fmt::format("holds {}, but kernels take bool, and integers and floats of up to 64 bits",
                            quoted_code == "[" ? "records" : "the dtype " + quoted_code));
  }

  /// Parses the header's shape, accepting the `3L` literals of Python 2.
  [[nodiscard]] std::vector<std::int64_t> read_shape() const {
    const std::string tuple = find_header_field("shape", R"(\((\s*[0-9]{1,18}L?\s*(,|(?=\))))*\s*\))");
    const std::regex number_pattern("[0-9]+");
    std::vector<std::int64_t> shape;
    for (std::sregex_iterator it(tuple.begin(), tuple.end(), number_pattern); it != std::sregex_iterator(); ++it)
      shape.push_back(std::stoll(it->str()));
    if (shape.size() > max_rank) reject_file(fmt::format("has {} axes, and the limit is {}", shape.size(), max_rank));
    return shape;
  }

  std::filesystem::path path_;
  std::string contents_, header_;
  std::string_view remaining_;
};

}  // namespace

Array read_npy(const std::filesystem::path& path, std::optional<DType> declared_dtype) {
  return NpyReader(path).read_array(declared_dtype);
}

void write_npy(const std::filesystem::path& path, const ArrayView& view) {
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': {}, 'shape': {}, }}",
                                   get_dtype_size(view.dtype) == 1 ? '|' : '<', get_type_code(view.dtype),
                                   view.is_row_major() ? "False" : "True", format_array_shape(view));
  constexpr std::size_t preamble_bytes = magic.size() + 4;
  header.append(data_alignment - 1 - ((preamble_bytes + header.size()) % data_alignment), ' ').push_back('\n');
  const std::string version_and_length{1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  write_file(path, {magic,
                    version_and_length,
                    header,
                    {static_cast<const char*>(view.data),
                     static_cast<std::size_t>(view.size() * get_dtype_size(view.dtype))}});
}

}  // namespace kiln::cli
