// Parses a tile kernel and runs it on the device that KILN_DEVICE selects.
#include <kiln/kiln.h>

#include <cmath>
#include <cstdio>

constexpr const char* source = R"(
def softmax(x, y, tile: kiln.ConstExpr):
    row = kiln.block_idx() * tile[0]
    t = kiln.copy_in(x, [row, 0], tile, pad_value=float("-inf"))
    kiln.copy_out(kiln.softmax(t), y, [row, 0])
)";

int main() {
  constexpr std::int64_t rows = 256;
  constexpr std::int64_t columns = 98;
  std::vector<float> values(rows * columns);
  std::vector<float> result(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = 5 * std::sin(static_cast<float>(i));

  const kiln::Array x({rows, columns}, kiln::DType::Float32);
  const kiln::Array y({rows, columns}, kiln::DType::Float32);
  x.copy_from({values.data(), {rows, columns}});
  const auto softmax = kiln::Kernel::parse({source})[(rows + 4) / 5];
  const kiln::Constant tile = kiln::Constant::List{5, 104};
  const kiln::Timing timing = kiln::benchmark([&] { softmax(x, y, tile); });
  y.copy_to({result.data(), {rows, columns}});

  for (std::size_t row = 0; row < values.size(); row += columns) {
    double total = 0;
    for (std::size_t i = row; i < row + columns; ++i) total += std::exp(values[i]);
    for (std::size_t i = row; i < row + columns; ++i) {
      if (!(std::abs((result[i] * total / std::exp(values[i])) - 1) < 1e-5))
        return std::puts("wrong softmax result"), 1;
    }
  }
  std::printf("softmax 256 x 98: correct, %.1f us per call\n", 1e6 * timing.median);
}
