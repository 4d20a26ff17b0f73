#include <gmock/gmock.h>

#include <cmath>
#include <thread>
#include <utility>

#include "kiln/kiln.h"

// LLVM's inline allocators poison memory that its uninstrumented libraries later allocate without unpoisoning.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() { return "allow_user_poisoning=0"; }

namespace kiln {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr const char* library = R"(
SCALE = 3

def softmax(x, y, tile: kiln.ConstExpr):
    first, step = kiln.block_idx() * tile[0], kiln.block_num() * tile[0]
    for row in kiln.range(first, x.shape[0], step, unroll_factor=2, parallel=True):
        t = kiln.copy_in(x, [row, 0], tile, pad_value=float("-inf"))
        kiln.copy_out(kiln.softmax(t), y, [row, 0])

def spin(x):
    print("spinning on", x)
    while x[0] == 0:
        pass

def fill(y, position, value=2):
    y[position] = value * SCALE
)";

TEST(Api, Softmax) {
  std::vector<float> x(256UL * 98);
  std::vector<float> y(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = std::sin(static_cast<float>(i));
  Kernel::parse({library}, "softmax")[56](ArrayView(x.data(), {256, 98}), ArrayView(y.data(), {256, 98}),
                                          Constant::List{5, 104});
  for (std::size_t row = 0; row < x.size(); row += 98) {
    double total = 0;
    for (std::size_t j = 0; j < 98; ++j) total += std::exp(x[row + j]);
    for (std::size_t j = 0; j < 98; ++j) ASSERT_NEAR(y[row + j], std::exp(x[row + j]) / total, 2e-8);
  }
}

TEST(Api, FuncOutlivesKernelAndRoundTripsThroughText) {
  std::array<int, 3> y{};
  const ArrayView view(y.data(), {3});
  const Func func = Kernel::parse({library}).specialize(std::vector<Argument>{view, 0});
  func(view, 0);
  Func::parse(func.text())(view, 2, 5);
  EXPECT_THAT(y, ElementsAre(6, 0, 15));
}

TEST(Api, CompilesUnusedReductionForGpu) {
  const Func func = Func::parse(R"(
def f(x: kiln.Var[(100000,), "float32", "input"], y: kiln.Var[(100000,), "float32", "inout"]):
    unused = 0.0
    for i in range(100000):
        unused += x[i]
        y[i] = 1
)");
  const std::vector<float> x(100'000);
  std::vector<float> y(x.size());
  const DeviceScope scope(Device("cuda-sim"));
  func(ArrayView(x.data(), {100'000}), ArrayView(y.data(), {100'000}));
  EXPECT_THAT(y, Each(1));
}

TEST(Api, ThrowsErrorForEachFailureKind) {
  std::array<int, 3> y{};
  const Kernel fill = Kernel::parse({library, "library.py"});
  const auto make_launch = [&](const auto&... arguments) { return [=] { fill(arguments...); }; };
  EXPECT_THAT(make_launch(ArrayView(y.data(), {3})),
              ThrowsMessage<LaunchError>(HasSubstr("takes 3 arguments, but got 1")));
  EXPECT_THAT(make_launch(ArrayView(y.data(), {3}), 3), ThrowsMessage<KernelError>(HasSubstr("library.py:16:")));
  EXPECT_THAT(make_launch(ArrayView(y.data(), {3}), 0.5), ThrowsMessage<CompileError>(HasSubstr("integer")));
  EXPECT_THAT(make_launch(ArrayView(std::as_const(y).data(), {3}), 0),
              ThrowsMessage<LaunchError>(HasSubstr("read-only")));
  EXPECT_THAT([] { Kernel::parse({library}, "missing"); },
              ThrowsMessage<CompileError>(HasSubstr("softmax, spin, fill")));
}

TEST(Api, HostReceivesOutputAndCancelsKernel) {
  struct CancellingHost final : Host {
    std::string output;
    void poll() override { throw std::logic_error("cancelled"); }
    void write(std::string_view text) override { output += text; }
  } host;
  std::array<int, 2> x{0, 7};
  const std::vector<Argument> arguments{ArrayView(x.data(), {2})};
  EXPECT_THROW(Kernel::parse({library}, "spin").launch(1, arguments, &host), std::logic_error);
  EXPECT_EQ(host.output, "spinning on [0 7]\n");
}

TEST(Api, RecompilesEvictedSpecializations) {
  const Kernel kernel = Kernel::parse({"def f(y, k: kiln.ConstExpr): y[0] += k"});
  const DeviceScope scope{Device("interpreter")};
  int total = 0;
  for (int i = 0; i < 600; ++i) kernel(ArrayView(&total, {1}), i % 300);
  EXPECT_EQ(total, 299 * 300);
}

TEST(Api, LinksAndChecksCudaUnits) {
  const ObjectCode caller =
      Program({"extern __device__ int f(int); __global__ void k(int* y) { y[threadIdx.x] = f(threadIdx.x); }"})
          .compile();
  const LinkedKernel kernel =
      link({caller, Program({"__device__ int f(int x) { return x * x; }"}).compile()}).get_kernel("k");
  std::array<int, 4> y{};
  kernel[Grid(1).of({4})](ArrayView(y.data(), {4}));
  EXPECT_THAT(y, ElementsAre(0, 1, 4, 9));
  EXPECT_THAT([&] { link({caller}); }, ThrowsMessage<CompileError>(HasSubstr("f(int)")));
  const DeviceScope checking_scope{Device("cpu", true)};
  EXPECT_THAT([&] { kernel[Grid(1).of({5})](ArrayView(y.data(), {4})); },
              ThrowsMessage<KernelError>(HasSubstr("out-of-bounds")));
}

TEST(Api, LaunchesConcurrently) {
  const Kernel kernel = Kernel::parse({"def f(y): y[kiln.block_idx()] += 1"});
  std::vector<std::vector<int>> arrays(4, std::vector<int>(64UL * 500));
  {
    std::vector<std::jthread> threads;
    for (auto& y : arrays) {
      threads.emplace_back([&] {
        for (int i = 0; i < 100; ++i) kernel[64](ArrayView(y.data(), {64, 500}));
      });
    }
  }
  EXPECT_THAT(arrays, Each(Each(100)));
}

}  // namespace
}  // namespace kiln
