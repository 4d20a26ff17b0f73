// Times calls from C++ on arrays that benchmarks/wide.py owns.
#include <map>

#include "kiln/c_api.h"
#include "kiln/files.h"
#include "kiln/kiln.h"
#include "runtime/c_values.h"

namespace {

std::vector<kiln::Argument> convert_arguments(const kiln_argument* c_arguments, std::size_t count) {
  std::vector<kiln::Argument> arguments;
  for (const kiln_argument& argument : std::span(c_arguments, count)) {
    argument.kind == KILN_ARRAY
        ? arguments.emplace_back(kiln::runtime::from_c(static_cast<const kiln_array*>(argument.pointer)))
        : arguments.emplace_back(kiln::parse_constant(static_cast<const char*>(argument.pointer)));
  }
  return arguments;
}

}  // namespace

extern "C" double time_kernel(const char* file, const char* name, const kiln_grid* grid,
                              const kiln_argument* c_arguments, std::size_t count, double seconds) {
  const kiln::Kernel kernel = kiln::Kernel::parse({kiln::read_file(file), file}, name);
  const kiln::Grid launch_grid = kiln::runtime::from_c(grid);
  const std::vector<kiln::Argument> arguments = convert_arguments(c_arguments, count);
  return kiln::benchmark([&] { kernel.launch(launch_grid, arguments); }, seconds).median;
}

/// Returns the median seconds per call of the operator `name`. The last of `c_arguments` is `out`.
extern "C" double time_operator(const char* name, const kiln_argument* c_arguments, std::size_t count, double seconds) {
  namespace ops = kiln::ops;
  const std::vector<kiln::Argument> arguments = convert_arguments(c_arguments, count);
  const auto get_array = [&](int i) -> const auto& { return std::get<kiln::ArrayView>(arguments[i]); };
  const auto get_integer = [&](int i) {
    return static_cast<int>(std::get<kiln::Constant>(arguments[i]).as<kiln::Number>()->bits);
  };
  const ops::CallOptions call{std::get<kiln::ArrayView>(arguments.back())};
  const std::map<std::string, std::function<void()>> calls{
      {"softmax", [&] { ops::softmax(get_array(0), get_integer(1), call); }},
      {"log_softmax", [&] { ops::log_softmax(get_array(0), get_integer(1), call); }},
      {"logsumexp", [&] { ops::logsumexp(get_array(0), get_integer(1), false, call); }},
      {"sum", [&] { ops::sum(get_array(0), get_integer(1), false, call); }},
      {"cumsum", [&] { ops::cumsum(get_array(0), get_integer(1), call); }},
      {"layer_norm", [&] { ops::layer_norm(get_array(0), get_array(1), get_array(2), 1e-5, call); }},
      {"rms_norm", [&] { ops::rms_norm(get_array(0), get_array(1), 1e-5, call); }},
      {"gelu", [&] { ops::gelu(get_array(0), false, call); }},
      {"transpose", [&] { ops::transpose(get_array(0), {}, call); }},
      {"embedding", [&] { ops::embedding(get_array(0), get_array(1), call); }},
      {"matmul", [&] { ops::matmul(get_array(0), get_array(1), call); }},
      {"attention", [&] { ops::attention(get_array(0), get_array(1), get_array(2), true, call); }},
      {"conv2d", [&] { ops::conv2d(get_array(0), get_array(1), {}, {get_integer(3), get_integer(3)}, {1, 1}, call); }},
  };
  return kiln::benchmark(calls.at(name), seconds).median;
}
