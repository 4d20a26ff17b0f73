#include "arguments.h"

#include <charconv>
#include <random>
#include <regex>

#include <fmt/format.h>
#include "kiln/array.h"
#include "kiln/binding.h"
#include "kiln/error.h"
#include "kiln/format.h"
#include "npy.h"

namespace kiln::cli {
namespace {

/// `std::regex_match` recurses on each character, so longer input could overflow the stack.
constexpr std::size_t max_match_length = 256;

bool match_pattern(const std::string& text, std::smatch& groups, const char* pattern) {
  return text.size() <= max_match_length && std::regex_match(text, groups, std::regex(pattern));
}

std::optional<std::vector<std::int64_t>> parse_integers(std::string_view text) {
  std::vector<std::int64_t> numbers;
  while (!text.empty()) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), numbers.emplace_back());
    if (error != std::errc() || (end != text.end() && *end != 'x' && *end != ',')) return std::nullopt;
    text.remove_prefix(std::min(text.find_first_not_of(' ', end - text.begin() + 1), text.size()));
  }
  return numbers;
}

/// Fills `view` with floats in [-1, 1) or integers in [0, 99], deterministically for each `seed`.
void fill_random(const ArrayView& view, unsigned seed) {
  std::mt19937 generator(seed);  // NOLINT(bugprone-random-generator-seed)
  for (std::int64_t i = 0; i < view.size(); ++i) {
    const Number value = is_float(view.dtype) ? Number::from_value((static_cast<double>(generator()) * 0x1p-31) - 1)
                                              : Number::from_value(generator() % (view.dtype == DType::Bool ? 2 : 100));
    write_number(value.cast_to(view.dtype), static_cast<char*>(view.data) + (i * get_dtype_size(view.dtype)));
  }
}

/// Creates the array that `text` describes, such as "float32:256x98" with optional ":F" and ":random" suffixes.
std::optional<Array> make_array(const std::string& text, unsigned array_index, bool needs_memory) {
  std::smatch groups;
  if (!match_pattern(text, groups, "([a-z0-9]+):([0-9x,]*)((:F|:random)*)")) return std::nullopt;
  const auto dtype = parse_dtype(groups.str(1));
  auto shape = parse_integers(groups.str(2));
  if (!dtype || !shape)
    throw LaunchError("wrong-argument-type",
                      fmt::format("{} is not a valid array specification such as float32:256x98", quote_string(text)));
  const auto has_flag = [flags = groups.str(3)](const char* flag) { return flags.find(flag) != std::string::npos; };
  const Order order = has_flag(":F") ? Order::ColumnMajor : Order::RowMajor;
  if (!needs_memory) return Array(make_dense_view(make_fake_address(array_index), *shape, *dtype, order), nullptr);
  const Array array(*shape, *dtype, Device("cpu"), order);
  has_flag(":random") ? fill_random(array.view(), array_index) : array.fill(Number::from_value(0));
  return array;
}

constexpr std::string_view bfloat16_suffix = ":bfloat16";

std::string remove_dtype_suffix(const std::string& text) {
  return text.ends_with(bfloat16_suffix) ? text.substr(0, text.size() - bfloat16_suffix.size()) : text;
}

/// Loads the array that `text` names, such as "x.npy" or "x.npy:bfloat16". Returns nullopt if `text` is not a file.
std::optional<Array> load_array(const std::string& text) {
  std::error_code ignored_error;
  const std::string path = remove_dtype_suffix(text);
  if (!has_extension(path, ".npy") &&
      (path.find_first_of("./") == std::string::npos || !std::filesystem::exists(path, ignored_error)))
    return std::nullopt;
  return read_npy(path, path == text ? std::nullopt : std::optional(DType::BFloat16));
}

}  // namespace

bool has_extension(const std::filesystem::path& path, std::string_view extension) {
  return std::ranges::equal(path.extension().string(), extension, {},
                            [](unsigned char byte) { return static_cast<char>(std::tolower(byte)); });
}

std::pair<std::optional<std::string>, std::string> split_name(const std::string& word) {
  const auto end = std::ranges::find_if(
      word, [](unsigned char byte) { return byte < 128 && byte != '_' && std::isalnum(byte) == 0; });
  if (end == word.begin() || end == word.end() || *end != '=' || std::string_view(end, word.end()).starts_with("=="))
    return {std::nullopt, word};
  return {std::string(word.begin(), end), std::string(end + 1, word.end())};
}

Grid parse_extents(std::string_view option, const std::string& text) {
  const auto numbers = parse_integers(text);
  if (!numbers || numbers->empty() || numbers->size() > 3)
    throw LaunchError("bad-grid", fmt::format("{} takes one to three integers, such as 56 or 8,8, but got {}", option,
                                              quote_string(text)));
  Grid grid;
  std::ranges::copy(*numbers, grid.blocks.begin());
  return grid;
}

ParsedArguments::ParsedArguments(const std::vector<std::string>& words, const std::string& callee,
                                 const std::vector<Parameter>& parameters, const Evaluate& evaluate,
                                 bool is_for_launch) {
  std::vector<std::string> positional;
  std::vector<std::pair<std::string, std::string>> keywords;
  for (const std::string& word : words) {
    std::error_code ignored_error;
    const auto [name, value] = std::filesystem::exists(remove_dtype_suffix(word), ignored_error)
                                   ? std::pair(std::nullopt, word)
                                   : split_name(word);
    name ? keywords.push_back({*name, value}) : positional.push_back(value);
  }
  const auto parse_argument = [&](const std::string& text, const std::string& name) -> Argument {
    std::optional<Array> array = load_array(text);
    if (!array) array = make_array(text, arrays.size(), is_for_launch);
    if (array) return arrays.emplace_back(*array).view();

    try {
      return evaluate(text);
    } catch (const CompileError& error) {
      throw LaunchError(
          "wrong-argument-type",
          fmt::format("{}, for `{}`, is not an .npy file, an array such as float32:256x98, or a constant: {}",
                      quote_string(text), name, error.diagnostic().error.message));
    }
  };
  for (const auto& text : bind_parameters<std::string>(callee, parameters, positional, keywords)) {
    const Parameter& parameter = parameters[arguments.size()];
    arguments.push_back(text ? parse_argument(*text, parameter.name) : *parameter.default_value);
  }
}

}  // namespace kiln::cli
