// Prints the seconds per three-array call from C++ for a `Func`, a `Kernel` and a module's kernel.
#include <cstdio>

#include "kiln/kiln.h"

int main() {
  const std::array<float, 4> a{1, 2, 3, 4};
  const std::array<float, 4> b{5, 6, 7, 8};
  std::array<float, 4> c{};
  const kiln::ArrayView x(a.data(), {4});
  const kiln::ArrayView y(b.data(), {4});
  const kiln::ArrayView z(c.data(), {4});
  const auto print_call_seconds = [&](const auto& callee) {
    c = {};
    const double seconds = kiln::benchmark([&] { callee(x, y, z); }).median;
    std::printf("%g\n", c[3] == 12 ? seconds : -1);
  };
  const kiln::Kernel kernel = kiln::Kernel::parse({"def add(a, b, c): c[:] = a + b"});
  const kiln::Func func = kernel.specialize(std::array<kiln::Argument, 3>{x, y, z});
  print_call_seconds(func);
  print_call_seconds(kernel);
  print_call_seconds(kiln::build({func}).get_kernel("add"));
}
