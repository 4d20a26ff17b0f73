// A tensor expression on VTA: a padded load into the accumulator, an ALU operation, and a store.
#include <kiln/kiln.h>

#include <iostream>
#include <numeric>

int main() {
  const kiln::Tensor x = kiln::placeholder({3, 5, 1, 16}, kiln::DType::Int32, "x");
  const kiln::Tensor padded = kiln::pad(x, {1, 1, 0, 0}, {1, 1, 0, 0});
  const kiln::Tensor shifted =
      kiln::compute(padded.shape(), [&](const auto& i) { return padded.at(i) >> 0; }, "shifted");
  const kiln::Tensor y =
      kiln::compute(padded.shape(), [&](const auto& i) { return shifted.at(i).astype(kiln::DType::Int8); }, "y");

  kiln::Schedule s(kiln::func({x, y}, "padded_load"));
  s.set_scope(padded, "acc");
  s.pragma(padded.axis[0], "dma_copy");
  s.set_scope(shifted, "acc");
  s.pragma(shifted.axis[0], "alu");
  s.pragma(y.axis[0], "dma_copy");

  std::vector<std::int32_t> input(3UL * 5 * 16);
  std::vector<std::int8_t> output(5UL * 7 * 16);
  std::iota(input.begin(), input.end(), -120);
  const kiln::Module module = kiln::build({s.func()}, kiln::Device("vta-sim"));
  module.get_kernel("padded_load")(kiln::ArrayView(input.data(), {3, 5, 1, 16}),
                                   kiln::ArrayView(output.data(), {5, 7, 1, 16}));

  for (int i = 0; i < std::ssize(output); ++i) {
    const int row = (i / 16 / 7) - 1;
    const int column = (i / 16 % 7) - 1;
    const bool is_inside = row >= 0 && row < 3 && column >= 0 && column < 5;
    if (output[i] != (is_inside ? input[(((row * 5) + column) * 16) + (i % 16)] : 0))
      return std::cout << "wrong output\n", 1;
  }
  std::cout << "padded load: correct\n";
  for (const auto& [name, count] : module.device().stats()) std::cout << name << ": " << count << '\n';
}
