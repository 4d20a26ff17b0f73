// Fuzzes the compiler from kernel text to generated CPU or CUDA source.
// The first line is a comment with one type code per argument, such as "#22t".
#include <stdexcept>

#include "driver/func_state.h"
#include "fuzz.h"

namespace kiln::fuzz {
namespace {

Argument make_argument(char code, std::size_t index) {
  constexpr std::array<std::int64_t, 3> shape{19, 21, 5};
  if (code == 'n') return 3;
  if (code == 'f') return 0.5;
  if (code == 't') return Constant::List{16, 32};
  // A digit is the rank of a float array, and "a" to "c" are integer arrays of rank 1 to 3.
  return ArrayView(make_fake_address(index), code < 'A' ? DType::Float32 : DType::Int32,
                   std::span(shape).first(code & 3));
}

}  // namespace

void try_input(std::string_view input) {
  const Kernel kernel = Kernel::parse({std::string(input)});
  std::vector<Argument> arguments;
  for (std::size_t i = 0; i < kernel.parameters().size(); ++i) arguments.push_back(make_argument(input[i + 1], i));
  const Func func = input[1] == '!' ? kernel.specialize_as_declared() : kernel.specialize(arguments);
  try {
    std::ignore = Func::parse(func.text());
  } catch (const Error& error) {
    throw std::logic_error("the printed IR does not parse:\n" + func.text() + error.what());
  }
  std::ignore = func.source(input.size() % 2 == 0 ? "cpu" : "cuda");
}

}  // namespace kiln::fuzz
